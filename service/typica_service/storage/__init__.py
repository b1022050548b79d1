"""The only layer that talks to Redis. Every write to a stream is one guarded `Transaction`."""
