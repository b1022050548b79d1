"""The route for HTML reports."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from typica_service.api.openapi import describe_file
from typica_service.api.parameters import ContextDependency, TimestampQuery
from typica_service.api.permissions import PermittedStreamsDependency
from typica_service.api.routes.alerts import StreamPattern
from typica_service.domain.errors import InvalidInputError, NotFoundError
from typica_service.domain.stream_patterns import StreamPatterns
from typica_service.domain.timestamps import parse_timezone
from typica_service.features.reports.pages import ReportBuilder

router = APIRouter(tags=["Records"])


@router.get("/report", response_class=Response, responses=describe_file("text/html"))
async def get_report(
    context: ContextDependency,
    permitted: PermittedStreamsDependency,
    stream: Annotated[str | None, Query(max_length=128, description="Default: every stream")] = None,
    streams: Annotated[
        list[StreamPattern] | None, Query(max_length=64, description="Instead of `stream`. `*` matches any text")
    ] = None,
    start: TimestampQuery = None,
    end: TimestampQuery = None,
    timezone: Annotated[str, Query(max_length=64, description="An IANA name, such as Europe/Paris")] = "UTC",
) -> Response:
    """One self-contained page: a camera's uptime, a line's yield, a population's drift, or a summary of a fleet."""
    builder = ReportBuilder(context.records, context.drift, parse_timezone(timezone, "timezone"))
    if start is not None and end is not None and end <= start:
        raise InvalidInputError("`end` must be after `start`")
    if stream is None:
        patterns = StreamPatterns(streams or ["*"])
        selected = [candidate for candidate in await permitted.list_streams() if patterns.matches_name(candidate.name)]
    elif streams:
        raise InvalidInputError("give `stream` or `streams`, not both")
    else:
        selected = [await context.store.get_stream(stream)]
    if not selected:
        raise NotFoundError("no stream matches `streams`" if streams else "there are no streams to report on")
    page = await builder.build_report(selected, start, end, time.time())
    return HTMLResponse(page, headers={"Cache-Control": "no-store"})  # it embeds images, which may be erased
