"""The columns of a descriptor's row, and the fixed-point form in which the tracker stores rows."""

from typing import Final

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

type Floats = NDArray[np.float32]
type Doubles = NDArray[np.float64]
type QuantizedRows = NDArray[np.int16]

GRID_SIZE: Final = 8  # cells per side for light and detail; colour has half as many
CELL_COUNT: Final = GRID_SIZE * GRID_SIZE

BRIGHTNESS: Final = 0  # log mean luma
SHARPNESS: Final = 1  # log of mean detail over mean luma
CONTRAST: Final = 2  # range of the 32×32 luma, 0..1, without the top and bottom, where cameras draw their clocks
LIGHT: Final = slice(3, 3 + CELL_COUNT)  # log luma per cell
DETAIL: Final = slice(LIGHT.stop, LIGHT.stop + CELL_COUNT)  # log mean absolute Laplacian per cell
COLOUR: Final = slice(DETAIL.stop, DETAIL.stop + CELL_COUNT // 2)  # log red / green, then log blue / green
APPEARANCE_COLUMNS: Final = slice(0, COLOUR.stop)  # all of the above, which every descriptor has
VECTOR: Final = slice(COLOUR.stop, COLOUR.stop + 192)  # the descriptor's own feature space, which may be narrower
FEATURES: Final = slice(VECTOR.stop, None)  # a backbone's unit vector; otherwise empty

_LEVELS_PER_UNIT: Final = np.float32(2048)  # which gives int16 a range of ±16


def quantize_rows(rows: Floats) -> QuantizedRows:
    return np.asarray(np.rint(rows * _LEVELS_PER_UNIT), np.int16)


def dequantize_rows(rows: QuantizedRows) -> Floats:
    floats = rows.astype(np.float32)
    floats *= 1 / _LEVELS_PER_UNIT
    return floats


def compute_median(rows: Floats) -> Floats:
    """Returns the upper median over axis -2, which removes transient objects. Faster than `np.median`."""
    return np.sort(rows, -2)[..., rows.shape[-2] // 2, :]


def split_blocks(rows: Floats, block_length: int) -> Floats:
    """Reshapes (N, D) to (N // block_length, block_length, D), and drops the remainder."""
    return rows[: len(rows) // block_length * block_length].reshape(-1, block_length, rows.shape[1])


def compute_hash_order(rows: QuantizedRows) -> list[int]:
    """Returns a pseudorandom permutation that depends only on the contents of `rows`, not on their order."""
    return sorted(range(len(rows)), key=lambda index: xxh3_64_intdigest(rows[index].tobytes()))
