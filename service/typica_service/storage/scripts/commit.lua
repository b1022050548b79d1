-- Applies one transaction to a stream, or nothing if a guard fails.
--
-- KEYS: the stream's state, its index of changes, then every other key that is named below by its position.
-- ARGV: groups, each led by its length:
--   guards    key, field, expected value ('' for none), ...
--   parts     name, value, ...
--   dropped   the names of parts that are gone
--   wake      nothing, or a channel and a message
--   commands  a group each: 1 to write it to disk or 0, name, key, arguments ...
--
-- Redis cannot roll back, so every check comes before the first write. Returns the stream's version, or -1.

local at = 1
local function group()
  local members = {}
  for i = 1, tonumber(ARGV[at]) do members[i] = ARGV[at + i] end
  at = at + #members + 1
  return members
end

-- As few commands as Lua's stack allows, since the append-only file repeats the key for each.
local function call_with_all(command, key, arguments)
  for first = 1, #arguments, 1000 do
    redis.call(command, key, unpack(arguments, first, math.min(first + 999, #arguments)))
  end
end

local guards = group()
for i = 1, #guards, 3 do
  if (redis.call('HGET', KEYS[tonumber(guards[i])], guards[i + 1]) or '') ~= guards[i + 2] then return -1 end
end

local parts, dropped, wake = group(), group(), group()
local version = #parts + #dropped > 0 and (redis.call('HGET', KEYS[1], 'version') or 0) + 1 or 0

while at <= #ARGV do
  local command = group()
  redis.set_repl(command[1] == '1' and redis.REPL_ALL or redis.REPL_NONE)
  redis.call(command[2], KEYS[tonumber(command[3])], unpack(command, 4))
end
redis.set_repl(redis.REPL_ALL)

if version > 0 then
  -- The latest commit's parts are stamped 'inf', and get their true version only once a commit leaves them alone.
  -- Batch after batch writes the same parts, so the index then does not change, and costs no disk.
  local stamps, written = {}, {}
  local function stamp(name, score) stamps[#stamps + 1], stamps[#stamps + 2] = score, name end
  for i = 1, #parts, 2 do written[parts[i]] = true end
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 'inf', 'inf')) do
    if written[name] then written[name] = nil else stamp(name, version - 1) end
  end
  for name in pairs(written) do stamp(name, 'inf') end
  parts[#parts + 1], parts[#parts + 2] = 'version', version
  call_with_all('HSET', KEYS[1], parts)
  call_with_all('ZADD', KEYS[2], stamps)
  call_with_all('HDEL', KEYS[1], dropped)
  call_with_all('ZREM', KEYS[2], dropped)
end

-- A user with no right to the channel has still committed, and workers also look for work by themselves.
if #wake > 0 then redis.pcall('PUBLISH', wake[1], wake[2]) end
return version
