"""Lists and counts a stream's records."""

import math
import re
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from typica_client.record_replies import Bucket, ImageRecord, ImageRecords, RecordOrder, Statistics
from typica_client.replies import PartVerdict
from typica_service.domain.errors import InvalidInputError, NotFoundError
from typica_service.domain.timestamps import to_datetime
from typica_service.features.records.recorder import PartDetails
from typica_service.features.records.service import RecordService
from typica_service.storage.connection import RedisConnection
from typica_service.storage.database.rows import FIXED_POINT_SCALE, ImageRow, RowFilter, SortKey, to_fixed_point
from typica_service.storage.repositories import thumbnails
from typica_service.storage.stream import Stream

MAX_BUCKETS = 10_000
DEFAULT_RANGE_SECONDS = 86_400
CURSOR_PATTERN = re.compile(r"(newest|score)\.(-?[0-9]{1,19})\.([0-9]{1,18})")

_details_decoder = msgspec.json.Decoder(PartDetails)


class RecordFilter(NamedTuple):
    """None matches any value."""

    start: float | None = None
    end: float | None = None  # exclusive
    image_id: str | None = None
    is_flagged: bool | None = None
    environment: int | None = None
    verdict: PartVerdict | None = None
    has_thumbnail: bool | None = None


async def list_records(
    records: RecordService,
    stream: Stream,
    record_filter: RecordFilter,
    order: RecordOrder = "newest",
    limit: int = 100,
    cursor: str | None = None,
) -> ImageRecords:
    after = None if cursor is None else _parse_cursor(cursor, order)
    row_filter = await _build_row_filter(records.store.connection, stream, record_filter)
    if order == "score":
        rows = await records.run_query(
            stream, lambda session: session.reader.read_highest(row_filter, limit + 1, after)
        )
    else:
        rows = await records.run_query(stream, lambda session: session.reader.read_newest(row_filter, limit + 1, after))
    next_cursor = None
    if len(rows) > limit:
        last = rows[limit - 1]
        next_cursor = f"{order}.{last.score if order == 'score' else last.capture_time}.{last.position}"
    return ImageRecords(await build_records(records.store.connection, stream, rows[:limit]), next_cursor)


async def read_statistics(
    records: RecordService, stream: Stream, start: float | None, end: float | None, interval_seconds: float
) -> Statistics:
    """Without `end`, the range ends with the bucket of the newest record. Without `start`, it spans about a day."""
    interval = to_fixed_point(interval_seconds)
    origin = 0 if start is None else to_fixed_point(start)
    if end is not None:
        range_end = to_fixed_point(end)
    elif (
        last_time := await records.run_query(stream, lambda session: session.reader.read_last_capture_time())
    ) is None:
        return Statistics([])
    else:
        range_end = max(origin, last_time - (last_time - origin) % interval + interval)
    default_count = min(math.ceil(DEFAULT_RANGE_SECONDS / interval_seconds), MAX_BUCKETS)
    range_start = max(0, range_end - default_count * interval) if start is None else origin
    if range_end < range_start:
        raise InvalidInputError("`end` is before `start`")
    if len(starts := range(range_start, range_end, interval)) > MAX_BUCKETS:
        raise InvalidInputError(
            f"that range has {len(starts):,} buckets, and the limit is {MAX_BUCKETS:,}: raise `interval`"
        )
    counts = await records.run_query(
        stream, lambda session: session.reader.count_images(range_start, range_end, interval)
    )
    return Statistics(
        [Bucket(to_datetime(at / FIXED_POINT_SCALE), *row) for at, row in zip(starts, counts.tolist(), strict=True)]
    )


async def read_thumbnail(connection: RedisConnection, stream: Stream, position: int) -> bytes:
    if (jpeg := await thumbnails.read_thumbnail(connection, stream, position, time.time())) is None:
        raise NotFoundError(f"no thumbnail of record {position} is stored")
    return jpeg


async def build_records(connection: RedisConnection, stream: Stream, rows: Sequence[ImageRow]) -> list[ImageRecord]:
    shown_positions = await thumbnails.read_positions(connection, stream, time.time(), (row.position for row in rows))
    aliases = stream.get_aliases()
    return [_build_record(row, aliases.get(row.environment, row.environment), shown_positions) for row in rows]


def _build_record(row: ImageRow, environment: int, shown_positions: Collection[int]) -> ImageRecord:
    details = _details_decoder.decode(row.details or "{}") if row.verdict else None
    return ImageRecord(
        record_id=str(row.position),
        id=row.image_id,
        time=to_datetime(row.capture_time / FIXED_POINT_SCALE),
        batch_id=str(row.batch_id),
        environment=environment,
        score=row.score / FIXED_POINT_SCALE,
        flagged=bool(row.flagged),
        thumbnail=row.position in shown_positions,
        verdict=row.verdict,
        regions=details.regions if details else None,
        defect_type=details.defect_type if details else None,
    )


async def _build_row_filter(connection: RedisConnection, stream: Stream, record_filter: RecordFilter) -> RowFilter:
    start, end, image_id, is_flagged, environment, verdict, has_thumbnail = record_filter
    environments = None
    if environment is not None:
        target = stream.resolve_alias(environment) if environment in stream.environments else None
        environments = [index for index in stream.environments if stream.resolve_alias(index) == target]
    shown = set() if has_thumbnail is None else await thumbnails.read_positions(connection, stream, time.time())
    return RowFilter(
        None if start is None else to_fixed_point(start),
        None if end is None else to_fixed_point(end),
        image_id,
        is_flagged,
        environments,
        verdict,
        positions=shown if has_thumbnail else None,
        excluded_positions=() if has_thumbnail else shown,
    )


def _parse_cursor(cursor: str, order: RecordOrder) -> SortKey:
    match = CURSOR_PATTERN.fullmatch(cursor)
    if match is None or match[1] != order or abs(int(match[2])) >= 2**63:
        raise InvalidInputError(f"`cursor` is not the `next` of a page with order={order}")
    return int(match[2]), int(match[3])
