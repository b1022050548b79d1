"""Routes for alerts and silences."""

import math
import time
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field

from typica_client.alert_replies import AlertKind, Alerts, AlertStatus, DailyPeriod, Silence, Silences
from typica_service.api.openapi import describe_reply, describe_struct
from typica_service.api.parameters import ContextDependency, RequestBody, TimestampQuery
from typica_service.api.permissions import PermittedStreams, PermittedStreamsDependency
from typica_service.api.responses import StructResponse
from typica_service.domain.errors import NotFoundError
from typica_service.features.alerts import silences
from typica_service.features.alerts.queries import AlertFilter, read_alerts
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.alerts import SilenceRecord
from typica_service.storage.silences import read_silences

MAX_ALERTS = 10_000  # in one reply
MAX_SILENCE_SECONDS = 366 * 86_400

TimeOfDay = Annotated[str, Field(pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]$", description="HH:MM")]
StreamPattern = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^\x00-\x1f\x7f]*$")]

router = APIRouter(tags=["Alerts"])


class DailyPeriodRequest(RequestBody):
    start: TimeOfDay
    end: TimeOfDay
    timezone: str = Field(max_length=64, description="An IANA name, such as Europe/Paris")


class SilenceRequest(RequestBody):
    """Needs `duration`, `daily` or both."""

    streams: list[StreamPattern] = Field(min_length=1, max_length=64, description="`*` matches any text")
    duration: float | None = Field(default=None, gt=0, le=MAX_SILENCE_SECONDS, description="Seconds from now")
    daily: DailyPeriodRequest | None = None
    kinds: list[AlertKind] | None = Field(default=None, min_length=1, max_length=64, description="Default: all")
    comment: str = Field(default="", max_length=500)


@router.get("/alerts", responses=describe_reply(Alerts))
async def list_alerts(
    context: ContextDependency,
    permitted: PermittedStreamsDependency,
    stream: Annotated[str | None, Query(max_length=128, description="Default: every stream")] = None,
    start: TimestampQuery = None,
    end: TimestampQuery = None,
    state: AlertStatus | None = None,
    limit: Annotated[int, Query(ge=1, le=MAX_ALERTS)] = 1000,
) -> Response:
    """The alerts that overlap the time from `start` to `end`, the latest to start first."""
    streams = await permitted.list_streams() if stream is None else [await context.store.get_stream(stream)]
    alert_filter = AlertFilter(-math.inf if start is None else start, math.inf if end is None else end, state)
    return StructResponse(Alerts(await read_alerts(context.connection, streams, alert_filter, limit)))


@router.get("/silences", responses=describe_reply(Silences))
async def list_silences(context: ContextDependency, permitted: PermittedStreamsDependency) -> Response:
    """The silences that have not ended, oldest first."""
    now = time.time()
    current = await _read_current_silences(context.connection, permitted, now)
    return StructResponse(Silences([silences.describe_silence(silence, now) for silence in current]))


@router.post("/silences", responses={200: describe_struct(Silence)})
async def create_silence(
    context: ContextDependency, permitted: PermittedStreamsDependency, body: SilenceRequest
) -> Response:
    """Withholds notifications. A silenced alert is recorded, and is notified if it outlasts the silence."""
    permitted.require_patterns(body.streams)
    now, daily = time.time(), DailyPeriod(**body.daily.model_dump()) if body.daily else None
    silence = await silences.create_silence(
        context.connection, body.streams, body.kinds, body.comment, body.duration, daily, now
    )
    return StructResponse(silences.describe_silence(silence, now))


@router.delete("/silences/{id}", status_code=204)
async def delete_silence(
    context: ContextDependency, permitted: PermittedStreamsDependency, id: Annotated[str, Path(max_length=64)]
) -> None:
    """Ends a silence now."""
    now = time.time()
    current = await _read_current_silences(context.connection, permitted, now)
    if (silence := next((silence for silence in current if silence.id == id), None)) is None:
        raise NotFoundError(f"there is no silence {id!r}, or it has ended")
    await silences.end_silence(context.connection, silence, now)


async def _read_current_silences(
    connection: RedisConnection, permitted: PermittedStreams, now: float
) -> list[SilenceRecord]:
    return [
        silence
        for silence in await read_silences(connection)
        if not silences.has_ended(silence, now) and permitted.patterns.covers_patterns(silence.streams)
    ]
