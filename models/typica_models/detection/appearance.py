"""The brightness and sharpness of images, relative to an environment's reference row."""

from functools import lru_cache
from math import log
from typing import Final

import cv2
import numpy as np

from typica_models.detection.builtin import DETAIL_OFFSET, LIGHT_OFFSET, MEAN_DETAIL_OFFSET, MEAN_LIGHT_OFFSET
from typica_models.detection.cell_range import CellMask, compute_cell_mask
from typica_models.detection.layout import BRIGHTNESS, DETAIL, GRID_SIZE, LIGHT, SHARPNESS, Floats
from typica_models.images import Polygons, compute_visibility_mask

_FILL_TOLERANCE: Final = 0.02  # in log units; covers the rounding of the fill colour and of stored rows
_MAX_FILLED_DETAIL: Final = log(DETAIL_OFFSET) + _FILL_TOLERANCE
_CELL_SIDE: Final = 8  # pixels of the visibility mask
_NEIGHBORHOOD: Final = np.ones((3, 3), np.uint8)


def compute_appearance_ratios(reference: Floats, rows: Floats, ignore: Polygons) -> Floats:
    """Returns (N, 2): the brightness and the sharpness of each of `rows`, divided by those of `reference`.

    The descriptor fills the `ignore` regions with a flat colour, and `reference` may date from other regions or none.
    So both sides are measured in the cells that are filled in neither.
    """
    columns = slice(BRIGHTNESS, SHARPNESS + 1)
    if not ignore and reference[DETAIL].min() > _MAX_FILLED_DETAIL:
        return np.exp(rows[:, columns] - reference[columns])
    visible_cells = _find_visible_cells(ignore)
    cells = visible_cells & ~_find_filled_cells(reference)
    cells = cells if cells.any() else visible_cells
    # A population's median cells do not average to its median image, so the cells give only a correction.
    correction = _measure_cells(reference[None], cells) - _measure_cells(reference[None], np.ones_like(cells))
    return np.asarray(np.exp(_measure_cells(rows, cells) - reference[columns] - correction))


def _measure_cells(rows: Floats, cells: CellMask) -> Floats:
    """Returns the BRIGHTNESS and SHARPNESS columns that `rows` would have if the images consisted of `cells`."""
    light = _convert_to_mean_scale(np.exp(rows[:, LIGHT][:, cells]).mean(1), LIGHT_OFFSET, MEAN_LIGHT_OFFSET)
    detail = _convert_to_mean_scale(np.exp(rows[:, DETAIL][:, cells]).mean(1), DETAIL_OFFSET, MEAN_DETAIL_OFFSET)
    return np.stack([light, detail - light], 1)


def _convert_to_mean_scale(cell_values: Floats, cell_offset: float, mean_offset: float) -> Floats:
    """Returns the log of `cell_values`, with `mean_offset` instead of the `cell_offset` that they include."""
    return np.asarray(np.log(np.maximum(cell_values - cell_offset, 0) + mean_offset), np.float32)


@lru_cache(maxsize=256)
def _find_visible_cells(ignore: Polygons) -> CellMask:
    """Returns the cells that no region covers or borders, if there are any: the edge of a fill adds detail."""
    pixel_mask = compute_visibility_mask(ignore, (_CELL_SIDE * GRID_SIZE,) * 2)
    interior = cv2.erode(pixel_mask.astype(np.uint8), _NEIGHBORHOOD)
    cells = np.asarray(interior.reshape(GRID_SIZE, _CELL_SIDE, GRID_SIZE, _CELL_SIDE).all((1, 3))).ravel()
    return cells if cells.any() else compute_cell_mask(ignore)


def _find_filled_cells(row: Floats) -> CellMask:
    """Returns the cells that have no detail and the image's mean luma, and their partly filled neighbours."""
    light = _convert_to_mean_scale(np.exp(row[LIGHT]), LIGHT_OFFSET, MEAN_LIGHT_OFFSET)
    is_filled = (row[DETAIL] <= _MAX_FILLED_DETAIL) & (np.abs(light - row[BRIGHTNESS]) <= _FILL_TOLERANCE)
    return np.asarray(cv2.dilate(is_filled.reshape(GRID_SIZE, -1).astype(np.uint8), _NEIGHBORHOOD), np.bool_).ravel()
