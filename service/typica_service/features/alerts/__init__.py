"""Alerts: what is wrong with a stream, from when it starts until it is resolved.

`sources` and `views` derive conditions in the commit that changes a stream. `state` turns conditions into alerts, and
adds notices to the stream's `outbox`. The `notifications` package delivers the notices that no silence holds.
"""
