"""Counts and times HTTP requests, in files that the processes of one server share. Routes are labelled by template."""

import time
from functools import cache

from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

KNOWN_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}

_requests = Counter("typica_http_requests_total", "HTTP requests", ["method", "route", "status"], registry=None)
_durations = Histogram(
    "typica_http_request_duration_seconds",
    "Time to answer",
    ["method", "route"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
    registry=None,
)


@cache
def _get_series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _requests.labels(method, route, status), _durations.labels(method, route)


class RequestMetricsMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, status = time.perf_counter(), 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, send_and_record_status)
        finally:
            method = scope["method"] if scope["method"] in KNOWN_METHODS else "other"
            requests, durations = _get_series(method, getattr(scope.get("route"), "path_format", "other"), status)
            requests.inc()
            durations.observe(time.perf_counter() - start_time)
