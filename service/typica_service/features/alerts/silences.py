"""Silences, which withhold the notifications of alerts. Their times are the server's, never capture times."""

import secrets
from collections.abc import Iterable
from datetime import datetime
from zoneinfo import ZoneInfo

from typica_client.alert_replies import AlertKind, DailyPeriod, Silence
from typica_service.domain.errors import ConflictError, InvalidInputError
from typica_service.domain.stream_patterns import StreamPatterns
from typica_service.domain.structs import replace
from typica_service.domain.timestamps import parse_timezone, to_datetime
from typica_service.storage import silences as stored_silences
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.alerts import SilenceRecord

MAX_SILENCES = 200  # that have not ended
MAX_ENDED_SILENCES = 200  # kept for the `silenced` field of resolved alerts


def has_ended(silence: SilenceRecord, timestamp: float) -> bool:
    return silence.end_time is not None and silence.end_time <= timestamp


def is_active(silence: SilenceRecord, timestamp: float) -> bool:
    if timestamp < silence.start_time or has_ended(silence, timestamp):
        return False
    if (daily := silence.daily) is None:
        return True
    local_time = f"{datetime.fromtimestamp(timestamp, ZoneInfo(daily.timezone)):%H:%M}"
    if daily.start < daily.end:
        return daily.start <= local_time < daily.end
    return not daily.end <= local_time < daily.start


def is_silenced(silences: Iterable[SilenceRecord], stream_name: str, kind: AlertKind, timestamp: float) -> bool:
    return any(
        (silence.kinds is None or kind in silence.kinds)
        and is_active(silence, timestamp)
        and StreamPatterns(silence.streams).matches_name(stream_name)
        for silence in silences
    )


def describe_silence(silence: SilenceRecord, now: float) -> Silence:
    return Silence(
        id=silence.id,
        streams=silence.streams,
        kinds=None if silence.kinds is None else list(silence.kinds),
        comment=silence.comment,
        start=to_datetime(silence.start_time),
        end=None if silence.end_time is None else to_datetime(silence.end_time),
        daily=silence.daily,
        active=is_active(silence, now),
    )


async def create_silence(
    connection: RedisConnection,
    patterns: list[str],
    kinds: list[AlertKind] | None,
    comment: str,
    duration: float | None,
    daily: DailyPeriod | None,
    now: float,
) -> SilenceRecord:
    if duration is None and daily is None:
        raise InvalidInputError("a silence needs a `duration` in seconds, or a `daily` period")
    if daily:
        _validate_daily_period(daily)
    silences = await stored_silences.read_silences(connection)
    ended = sorted(
        (silence for silence in silences if has_ended(silence, now)), key=lambda silence: silence.end_time or 0
    )
    if len(silences) - len(ended) >= MAX_SILENCES:
        raise ConflictError(f"the limit of {MAX_SILENCES} silences is reached; delete one")
    await stored_silences.delete_silences(connection, [silence.id for silence in ended[:-MAX_ENDED_SILENCES]])
    end_time = None if duration is None else now + duration
    silence = SilenceRecord(secrets.token_hex(4), patterns, kinds, comment, now, end_time, daily)
    await stored_silences.put_silence(connection, silence)
    return silence


async def end_silence(connection: RedisConnection, silence: SilenceRecord, now: float) -> None:
    await stored_silences.put_silence(connection, replace(silence, end_time=now))


def _validate_daily_period(daily: DailyPeriod) -> None:
    if daily.start == daily.end:
        raise InvalidInputError(f"daily: start and end are both {daily.start}; give a `duration` to silence whole days")
    parse_timezone(daily.timezone, "daily")
