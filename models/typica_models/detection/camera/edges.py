"""Comparison of two structure tensor fields, as a whole and tile by tile."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.structure_tensor import COLUMN_COUNT, LOCAL_KERNEL, ROW_COUNT, TILE_SHAPE
from typica_models.detection.layout import GRID_SIZE, Floats
from typica_models.images import Polygons, compute_visibility_mask
from typica_models.verdict import Box, Movement

type TileMask = NDArray[np.bool_]


@lru_cache(maxsize=256)
def _compute_field_mask(ignore: Polygons) -> Floats:
    """Returns (ROW_COUNT, COLUMN_COUNT, 1): 0 in and beside `ignore`, whose outline would be a fixed edge."""
    mask = compute_visibility_mask(ignore, (ROW_COUNT, COLUMN_COUNT)).astype(np.uint8)
    return np.asarray(cv2.erode(mask, np.ones(LOCAL_KERNEL)), np.float32)[..., None]


class EdgeMap(NamedTuple):
    """A field in two bands: high-pass, for exact positions, and unfiltered, for orientation, which water preserves."""

    bands: Floats  # (2, ROW_COUNT, COLUMN_COUNT, 2)
    tile_norms: Floats  # (2, *TILE_SHAPE)

    @classmethod
    def from_orientation(cls, orientation: NDArray[Any], ignore: Polygons = ()) -> Self:
        bands = np.empty((2, *orientation.shape), np.float32)
        bands[1] = orientation * _compute_field_mask(ignore) if ignore else orientation
        bands[0] = bands[1] - cv2.blur(bands[1], LOCAL_KERNEL)
        return cls(bands, np.sqrt(_sum_tiles(bands * bands)))

    @classmethod
    def compute_mean(cls, maps: Sequence[Self]) -> Self:
        return maps[0] if len(maps) == 1 else cls.from_orientation(np.mean([edges.bands[1] for edges in maps], 0))

    def compute_correlation(self, other: Self) -> float:
        """Returns the correlation of the high-pass bands."""
        norm_product = np.linalg.norm(self.tile_norms[0]) * np.linalg.norm(other.tile_norms[0])
        return float(np.vdot(self.bands[0], other.bands[0]) / (norm_product + 1e-9))

    def find_lost_tiles(self, other: Self) -> TileMask:
        """Returns (2, *TILE_SHAPE): the tiles of each band whose edges are absent from `other`."""
        max_products = CAMERA.lost_tile_correlation * self.tile_norms * other.tile_norms
        return (_sum_tiles(self.bands * other.bands) <= max_products) & (self.tile_norms > 0)

    def find_smooth_tiles(self, other: Self) -> TileMask:
        """Returns TILE_SHAPE: the tiles that agree with `other` in orientation more than position, as shading does."""
        high_pass, unfiltered = _sum_tiles(self.bands * other.bands)
        return np.asarray(high_pass < CAMERA.smooth_tile_ratio * unfiltered)

    def undo_shift(self, movement: Movement | None) -> Self:
        if movement is None:
            return self
        offsets = -round(movement.y * ROW_COUNT), -round(movement.x * COLUMN_COUNT)
        return self.from_orientation(np.roll(self.bands[1], offsets, (0, 1)))


def _sum_tiles(products: Floats) -> Floats:
    strips = products.reshape(2, TILE_SHAPE[0], ROW_COUNT // TILE_SHAPE[0], -1).sum(2)
    return np.asarray(strips.reshape(2, *TILE_SHAPE, -1).sum(3))


def select_largest_component(tiles: TileMask, weights: Floats) -> TileMask:
    """Returns the connected `tiles` of most weight. An occlusion is connected, while shadows are scattered."""
    _, labels = cv2.connectedComponents(tiles.astype(np.uint8), connectivity=4)
    largest_label = np.bincount(labels.ravel().astype(np.intp), (weights * tiles).ravel()).argmax()
    return np.asarray(tiles & (labels == largest_label))


def convert_tiles_to_cells(tiles: TileMask) -> NDArray[np.bool_]:
    """Returns (CELL_COUNT,): the cells of the descriptor's grid that lie mostly in `tiles`."""
    fractions = cv2.resize(tiles.astype(np.float32), (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(fractions.ravel() > 0.5)


def compute_bounding_box(tiles: TileMask) -> Box:
    left, top, width, height = cv2.boundingRect(tiles.astype(np.uint8))
    row_count, column_count = TILE_SHAPE
    return left / column_count, top / row_count, (left + width) / column_count, (top + height) / row_count
