-- Gives a name its stream's id, unless it has one. KEYS: the names. ARGV: name, a new id, the limit on streams.
-- Returns the id, or nothing at the limit.

if redis.call('HLEN', KEYS[1]) < tonumber(ARGV[3]) then redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2]) end
return redis.call('HGET', KEYS[1], ARGV[1])
