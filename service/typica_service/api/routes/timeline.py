"""Routes for a stream's events and its chart."""

import math
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Response

from typica_client.replies import Events, EventType, History
from typica_service.api.openapi import describe_reply
from typica_service.api.parameters import ContextDependency, IdQuery, StreamDependency, TimestampQuery
from typica_service.api.responses import StructResponse
from typica_service.features.timeline.chart import read_history
from typica_service.features.timeline.events import EventFilter, read_events
from typica_service.storage.repositories.history import MAX_POINTS

router = APIRouter(tags=["Timeline"])

_TYPE_PATTERN = f"({'|'.join(get_args(EventType.__value__))})"


@router.get("/events", responses=describe_reply(Events))
async def list_events(
    context: ContextDependency,
    stream: StreamDependency,
    after: IdQuery = None,
    before: IdQuery = None,
    start: TimestampQuery = None,
    end: TimestampQuery = None,
    type: Annotated[
        str | None, Query(pattern=f"^{_TYPE_PATTERN}(,{_TYPE_PATTERN})*$", description="Types, separated by commas")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    order: Literal["oldest", "newest"] = "oldest",
) -> Response:
    """A page of the events with ids between `after` and `before` that overlap the time from `start` to `end`."""
    start, end = -math.inf if start is None else start, math.inf if end is None else end
    event_filter = EventFilter(after or 0, before, start, end, type.split(",") if type else ())
    return StructResponse(
        await read_events(context.connection, stream, event_filter, limit, newest_first=order == "newest")
    )


@router.get("/history", responses=describe_reply(History))
async def get_history(
    context: ContextDependency,
    stream: StreamDependency,
    start: TimestampQuery = None,
    end: TimestampQuery = None,
    limit: Annotated[int, Query(ge=1, le=MAX_POINTS)] = 500,
) -> Response:
    """The points from `start` to `end`, downsampled to `limit` with their peaks kept. With neither, the latest."""
    return StructResponse(await read_history(context.connection, stream, start, end, limit))
