"""The arguments and results of database queries. Times and scores are integers, so that both databases agree."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_client.replies import PartVerdict

FIXED_POINT_SCALE = 1_000_000  # times are in microseconds, and scores in millionths
MAX_FIXED_POINT = 2**62

type SortKey = tuple[int, int]  # a time or a score, then a position


class ImageRow(NamedTuple):
    position: int
    batch_id: int
    capture_time: int
    environment: int
    score: int
    flagged: int
    image_id: str | None
    verdict: PartVerdict | None
    details: str | None  # JSON


class RowFilter(NamedTuple):
    """None matches any value."""

    start: int | None = None
    end: int | None = None  # exclusive
    image_id: str | None = None
    is_flagged: bool | None = None
    environments: Collection[int] | None = None
    verdict: PartVerdict | None = None
    positions: Collection[int] | None = None
    excluded_positions: Collection[int] = ()


class VectorBlock(NamedTuple):
    """Vectors of one space, in ascending order of position."""

    space: str
    positions: NDArray[np.int64]
    capture_times: NDArray[np.int64]
    vectors: NDArray[np.float16]  # (N, D)
    attributes: NDArray[np.float16]  # (N, A)

    @classmethod
    def concatenate(cls, blocks: list[VectorBlock]) -> VectorBlock:
        spaces, *columns = zip(*blocks, strict=True)
        return cls(spaces[0], *map(np.concatenate, columns))

    def select_rows(self, rows: slice | NDArray[np.bool_]) -> VectorBlock:
        return VectorBlock(
            self.space, self.positions[rows], self.capture_times[rows], self.vectors[rows], self.attributes[rows]
        )


def to_fixed_point(value: float) -> int:
    return round(value * FIXED_POINT_SCALE)


def to_fixed_point_array(values: NDArray[np.floating]) -> NDArray[np.int64]:
    scaled = np.rint(values.astype(np.float64) * FIXED_POINT_SCALE)
    return np.asarray(scaled.clip(-MAX_FIXED_POINT, MAX_FIXED_POINT), np.int64)
