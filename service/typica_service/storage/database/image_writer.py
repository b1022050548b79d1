"""Inserts and deletes records, and keeps the summary tables and the vectors consistent with them."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray
from sqlalchemy.dialects import postgresql, sqlite

from typica_service.storage.database import tables
from typica_service.storage.database.rows import VectorBlock, to_fixed_point, to_fixed_point_array
from typica_service.storage.database.tables import SEGMENT_LENGTH, images, minutes, segments, state, vector_blocks
from typica_service.storage.database.vector_table import VectorTable
from typica_service.storage.records.image_records import OutboxEntry, VectorBatch

log = logging.getLogger(__name__)

ROW_BYTES = {"sqlite": 120, "postgresql": 250}  # about what a row and its index entries take, without their text
MAX_DELETED_ROWS = 16 * SEGMENT_LENGTH  # by retention in one transaction, so that the drain does not wait long

_position = images.c.image_position


class ImageWriter:
    def __init__(self, connection: sa.Connection, vectors: VectorTable) -> None:
        self._connection = connection
        self._vectors = vectors

    def insert_entries(self, entries: Sequence[OutboxEntry], vector_batches: Mapping[int, VectorBatch]) -> None:
        """Inserts the consecutive `entries`. Skips those of an earlier call, even if their rows were deleted since."""
        row = self._connection.execute(sa.select(state)).one()
        entries = [
            entry
            for entry in entries
            if entry.start_position >= row.next_position or to_fixed_point(entry.arrival_time) > row.last_arrival_time
        ]
        if not entries:
            return
        first_position, last_position = (
            entries[0].start_position,
            entries[-1].start_position + entries[-1].image_count - 1,
        )
        if first_position < row.next_position:
            log.warning("Redis was restored to an earlier state: deleting the records of the batches that it lost")
            self._delete_rows(_position >= first_position, ())
            self._refresh_segments(first_position, row.next_position)
            self._vectors.delete_from(first_position)
            self._record_erasure(min_vector_position=0)
        else:
            vector_batches = {
                entry.batch_id: vector_batches[entry.batch_id]
                for entry in entries
                if entry.batch_id in vector_batches and entry.start_position >= row.min_vector_position
            }

        capture_times = _collect_capture_times(entries)
        self._insert_rows(entries, capture_times)
        self._add_to_minutes(_position.between(first_position, last_position), 1)
        self._refresh_segments(first_position, last_position)
        self._vectors.insert_vectors(_collect_vectors(entries, vector_batches, capture_times))
        last_arrival_time = max(row.last_arrival_time, to_fixed_point(max(entry.arrival_time for entry in entries)))
        self._connection.execute(
            state.update().values(next_position=last_position + 1, last_arrival_time=last_arrival_time)
        )

    def erase_positions(self, positions: Collection[int]) -> None:
        self._delete_rows(_position.in_(tables.inline_list(positions)), positions)
        self._vectors.delete_positions(positions)
        self._record_erasure()

    def erase_vectors_before(self, position: int) -> None:
        if position > self._connection.execute(sa.select(state.c.min_vector_position)).scalar_one():
            self._vectors.delete_before(position)
            self._record_erasure(min_vector_position=position)

    def delete_oldest(self, min_arrival_time: float, max_bytes: int) -> bool:
        """Deletes a chunk of the records that arrived before `min_arrival_time`, or that exceed `max_bytes`.

        Returns whether there were any. The size limit deletes whole segments, and never the last one.
        """
        if (first_position := self._connection.scalar(sa.select(sa.func.min(_position)))) is None:
            return False
        chunk_end = first_position + MAX_DELETED_ROWS
        first_kept = sa.select(_position).where(
            _position < chunk_end, images.c.arrival_seconds >= int(min_arrival_time)
        )
        end = self._connection.scalar(first_kept.order_by(_position).limit(1))
        end = chunk_end if end is None else min(chunk_end, max(end, self._find_size_cutoff(max_bytes)))
        if end <= first_position:
            return False
        self._delete_rows(_position < end, [*range(first_position, end, SEGMENT_LENGTH), end - 1])
        self._vectors.delete_before(end)
        return True

    def measure_size(self) -> int:
        """Returns an estimate in bytes. Unlike the size of PostgreSQL's files, it falls after a deletion."""
        return sum(self._measure_segments().values())

    def _measure_segments(self) -> Counter[int]:
        vector_segment = vector_blocks.c.last_position // tables.inline_integer(SEGMENT_LENGTH)
        vector_sizes = sa.select(vector_segment, sa.func.sum(vector_blocks.c.byte_count)).group_by(vector_segment)
        sizes = Counter[int]()
        for query in (sa.select(segments.c.segment, segments.c.byte_count), vector_sizes):
            sizes.update({segment: int(byte_count) for segment, byte_count in self._connection.execute(query)})
        return sizes

    def _find_size_cutoff(self, max_bytes: int) -> int:
        """Returns the first position that fits in `max_bytes`."""
        for index, (segment, byte_count) in enumerate(sorted(self._measure_segments().items(), reverse=True)):
            if (max_bytes := max_bytes - byte_count) < 0 and index:
                return (segment + 1) * SEGMENT_LENGTH
        return 0

    def _insert_rows(self, entries: Sequence[OutboxEntry], capture_times: NDArray[np.int64]) -> None:
        counts = [entry.image_count for entry in entries]
        offsets = np.cumsum([0, *counts[:-1]])
        predictions = np.frombuffer(b"".join(entry.predictions for entry in entries), np.float32).reshape(-1, 2)
        positions = np.arange(len(predictions)) + np.repeat(
            [entry.start_position for entry in entries] - offsets, counts
        )
        flags = np.zeros(len(predictions), np.int64)
        flags[[at + index for at, entry in zip(offsets, entries, strict=True) for index in entry.flagged_indices]] = 1
        arrays = {
            "image_position": positions,
            "batch_id": np.repeat([entry.batch_id for entry in entries], counts),
            "capture_time": capture_times,
            "score": to_fixed_point_array(predictions[:, 1]),
            "arrival_seconds": np.repeat([int(entry.arrival_time) for entry in entries], counts),
            "segment": positions // SEGMENT_LENGTH,
            "environment": predictions[:, 0].astype(np.int64),
            "flagged": flags,
        }
        columns: dict[str, Iterable[Any]] = {name: array.tolist() for name, array in arrays.items()}
        if any(entry.image_ids for entry in entries):
            columns["image_id"] = chain(*(entry.image_ids or repeat(None, entry.image_count) for entry in entries))
        if any(entry.parts for entry in entries):
            parts = chain(*(entry.parts or repeat((None, None), entry.image_count) for entry in entries))
            columns["verdict"], columns["details"] = zip(*parts, strict=True)
        tables.insert_columns(self._connection, images, columns)

    def _delete_rows(self, condition: sa.ColumnElement[bool], positions: Iterable[int]) -> None:
        """`positions` includes one in each segment that `condition` affects."""
        self._add_to_minutes(condition, -1)
        self._connection.execute(minutes.delete().where(minutes.c.image_count == 0))
        self._connection.execute(images.delete().where(condition))
        for segment in {position // SEGMENT_LENGTH for position in positions}:
            self._refresh_segments(segment * SEGMENT_LENGTH, segment * SEGMENT_LENGTH)

    def _add_to_minutes(self, condition: sa.ColumnElement[bool], sign: int) -> None:
        minute = images.c.capture_time // tables.inline_integer(tables.MINUTE_MICROSECONDS)
        counts = (
            sa.select(minute, *(sign * count for count in tables.select_counts())).where(condition).group_by(minute)
        )
        insert = sqlite.insert(minutes) if self._connection.dialect.name == "sqlite" else postgresql.insert(minutes)
        sums = {name: minutes.c[name] + insert.excluded[name] for name in tables.COUNT_NAMES}
        upsert = insert.on_conflict_do_update(index_elements=[minutes.c.minute], set_=sums)
        self._connection.execute(upsert.from_select(list(minutes.c), counts))

    def _refresh_segments(self, first_position: int, last_position: int) -> None:
        """Recomputes the segments that overlap that range."""
        first, last, columns = first_position // SEGMENT_LENGTH, last_position // SEGMENT_LENGTH, images.c
        id_length, details_length = (
            sa.func.coalesce(sa.func.length(columns[name]), 0) for name in ("image_id", "details")
        )
        self._connection.execute(segments.delete().where(segments.c.segment.between(first, last)))
        for segment in range(first, last + 1):  # a scan of the primary key each; GROUP BY would sort the rows
            summary = sa.select(
                sa.literal(segment, sa.BigInteger),
                sa.func.max(columns.score),
                sa.func.min(columns.capture_time),
                sa.func.max(columns.capture_time),
                sa.func.sum(ROW_BYTES[self._connection.dialect.name] + 2 * id_length + details_length),
            ).where(_position >= segment * SEGMENT_LENGTH, _position < (segment + 1) * SEGMENT_LENGTH)
            self._connection.execute(
                segments.insert().from_select(list(segments.c), summary.having(sa.func.count() > 0))
            )

    def _record_erasure(self, **state_changes: int) -> None:
        increments = {name: state.c[name] + 1 for name in ("erasure_count", "vector_generation")}
        self._connection.execute(state.update().values(**increments, **state_changes))


def _collect_capture_times(entries: Sequence[OutboxEntry]) -> NDArray[np.int64]:
    columns = (entry.capture_times or np.float64(entry.arrival_time).tobytes() * entry.image_count for entry in entries)
    return to_fixed_point_array(np.frombuffer(b"".join(columns)))


def _collect_vectors(
    entries: Sequence[OutboxEntry], vector_batches: Mapping[int, VectorBatch], capture_times: NDArray[np.int64]
) -> list[VectorBlock]:
    blocks, offset = [], 0
    for entry in entries:
        if batch := vector_batches.get(entry.batch_id):
            indices = np.arange(entry.image_count) if batch.indices is None else np.array(batch.indices)
            vectors = batch.vectors.to_numpy()
            attributes = batch.attributes.to_numpy() if batch.attributes else vectors[:, :0]
            positions = entry.start_position + indices
            blocks.append(VectorBlock(batch.space, positions, capture_times[offset + indices], vectors, attributes))
        offset += entry.image_count
    return blocks
