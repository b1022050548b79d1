"""What an issued key may do. Each route's rule is derived from its declaration, and anything else is denied.

A route concerns the stream that its `stream` parameter or its path names. A route that spans streams takes
`PermittedStreamsDependency`, and must limit its reply and its effects to those streams. A route that does neither
concerns the whole server, and needs a key for all streams.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.dependencies.models import Dependant
from fastapi.routing import iter_route_contexts
from starlette.datastructures import QueryParams
from starlette.types import Scope

from typica_client.replies import Role
from typica_service.api.parameters import ContextDependency
from typica_service.domain.errors import ForbiddenError
from typica_service.domain.stream_patterns import ALL_STREAMS, StreamPatterns
from typica_service.storage.access_keys import AccessKeyRecord
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore

DOCUMENTATION_PATHS = {"/docs", "/openapi.json"}
KEYS_PATH = "/keys"
STREAM_PATH = "/streams/{name}"
READ_ONLY_POST_PATHS = {"/environment", "/explain", "/embed", "/reconstruct", "/classify", "/similar"}
INGEST_ROUTES = {("POST", "/batches"), ("GET", STREAM_PATH), ("PUT", STREAM_PATH)}  # what `typica watch` needs
PATTERNS_SCOPE_KEY = "typica.stream_patterns"  # in the ASGI scope of a request with an issued key
ROLE_SCOPE_KEY = "typica.role"  # likewise
MAX_ECHOED_NAME_LENGTH = 128


@dataclass(frozen=True)
class PermittedStreams:
    """The streams that the caller's key gives access to, and its role."""

    patterns: StreamPatterns
    role: Role
    store: StreamStore

    async def list_streams(self) -> list[Stream]:
        return [stream for stream in await self.store.list_streams() if self.patterns.matches_name(stream.name)]

    def require_patterns(self, patterns: Iterable[str]) -> None:
        """Raises ForbiddenError if one of `patterns` could match a stream that is not permitted."""
        for pattern in patterns:
            if not self.patterns.covers_patterns([pattern]):
                raise ForbiddenError(f"this key does not give access to every stream that {pattern!r} matches")


async def get_permitted_streams(request: Request, context: ContextDependency) -> PermittedStreams:
    patterns, role = request.scope.get(PATTERNS_SCOPE_KEY, ALL_STREAMS), request.scope.get(ROLE_SCOPE_KEY, "operator")
    return PermittedStreams(patterns, role, context.store)


PermittedStreamsDependency = Annotated[PermittedStreams, Depends(get_permitted_streams)]


@dataclass(frozen=True)
class RouteRule:
    method: str
    path: str  # the template
    path_regex: re.Pattern[str]
    roles: frozenset[Role]
    has_stream_parameter: bool
    default_stream: str | None
    filters_streams: bool  # it takes PermittedStreamsDependency

    def list_requested_streams(self, scope: Scope, path_match: re.Match[str]) -> list[str]:
        names = [path_match["name"]] if self.path.startswith(STREAM_PATH) else []
        if self.has_stream_parameter:
            given_names = QueryParams(scope["query_string"]).getlist("stream")
            names += given_names or ([self.default_stream] if self.default_stream else [])
        return names


def authorize_request(scope: Scope, key: AccessKeyRecord) -> None:
    """Raises ForbiddenError unless `key` permits the request. The error never depends on whether a stream exists."""
    if scope["path"] in DOCUMENTATION_PATHS:
        return
    rule, path_match = _find_rule(scope)
    if not rule.roles:
        raise ForbiddenError(f"only TYPICA_API_KEY may call {rule.method} {rule.path}")
    if key.role not in rule.roles:
        raise ForbiddenError(f"a key with the role {key.role!r} may not call {rule.method} {rule.path}")
    scope[ROLE_SCOPE_KEY] = key.role
    patterns = scope[PATTERNS_SCOPE_KEY] = StreamPatterns(key.streams)
    names = rule.list_requested_streams(scope, path_match)
    for name in names:
        if not patterns.matches_name(name):
            raise ForbiddenError(f"this key does not give access to stream {name[:MAX_ECHOED_NAME_LENGTH]!r}")
    if not (names or rule.filters_streams or patterns.matches_all):
        raise ForbiddenError(f"{rule.method} {rule.path} needs a key for all streams")


def _find_rule(scope: Scope) -> tuple[RouteRule, re.Match[str]]:
    """Returns the rule of the route that the router will choose: the first that matches."""
    method = "GET" if scope["method"] == "HEAD" else scope["method"]
    for rule in _list_rules(scope["app"]):
        if rule.method == method and (path_match := rule.path_regex.match(scope["path"])):
            return rule, path_match
    raise ForbiddenError("this key may call only the routes that /docs lists")


@cache
def _list_rules(app: FastAPI) -> list[RouteRule]:
    return list(_derive_rules(app))


def _derive_rules(app: FastAPI) -> Iterator[RouteRule]:
    operations = app.openapi()["paths"]
    for route in iter_route_contexts(app.routes):
        if not getattr(route, "include_in_schema", False):
            continue
        assert route.path_format and route.methods
        for method in route.methods:
            parameters = operations[route.path_format][method.lower()].get("parameters", [])
            schemas = {item["name"]: item["schema"] for item in parameters if item["in"] == "query"}
            yield RouteRule(
                method=method,
                path=route.path_format,
                path_regex=route.path_regex,
                roles=_get_permitted_roles(method, route.path_format),
                has_stream_parameter="stream" in schemas,
                default_stream=schemas.get("stream", {}).get("default"),
                filters_streams=_uses_permitted_streams(route.dependant),
            )


def _get_permitted_roles(method: str, path: str) -> frozenset[Role]:
    if path.startswith(KEYS_PATH):
        return frozenset()
    roles: set[Role] = {"operator"}
    if method == "GET" or (method == "POST" and path in READ_ONLY_POST_PATHS):
        roles.add("read")
    if (method, path) in INGEST_ROUTES:
        roles.add("ingest")
    return frozenset(roles)


def _uses_permitted_streams(dependant: Dependant) -> bool:
    return dependant.call is get_permitted_streams or any(map(_uses_permitted_streams, dependant.dependencies))
