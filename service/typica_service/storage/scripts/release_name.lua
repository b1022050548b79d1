-- Frees a name, unless a newer stream has taken it. KEYS: the names. ARGV: name, the erased stream's id.

if redis.call('HGET', KEYS[1], ARGV[1]) == ARGV[2] then redis.call('HDEL', KEYS[1], ARGV[1]) end
