"""Bounds the memory that request bodies take: the size of each, their total, and the time that one may take to arrive.

Starlette's own limiter does only the first, answers in plain text, and does not name the limit.
"""

import asyncio
import time

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from typica_service.domain.settings import Settings

MAX_SMALL_BODY_BYTES = 1 << 16  # for every method but POST, which alone carries images
MIN_PROGRESS_BYTES = 1 << 14  # a body that delivers less than this within the timeout has stalled


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._bytes_in_flight = 0  # received so far for the requests that are not yet answered

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        max_bytes = self._settings.max_body_bytes if scope["method"] == "POST" else MAX_SMALL_BODY_BYTES
        declared_bytes = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
        received_bytes, is_complete = 0, False
        next_checkpoint_bytes, deadline = 0, 0.0

        async def receive_within_limits() -> Message:
            nonlocal received_bytes, is_complete, next_checkpoint_bytes, deadline
            if is_complete:  # the only further message is a disconnection
                return await receive()
            self._validate_size(max(declared_bytes, received_bytes), received_bytes, max_bytes)
            if received_bytes >= next_checkpoint_bytes:
                next_checkpoint_bytes = received_bytes + MIN_PROGRESS_BYTES
                deadline = time.monotonic() + self._settings.body_timeout
            message = await self._receive_message(receive, deadline - time.monotonic())
            byte_count, is_complete = len(message.get("body", b"")), not message.get("more_body")
            received_bytes += byte_count
            self._bytes_in_flight += byte_count
            self._validate_size(received_bytes, received_bytes, max_bytes)
            return message

        try:
            return await self._app(scope, receive_within_limits, send)
        finally:
            self._bytes_in_flight -= received_bytes

    def _validate_size(self, body_bytes: int, received_bytes: int, max_bytes: int) -> None:
        if body_bytes > max_bytes:
            raise HTTPException(413, f"the body is over the limit of {max_bytes:,} bytes; send fewer images at once")
        other_bytes = self._bytes_in_flight - received_bytes
        is_over_total = other_bytes + body_bytes > self._settings.max_bytes_in_flight
        if other_bytes and body_bytes > MAX_SMALL_BODY_BYTES and is_over_total:
            detail = (
                f"other uploads hold {other_bytes:,} bytes, which leaves no room for this one (max_bytes_in_flight)"
            )
            raise HTTPException(503, detail, {"Retry-After": "1"})

    async def _receive_message(self, receive: Receive, timeout_seconds: float) -> Message:
        try:
            async with asyncio.timeout(timeout_seconds):
                return await receive()
        except TimeoutError:
            detail = f"the body stalled for {self._settings.body_timeout:g} s (body_timeout)"
            raise HTTPException(408, detail, {"Connection": "close"}) from None
