"""Access control. With TYPICA_API_KEY, a request needs a key. Without it, pages of other origins are refused."""

import base64
import hmac
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from typica_service.api.error_responses import handle_error
from typica_service.api.permissions import DOCUMENTATION_PATHS, authorize_request
from typica_service.domain.errors import ApiError, BasicAuthRequiredError, FatalError, ForbiddenError, UnauthorizedError
from typica_service.domain.settings import Settings
from typica_service.storage.access_keys import find_key
from typica_service.storage.connection import REDIS_ERRORS, RedisConnection

PUBLIC_PATHS = {"/", "/healthz", "/readyz"}
STATIC_PREFIX = "/static/"


class AccessMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, connection: RedisConnection) -> None:
        self._app = app
        self._connection = connection
        self._api_key = settings.api_key.encode() if settings.api_key else None
        self._ingest_key = settings.ingest_key.encode() if settings.ingest_key else None
        self._allowed_hosts = frozenset(name.lower() for name in ("localhost", settings.host, *settings.allowed_hosts))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] == "http"
            and scope["path"] not in PUBLIC_PATHS
            and not scope["path"].startswith(STATIC_PREFIX)
        ):
            headers = Headers(scope=scope)
            try:
                if not self._api_key:
                    self._check_origin(scope, headers)
                elif not hmac.compare_digest(given_key := _parse_key(scope, headers), self._api_key):
                    await self._check_limited_key(scope, given_key)
            except (ApiError, FatalError, *REDIS_ERRORS) as error:
                response = await handle_error(Request(scope), error)
                return await response(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _check_limited_key(self, scope: Scope, given_key: bytes) -> None:
        """An issued key is read from Redis for each request, so its revocation applies at once in every process."""
        if self._ingest_key and hmac.compare_digest(given_key, self._ingest_key):
            if (scope["method"], scope["path"]) != ("POST", "/batches"):
                raise ForbiddenError("this key is good for POST /batches only")
        elif record := await find_key(self._connection, given_key):
            authorize_request(scope, record)
        elif scope["path"] in DOCUMENTATION_PATHS:
            raise BasicAuthRequiredError("give the API key as the password, with any user name")
        elif given_key:
            raise UnauthorizedError("the key is wrong, or has been revoked")
        else:
            raise UnauthorizedError("send the API key as `Authorization: Bearer KEY`")

    def _check_origin(self, scope: Scope, headers: Headers) -> None:
        host = headers.get("host", "localhost").lower()
        if not _is_allowed_host(self._allowed_hosts, host):
            raise ForbiddenError(f"Host {host!r} is unknown; set TYPICA_API_KEY, or list it in TYPICA_ALLOWED_HOSTS")
        origin = headers.get("origin")
        is_cross_origin = origin is not None and origin.lower().partition("://")[2] != host
        is_embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site") and scope["path"] != "/docs"
        if is_cross_origin or is_embedded:
            raise ForbiddenError("a server without a key refuses pages of another origin")


def _parse_key(scope: Scope, headers: Headers) -> bytes:
    """Returns the request's key, if any. The documentation takes a password, as a browser sends no bearer token."""
    scheme, _, credential = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credential.strip().encode("latin-1")
    if scheme.lower() == "basic" and scope["path"] in DOCUMENTATION_PATHS:
        with suppress(ValueError):
            return base64.b64decode(credential).partition(b":")[2]
    return b""


@lru_cache(maxsize=64)
def _is_allowed_host(allowed_names: frozenset[str], host: str) -> bool:
    """Every IP address is allowed, since DNS rebinding works only with a name."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in allowed_names or bool(ip_address(name))
    except ValueError:
        return False
