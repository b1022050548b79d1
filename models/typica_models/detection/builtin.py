"""The built-in descriptor: layout, colour, texture and tone, as a few small matrix products per image.

Its constants define the version "builtin-1", so changing one invalidates every stored environment.
"""

from functools import lru_cache
from itertools import groupby
from math import gcd
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from typica_models.detection.descriptor import FeatureBatch
from typica_models.detection.layout import (
    BRIGHTNESS,
    CELL_COUNT,
    GRID_SIZE,
    SHARPNESS,
    Floats,
    dequantize_rows,
    quantize_rows,
)
from typica_models.images import Frames, Pixels, Polygons, mask_frames

THUMBNAIL_SIDE: Final = 32
CONTRAST_ROWS: Final = slice(5, -5)  # of the thumbnail; the others may hold a drawn clock
LIGHT_OFFSET: Final = 4.0  # grey levels added before the log: more ignores sensor noise, less resolves dark scenes
DETAIL_OFFSET: Final = 0.5  # likewise: more ignores compression, less detects defocus on plain surfaces
TEXTURE_OFFSET: Final = 0.25  # likewise, for texture energy
MEAN_LIGHT_OFFSET: Final = 1.0  # likewise, for the means over the whole image
MEAN_DETAIL_OFFSET: Final = 0.01
SCALES: Final = ((32, 8), (16, 6), (8, 3))  # pixels per side, and 4×4 DCT patches per side
TONE_COUNT: Final = 8
CHUNK_PIXELS: Final = 1 << 16  # per pass, so that the intermediates stay in cache

# Every product below is taken image by image, so that rounding cannot depend on the rest of the batch.


@lru_cache(maxsize=256)
def _build_pooling(length: int, cell_count: int, margin: int = 0) -> Floats:
    """Returns the (cell_count, length) matrix that averages by area, without `margin` pixels at each end."""
    edges = np.linspace(margin, max(length - margin, margin), cell_count + 1)[:, None]
    pixels = np.arange(length)
    overlap = np.clip(np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels), 0, None)
    return np.asarray(overlap / np.maximum(overlap.sum(1, keepdims=True), 1e-9), np.float32)


@lru_cache(maxsize=256)
def _build_row_pooling(length: int, cell_count: int, margin: int = 0, channels: int = 1) -> Floats:
    """Returns the pooling matrix that right-multiplies rows of `channels` interleaved channels."""
    return np.ascontiguousarray(np.kron(_build_pooling(length, cell_count, margin).T, np.eye(channels)), np.float32)


