-- Acquires, renews or releases a lease. KEYS: the lease. ARGV: the caller's token, and the ttl in ms; 0 releases it.
-- Returns 0 if another token holds it. Nothing is written to disk, so renewals cost no fsync.

local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.set_repl(redis.REPL_NONE)
if ARGV[2] == '0' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
return 1
