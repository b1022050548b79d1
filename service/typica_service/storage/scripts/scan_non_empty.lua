-- One page of a hash, less its empty fields. KEYS: the hash. ARGV: the cursor. Returns the next cursor, and the page.

local page, kept = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 4000), {}
for i = 1, #page[2], 2 do
  if page[2][i + 1] ~= '' then
    kept[#kept + 1] = page[2][i]
    kept[#kept + 1] = page[2][i + 1]
  end
end
return {page[1], kept}
