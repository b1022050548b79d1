"""The parameters and dependencies that many routes share."""

from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import Annotated, Any, Self

from fastapi import Depends, FastAPI, Header, Path, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from starlette.datastructures import QueryParams

from typica_service.api.context import AppContext
from typica_service.domain.errors import InvalidInputError
from typica_service.imaging.decoding import Layout, parse_time
from typica_service.inference.image_reader import Upload
from typica_service.inference.scheduler import Requester
from typica_service.storage.stream import Stream

IDEMPOTENCY_HEADER = "Idempotency-Key"
MAX_SAFE_INTEGER = 2**53
MAX_ECHOED_NAME_LENGTH = 80

# Any text without control characters, but not dots alone, which the path of a URL cannot carry.
_STREAM_NAME: dict[str, Any] = {
    "max_length": 128,
    "pattern": r"^\.*[^.\x00-\x1f\x7f][^\x00-\x1f\x7f]*$",
    "description": "One camera or feed",
}
_IDEMPOTENCY_KEY: dict[str, Any] = {
    "alias": IDEMPOTENCY_HEADER,
    "max_length": 1024,
    "description": "The same key again returns the first reply",
}
StreamNameQuery = Annotated[str, Query(**_STREAM_NAME)]
StreamNamePath = Annotated[str, Path(**_STREAM_NAME)]
StreamUidQuery = Annotated[
    str | None,
    Query(max_length=64, description="The stream's `uid`. The request gets 410 if that stream has been erased"),
]
IdempotencyKeyHeader = Annotated[str | None, Header(**_IDEMPOTENCY_KEY)]
LayoutQuery = Annotated[Layout | None, Query(description="The axes of an array whose shape is ambiguous")]
IdPath = Annotated[int, Path(ge=0, le=MAX_SAFE_INTEGER)]
IdQuery = Annotated[int | None, Query(ge=0, le=MAX_SAFE_INTEGER)]
CaptureTimeQuery = Annotated[
    str | None, Query(description="When a single image was taken: Unix seconds, or ISO 8601 with a zone")
]
TimestampQuery = Annotated[
    float | None,
    BeforeValidator(parse_time, json_schema_input_type=str),
    Query(description="A capture time: Unix seconds, or ISO 8601 with a zone"),
]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class BatchParameters(BaseModel):
    """Parsed without FastAPI, whose inspection of each parameter takes a tenth of a one-image batch's time."""

    stream: StreamNameQuery = "default"
    layout: LayoutQuery = None
    time: CaptureTimeQuery = None
    idempotency_key: Annotated[str | None, Field(**_IDEMPOTENCY_KEY)] = None

    @classmethod
    def from_request(cls, request: Request) -> Self:
        query = _parse_batch_query(request.scope["query_string"])
        try:
            return cls.model_validate({**query, IDEMPOTENCY_HEADER: request.headers.get(IDEMPOTENCY_HEADER)})
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from None

    @classmethod
    def describe_parameters(cls) -> list[dict[str, Any]]:
        properties = cls.model_json_schema(ref_template="#/components/schemas/{model}")["properties"]
        return [
            {"name": name, "in": "header" if name == IDEMPOTENCY_HEADER else "query", "schema": schema}
            for name, schema in properties.items()
        ]


@lru_cache(maxsize=512)
def _parse_batch_query(query_string: bytes) -> Mapping[str, str]:
    """Cached, because a sender repeats its query."""
    query = dict(QueryParams(query_string))
    _require_known_names(query, frozenset(BatchParameters.model_fields) - {"idempotency_key"})
    return query


@cache
def _get_parameter_names(app: FastAPI, path: str, method: str) -> frozenset[str]:
    """Every route accepts `stream`, so that a client can set it once."""
    declared = app.openapi()["paths"][path][method.lower()].get("parameters", [])
    return frozenset(["stream", *(parameter["name"] for parameter in declared if parameter["in"] == "query")])


async def reject_unknown_parameters(request: Request) -> None:
    """Without this check, a request with a misspelt `stream` would go to the default stream."""
    if request.query_params.keys() - {"stream"}:
        known_names = _get_parameter_names(request.app, request.scope["route"].path_format, request.method)
        _require_known_names(request.query_params, known_names)


def _require_known_names(query: Mapping[str, str], known_names: frozenset[str]) -> None:
    if unknown_names := query.keys() - known_names:
        name, choices = min(unknown_names)[:MAX_ECHOED_NAME_LENGTH], ", ".join(sorted(known_names))
        raise InvalidInputError(f"unknown parameter {name!r}; this route takes: {choices}")


async def get_context(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return context


async def _load_stream(request: Request, stream: StreamNameQuery = "default") -> Stream:
    return await (await get_context(request)).store.get_stream(stream)


async def read_upload(
    request: Request, stream: StreamNameQuery = "default", layout: LayoutQuery = None, time: CaptureTimeQuery = None
) -> Upload:
    requester = Requester(stream, partial(_wait_for_disconnect, request))
    return Upload(requester, await request.body(), request.headers.get("content-type", ""), layout, time)


async def _wait_for_disconnect(request: Request) -> None:
    """Call after the body has been read, when the only further ASGI message is `http.disconnect`."""
    await request.receive()


ContextDependency = Annotated[AppContext, Depends(get_context)]
StreamDependency = Annotated[Stream, Depends(_load_stream)]
UploadDependency = Annotated[Upload, Depends(read_upload)]
