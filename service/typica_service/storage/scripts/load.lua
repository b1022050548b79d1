-- Reads, at one instant, the parts of a stream that changed after the caller's copy.
--
-- KEYS: the stream's state, its index of changes.
-- ARGV: the version of the caller's copy; that of its tracker, or -1 to leave the tracker out; the tracker's prefix.
-- Returns the version (0 if the stream is not yet made, -1 if erased), the revision, the format, and a list of name,
-- value, ... If the tracker is behind, its unchanged parts are listed too, with no value: one that is missing is gone.

local head = redis.call('HMGET', KEYS[1], 'version', 'revision', 'format')
local version, parts = tonumber(head[1] or 0), {}
local reply = {version, tonumber(head[2] or 0), tonumber(head[3] or 1), parts}
local since, tracker_since, prefix = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
local tracker_behind = 0 <= tracker_since and tracker_since < version
if not head[3] or (version <= since and not tracker_behind) then return reply end

local function add(name, changed)
  parts[#parts + 1] = name
  parts[#parts + 1] = changed and redis.call('HGET', KEYS[1], name)
end

local index = redis.call('ZRANGEBYSCORE', KEYS[2], tracker_behind and 0 or since + 1, '+inf', 'WITHSCORES')
for i = 1, #index, 2 do
  local name, stamp = index[i], index[i + 1] == 'inf' and version or tonumber(index[i + 1])
  if string.sub(name, 1, #prefix) ~= prefix then
    if stamp > since then add(name, true) end
  elseif tracker_behind then
    add(name, stamp > tracker_since)
  end
end
return reply
