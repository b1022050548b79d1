"""Queries of a stream's records. Each reads about as many rows as it returns, however large the table is."""

from collections.abc import Collection
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from typica_service.storage.database import tables
from typica_service.storage.database.rows import ImageRow, RowFilter, SortKey
from typica_service.storage.database.tables import (
    MINUTE_MICROSECONDS,
    images,
    inline_integer,
    inline_list,
    minutes,
    segments,
)

MAX_CHUNK_SEGMENTS = 4096
CHUNK_GROWTH_FACTOR = 8

_position = images.c.image_position
_select_rows = sa.select(_position, *(images.c[name] for name in ImageRow._fields[1:]))


class ImageReader:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def read_positions(self, positions: Collection[int]) -> dict[int, ImageRow]:
        """Returns the rows that exist, by position."""
        rows = self._read_rows(_select_rows.where(_position.in_(inline_list(positions))))
        return {row.position: row for row in rows}

    def read_newest(self, row_filter: RowFilter, limit: int | None, after: SortKey | None = None) -> list[ImageRow]:
        """Returns rows in descending order of (capture time, position), from below `after`."""
        conditions = _build_conditions(row_filter, use_indexes=not _has_few_matches(row_filter))
        return self._read_sorted(_select_rows.where(*conditions), images.c.capture_time, row_filter, limit, after)

    def read_highest(self, row_filter: RowFilter, limit: int, after: SortKey | None = None) -> list[ImageRow]:
        """Returns rows in descending order of (score, position), from below `after`.

        Searches the segments in descending order of their highest score, until none can improve the result.
        """
        conditions = _build_conditions(row_filter, use_indexes=False)
        if _has_few_matches(row_filter):
            return self._read_sorted(_select_rows.where(*conditions), images.c.score, row_filter, limit, after)
        score = images.c.score
        if after:
            conditions += score <= after[0], sa.tuple_(score, _position) < _bind_key(after)
        segment_query = sa.select(segments.c.segment).order_by(segments.c.max_score.desc(), segments.c.segment.desc())
        if row_filter.start is not None:
            segment_query = segment_query.where(segments.c.max_time >= row_filter.start)
        if row_filter.end is not None:
            segment_query = segment_query.where(segments.c.min_time < row_filter.end)
        key_query = sa.select(score, _position).where(*conditions).order_by(score.desc(), _position.desc()).limit(limit)

        keys: list[SortKey] = []
        offset, chunk_length = 0, 1
        while True:
            chunk_query, bounded_query = segment_query, key_query
            if len(keys) == limit:
                min_key = keys[-1][0], keys[-1][1] // tables.SEGMENT_LENGTH
                chunk_query = chunk_query.where(
                    sa.tuple_(segments.c.max_score, segments.c.segment) >= _bind_key(min_key)
                )
                bounded_query = key_query.where(score >= keys[-1][0])
            if chunk := self._connection.scalars(chunk_query.offset(offset).limit(chunk_length)).all():
                found = self._connection.execute(bounded_query.where(images.c.segment.in_(chunk))).all()
                keys = sorted([*keys, *((row[0], row[1]) for row in found)], reverse=True)[:limit]
            if len(chunk) < chunk_length:
                break
            offset, chunk_length = offset + chunk_length, min(chunk_length * CHUNK_GROWTH_FACTOR, MAX_CHUNK_SEGMENTS)
        rows = self.read_positions([position for _, position in keys])
        return [rows[position] for _, position in keys if position in rows]

    def read_last_capture_time(self) -> int | None:
        capture_time: int | None = self._connection.scalar(sa.select(sa.func.max(images.c.capture_time)))
        return capture_time

    def count_images(self, start: int, end: int, interval: int) -> NDArray[np.int64]:
        """Returns `tables.COUNT_NAMES` as columns, with a row for each `interval` from `start` to `end` (exclusive).

        Reads `minutes`, and the rows of only those minutes that a bucket's boundary splits.
        """
        boundaries = [*range(start, end, interval), end]
        split_minutes = {time // MINUTE_MICROSECONDS for time in boundaries if time % MINUTE_MICROSECONDS}
        minute_start = minutes.c.minute * inline_integer(MINUTE_MICROSECONDS)
        is_whole = (
            minutes.c.minute.between(start // MINUTE_MICROSECONDS, (end - 1) // MINUTE_MICROSECONDS),
            minutes.c.minute.not_in(inline_list(split_minutes)),
        )
        sums = (sa.func.sum(minutes.c[name]) for name in tables.COUNT_NAMES)
        queries = [sa.select(_get_bucket(minute_start, start, interval), *sums).where(*is_whole)]
        if split_minutes:
            edges = [
                (max(start, minute * MINUTE_MICROSECONDS), min(end, (minute + 1) * MINUTE_MICROSECONDS))
                for minute in split_minutes
            ]
            ranges, time = tables.unnest_json(self._connection, edges), images.c.capture_time
            range_start, range_end = (tables.extract_element(ranges, index, sa.BigInteger()) for index in (0, 1))
            # An outer join makes `ranges` the outer loop, so that each is a scan of the time index.
            joined = ranges.outerjoin(images, (time >= range_start) & (time < range_end))
            queries.append(sa.select(_get_bucket(time, start, interval), *tables.select_counts()).select_from(joined))
        counts = np.zeros((len(boundaries) - 1, len(tables.COUNT_NAMES)), np.int64)
        for query in queries:
            for bucket, *values in self._connection.execute(query.group_by(sa.literal_column("bucket"))):
                if bucket is not None:
                    counts[bucket] += list(map(int, values))
        return counts

    def _read_sorted(
        self,
        query: sa.Select[*tuple[Any, ...]],
        key: sa.ColumnElement[int],
        row_filter: RowFilter,
        limit: int | None,
        after: SortKey | None,
    ) -> list[ImageRow]:
        key = _hide_index(key) if _has_few_matches(row_filter) else key
        if after:
            query = query.where(sa.tuple_(key, _position) < _bind_key(after))
        return self._read_rows(query.order_by(key.desc(), _position.desc()).limit(limit))

    def _read_rows(self, query: sa.Executable) -> list[ImageRow]:
        return list(map(ImageRow._make, self._connection.execute(query).all()))


def _has_few_matches(row_filter: RowFilter) -> bool:
    """Returns whether a lookup and a sort are faster than a scan in the order of the result."""
    return row_filter.image_id is not None or row_filter.positions is not None


def _hide_index(column: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    """Returns an equal expression that no index covers. SQLite has no statistics to choose among indexes by."""
    return column + inline_integer(0)


def _build_conditions(row_filter: RowFilter, *, use_indexes: bool) -> list[sa.ColumnElement[bool]]:
    """Without `use_indexes`, only the conditions on ids and positions can use an index."""
    time, flagged, environment = (
        images.c[name] if use_indexes else _hide_index(images.c[name])
        for name in ("capture_time", "flagged", "environment")
    )
    conditions = []
    if row_filter.start is not None:
        conditions.append(time >= sa.literal(row_filter.start, sa.BigInteger))
    if row_filter.end is not None:
        conditions.append(time < sa.literal(row_filter.end, sa.BigInteger))
    if row_filter.is_flagged is not None:
        conditions.append(flagged == inline_integer(int(row_filter.is_flagged)))
    if row_filter.environments is not None:
        conditions.append(environment.in_(row_filter.environments))
    if row_filter.verdict is not None:
        conditions.append((images.c.verdict if use_indexes else images.c.verdict + "") == row_filter.verdict)
    if (image_id := row_filter.image_id) is not None:
        prefix = sa.func.substr(images.c.image_id, inline_integer(1), inline_integer(tables.ID_PREFIX_LENGTH))
        conditions += prefix == image_id[: tables.ID_PREFIX_LENGTH], images.c.image_id == image_id
    if row_filter.positions is not None:
        conditions.append(_position.in_(inline_list(row_filter.positions)))
    if row_filter.excluded_positions:
        conditions.append(_position.not_in(inline_list(row_filter.excluded_positions)))
    return conditions


def _bind_key(key: SortKey) -> sa.Tuple:
    return sa.tuple_(*(sa.literal(value, sa.BigInteger) for value in key))


def _get_bucket(time: sa.ColumnElement[int], start: int, interval: int) -> sa.Label[Any]:
    return ((time - sa.literal(start, sa.BigInteger)) // sa.literal(interval, sa.BigInteger)).label("bucket")