def _pool_images(images: Floats, side: int, margin: int = 0) -> Floats:
    """(N, H, W) → (N, side, side). Bands of rows that no cell straddles are pooled separately, to skip zeros."""
    count, height, width = images.shape
    bands = 1 if margin else gcd(height, side)
    pixel_rows = _build_pooling(height // bands, side // bands, margin) @ images.reshape(count, bands, -1, width)
    return np.asarray(pixel_rows.reshape(count, side, width) @ _build_row_pooling(width, side, margin))


def _build_flat_pooling(side: int, *grid_sizes: int) -> Floats:
    """Returns the (side², Σ size²) matrix that pools a flattened square to each of `grid_sizes`."""
    matrices = [_build_row_pooling(side, size) for size in grid_sizes]
    return np.hstack([np.kron(matrix, matrix) for matrix in matrices]).astype(np.float32)


def _build_patch_indices() -> tuple[NDArray[np.intp], Floats]:
    """Returns the (P, 16) indices of the 4×4 patches in a flattened pyramid, and the (scales, P) averaging matrix."""
    patches, offset = [], 0
    for side, positions in SCALES:
        pixel_rows = np.linspace(0, side - 4, positions).round().astype(np.intp)[:, None] + np.arange(4)
        patches.append(offset + (side * pixel_rows[:, None, :, None] + pixel_rows[:, None]).reshape(-1, 16))
        offset += side**2
    counts = [len(indices) for indices in patches]
    return np.concatenate(patches), np.diag(1 / np.array(counts)).repeat(counts, 1).astype(np.float32)


_PATCHES, _SCALE_POOLING = _build_patch_indices()
_COSINES: Final = np.cos(np.outer(np.arange(4) + 0.5, np.arange(4)) * np.pi / 4) / 2
_DCT: Final = np.kron(_COSINES, _COSINES).astype("f4")  # (16 pixels, 16 filters), the constant one first
_TONE_OF_LEVEL: Final = np.linspace(0, TONE_COUNT - 1, 64).repeat(4)
_SOFT_TONES: Final = np.maximum(0, 1 - abs(_TONE_OF_LEVEL[:, None] - np.arange(TONE_COUNT))).astype("f4")
_RATIO_WEIGHTS: Final = [1, -1, 0], [0, -1, 1]  # red over green, and blue over green
_TO_GREEN: Final = np.hstack([np.kron(np.eye(CELL_COUNT // 4), np.c_[row]) for row in _RATIO_WEIGHTS]).astype("f4")
_LIGHT_POOLING, _DETAIL_POOLING = _build_flat_pooling(GRID_SIZE, 1, 6), _build_flat_pooling(GRID_SIZE, 1, 4)
_COLOUR_POOLING: Final = np.kron(np.eye(2), _build_flat_pooling(GRID_SIZE // 2, 2)).astype(np.float32)

# The column groups of a row, in order: the column count, the offset added, and the function then applied.
_COLUMN_GROUPS: Final = (
    (1, MEAN_LIGHT_OFFSET, np.log),  # brightness
    (1, MEAN_DETAIL_OFFSET, np.log),  # mean detail
    (1, 0, None),  # contrast
    (CELL_COUNT, LIGHT_OFFSET, np.log),
    (CELL_COUNT, DETAIL_OFFSET, np.log),
    (CELL_COUNT // 2, 0, None),  # colour
    (36, LIGHT_OFFSET / 64, np.sqrt),  # the vector: light on 6×6...
    (16, 4 * DETAIL_OFFSET, np.log),  # ...detail on 4×4...
    (8, 0, None),  # ...colour on 2×2...
    (15 * len(SCALES), TEXTURE_OFFSET, np.log),  # ...texture...
    (TONE_COUNT, 0, np.sqrt),  # ...and tones
)
_WIDTHS, _GROUP_OFFSETS, _FUNCTIONS = zip(*_COLUMN_GROUPS, strict=True)
_COLUMN_OFFSETS: Final = np.repeat(_GROUP_OFFSETS, _WIDTHS).astype(np.float32)
_IS_LOG, _IS_SQRT = (
    np.repeat([applied is function for applied in _FUNCTIONS], _WIDTHS) for function in (np.log, np.sqrt)
)


def _downsample_by_two(images: Floats) -> Floats:
    """`images` are squares, stacked vertically."""
    return np.asarray(cv2.resize(images, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))


def _compute_detail(luma: Pixels) -> Floats:
    """(N, H, W) → (N, 1, CELL_COUNT). Neighbours wrap around at the borders, which the pooling leaves out."""
    _, height, width = luma.shape
    laplacian = np.zeros(luma.size, np.int16)
    if min(height, width) > 2:
        flat_luma, inner = luma.astype(np.int16).ravel(), laplacian[width:-width]
        np.multiply(flat_luma[width:-width], 4, out=inner)
        for start in (0, width - 1, width + 1, 2 * width):
            inner -= flat_luma[start : start + len(inner)]
        np.abs(inner, out=inner)
    return _pool_images(laplacian.astype(np.float32).reshape(luma.shape), GRID_SIZE, margin=1).reshape(
        -1, 1, CELL_COUNT
    )


def _compute_colour(images: Pixels) -> Floats:
    """(N, H, W, 3) → (N, 1, CELL_COUNT / 2) log ratios to green, rounded so that grey gives exactly 0."""
    count, _, width, _ = images.shape
    pixel_rows = images.reshape(count, -1, 3 * width)[:, ::2].astype(np.float32)
    cells = (
        _build_pooling(pixel_rows.shape[1], GRID_SIZE // 2)
        @ pixel_rows
        @ _build_row_pooling(width, GRID_SIZE // 2, 0, 3)
    )
    return dequantize_rows(quantize_rows(np.log(cells.reshape(count, 1, -1) + 2 * LIGHT_OFFSET) @ _TO_GREEN))


def _compute_texture(pyramid: Floats) -> Floats:
    """(N, pixels) → (N, 1, 15 × scales): the mean absolute response to each DCT filter but the constant one."""
    response: Floats = pyramid.take(_PATCHES, 1, mode="wrap") @ _DCT  # no index wraps; it is the fastest mode
    return np.asarray(_SCALE_POOLING @ np.abs(response, out=response))[..., 1:].reshape(len(pyramid), 1, -1)


def _compute_tones(thumbnail: Floats) -> Floats:
    """Returns a soft histogram of luma, (N, 1, TONE_COUNT)."""
    levels = thumbnail[:, ::2, ::2].astype(np.intp).reshape(len(thumbnail), -1)
    return np.asarray(_build_pooling(levels.shape[1], 1) @ _SOFT_TONES.take(levels, 0))


def _compute_chunk_rows(images: Pixels) -> Floats:
    count, height, width, channels = images.shape
    if channels == 3:
        grey = cv2.cvtColor(images.reshape(1, -1, 3), cv2.COLOR_RGB2GRAY)
        luma, colour = np.asarray(grey, np.uint8).reshape(count, height, width), _compute_colour(images)
    else:
        luma, colour = images[..., 0], np.zeros((count, 1, CELL_COUNT // 2), np.float32)
    thumbnail = luma.astype(np.float32)
    if (height, width) != (THUMBNAIL_SIDE, THUMBNAIL_SIDE):
        thumbnail = _pool_images(thumbnail, THUMBNAIL_SIDE)
    half = _downsample_by_two(thumbnail.reshape(-1, THUMBNAIL_SIDE))
    light, detail = _downsample_by_two(half).reshape(count, 1, CELL_COUNT), _compute_detail(luma)
    layout, details = light @ _LIGHT_POOLING, detail @ _DETAIL_POOLING  # the overall mean, then a coarser grid
    pyramid = np.concatenate([thumbnail.reshape(count, -1), half.reshape(count, -1), light[:, 0]], 1)
    inner = thumbnail[:, CONTRAST_ROWS].reshape(count, 1, 1, -1)
    contrast = (np.maximum.reduce(inner, 3) - np.minimum.reduce(inner, 3)) / 255

    appearance = layout[..., :1], details[..., :1], contrast, light, detail, colour
    vector = (
        layout[..., 1:] / 64,
        details[..., 1:],
        colour @ _COLOUR_POOLING,
        _compute_texture(pyramid),
        _compute_tones(thumbnail),
    )
    rows: Floats = np.concatenate(appearance + vector, 2)[:, 0] + _COLUMN_OFFSETS
    np.log(rows, out=rows, where=_IS_LOG)
    np.sqrt(rows, out=rows, where=_IS_SQRT)
    rows[:, SHARPNESS] -= rows[:, BRIGHTNESS]
    return rows


def compute_builtin_rows(frames: Frames) -> Floats:
    """Returns one row per frame. `frames` may differ in shape."""
    groups = [frames] if isinstance(frames, np.ndarray) else [list(group) for _, group in groupby(frames, np.shape)]
    chunks = []
    for group in groups if len(frames) else ():
        chunk_length = max(1, CHUNK_PIXELS // max(group[0].shape[0] * group[0].shape[1], THUMBNAIL_SIDE**2))
        for start in range(0, len(group), chunk_length):
            chunks.append(_compute_chunk_rows(np.ascontiguousarray(group[start : start + chunk_length])))
    return chunks[0] if len(chunks) == 1 else np.concatenate([np.empty((0, len(_COLUMN_OFFSETS)), np.float32), *chunks])


class BuiltinDescriptor:
    """Has no weights and no training, so its rows are comparable across streams and releases."""

    version = "builtin-1"
    side = 192
    backbone = None

    def describe_images(self, frames: Frames, ignore: Polygons = (), embeddings: object = None) -> FeatureBatch:
        return FeatureBatch(compute_builtin_rows(mask_frames(frames, ignore)), frames)
