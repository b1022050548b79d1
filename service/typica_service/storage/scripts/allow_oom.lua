#!lua flags=allow-oom
-- Runs one command even at `maxmemory`. KEYS: its key. ARGV: the command's name, then its other arguments.

return redis.call(ARGV[1], KEYS[1], unpack(ARGV, 2))
