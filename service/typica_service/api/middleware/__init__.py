"""ASGI middleware, outermost first: request metrics, access control, and limits on bodies."""
