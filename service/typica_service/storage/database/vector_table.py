"""The vectors of a stream's records. They are stored in blocks, since a row for each would slow the drain and scans."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby

import msgspec
import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from typica_service.storage.database.rows import VectorBlock
from typica_service.storage.database.tables import state, vector_blocks
from typica_service.storage.records.base import PackedArray

MAX_BLOCK_LENGTH = 256  # vectors
PAGE_BLOCK_COUNT = 16

_columns = vector_blocks.c


class VectorTable:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def read_version(self) -> tuple[int, int | None]:
        """Returns `vector_generation`, and the position of the oldest vector, if there is one."""
        oldest = sa.select(_columns.first_position).order_by(_columns.last_position).limit(1).scalar_subquery()
        generation, min_position = self._connection.execute(sa.select(state.c.vector_generation, oldest)).one()
        return generation, min_position

    def read_page(self, space: str, min_position: int, block_count: int = PAGE_BLOCK_COUNT) -> VectorBlock | None:
        """Returns the first vectors at or after `min_position`, or None if there are none."""
        query = sa.select(vector_blocks).where(_columns.space == space, _columns.last_position >= min_position)
        if not (blocks := self._read_blocks(query.order_by(_columns.last_position).limit(block_count))):
            return None
        page = VectorBlock.concatenate([block._replace(attributes=block.attributes[:, :0]) for block in blocks])
        return page.select_rows(page.positions >= min_position)

    def read_vector(self, position: int) -> VectorBlock | None:
        for block in self._read_block_at(position):
            if (is_match := block.positions == position).any():
                return block.select_rows(is_match)
        return None

    def read_latest(self, start: int, end: int, limit: int) -> VectorBlock | None:
        """Returns the last `limit` vectors with capture times from `start` to `end` (exclusive).

        All have the space and the attribute count of the last one.
        """
        blocks: list[VectorBlock] = []
        for block in self._scan_backwards(_columns.max_time >= start, _columns.min_time < end):
            block = block.select_rows((block.capture_times >= start) & (block.capture_times < end))
            if len(block.positions) and (not blocks or _get_shape(block) == _get_shape(blocks[0])):
                blocks.append(block.select_rows(slice(-limit, None)))
                if (limit := limit - len(block.positions)) <= 0:
                    break
        return VectorBlock.concatenate(blocks[::-1]) if blocks else None

    def insert_vectors(self, blocks: list[VectorBlock]) -> None:
        rows = []
        for _, group in groupby(blocks, _get_shape):
            merged = VectorBlock.concatenate(list(group))
            for start in range(0, len(merged.positions), MAX_BLOCK_LENGTH):
                rows.append(_encode_block(merged.select_rows(slice(start, start + MAX_BLOCK_LENGTH))))
        if rows:
            self._connection.execute(vector_blocks.insert(), rows)

    def delete_before(self, position: int) -> None:
        self._connection.execute(vector_blocks.delete().where(_columns.last_position < position))
        self._filter_block_at(position, lambda positions: positions >= position)

    def delete_from(self, position: int) -> None:
        self._connection.execute(vector_blocks.delete().where(_columns.first_position >= position))
        self._filter_block_at(position, lambda positions: positions < position)

    def delete_positions(self, deleted_positions: Collection[int]) -> None:
        remaining = deleted = np.sort(np.array(list(deleted_positions), np.int64))
        while len(remaining):
            last_position = self._filter_block_at(int(remaining[0]), lambda positions: ~np.isin(positions, deleted))
            remaining = remaining[:0] if last_position is None else remaining[remaining > last_position]

    def limit_count(self, max_count: int) -> None:
        """Deletes the oldest blocks beyond `max_count` vectors. The newest block always stays."""
        newer_count = sa.func.sum(_columns.vector_count).over(order_by=_columns.last_position.desc())
        totals = sa.select(_columns.last_position, _columns.vector_count, newer_count.label("total")).subquery()
        is_excess = (totals.c.total > max_count) & (totals.c.total > totals.c.vector_count)
        position = self._connection.scalar(sa.select(sa.func.max(totals.c.last_position)).where(is_excess))
        if position is not None:
            self.delete_before(position + 1)

    def _filter_block_at(
        self, position: int, select_kept: Callable[[NDArray[np.int64]], NDArray[np.bool_]]
    ) -> int | None:
        """Filters the first block that ends at or after `position`. Returns its last position before the change."""
        for block in self._read_block_at(position):
            last_position = int(block.positions[-1])
            if not (is_kept := select_kept(block.positions)).all():
                self._connection.execute(vector_blocks.delete().where(_columns.last_position == last_position))
                self.insert_vectors([block.select_rows(is_kept)])
            return last_position
        return None

    def _read_block_at(self, position: int) -> list[VectorBlock]:
        query = sa.select(vector_blocks).where(_columns.last_position >= position)
        return self._read_blocks(query.order_by(_columns.last_position).limit(1))

    def _scan_backwards(self, *conditions: sa.ColumnElement[bool]) -> Iterator[VectorBlock]:
        query = sa.select(vector_blocks).where(*conditions).order_by(_columns.last_position.desc())
        page_query = query = query.limit(PAGE_BLOCK_COUNT)
        while blocks := self._read_blocks(page_query):
            yield from blocks
            page_query = query.where(_columns.last_position < int(blocks[-1].positions[0]))

    def _read_blocks(self, query: sa.Executable) -> list[VectorBlock]:
        return [_decode_block(row.space, row.data) for row in self._connection.execute(query).all()]


def _get_shape(block: VectorBlock) -> tuple[str, int]:
    return block.space, block.attributes.shape[1]


def _encode_block(block: VectorBlock) -> dict[str, object]:
    arrays = block.positions, block.capture_times, block.vectors, block.attributes
    data = msgspec.msgpack.encode([PackedArray.from_numpy(array) for array in arrays if array.size])
    return {
        "last_position": int(block.positions[-1]),
        "first_position": int(block.positions[0]),
        "min_time": int(block.capture_times.min()),
        "max_time": int(block.capture_times.max()),
        "vector_count": len(block.positions),
        "byte_count": len(data),
        "space": block.space,
        "data": data,
    }


def _decode_block(space: str, data: bytes) -> VectorBlock:
    arrays = (array.to_numpy() for array in msgspec.msgpack.decode(data, type=list[PackedArray]))
    positions, capture_times, vectors, *attributes = arrays
    return VectorBlock(space, positions, capture_times, vectors, attributes[0] if attributes else vectors[:, :0])
