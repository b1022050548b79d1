"""The normal range of light, detail and colour in each grid cell, and how far an image lies outside it.

A magnitude is the size of a change in multiples of its threshold in `AppearanceConfig`.
"""

from functools import lru_cache
from typing import Final, Self

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from typica_models.detection.config import APPEARANCE
from typica_models.detection.layout import (
    APPEARANCE_COLUMNS,
    CELL_COUNT,
    COLOUR,
    DETAIL,
    FEATURES,
    GRID_SIZE,
    LIGHT,
    Floats,
    compute_median,
)
from typica_models.images import Polygons, compute_visibility_mask

type CellMask = NDArray[np.bool_]
"""(CELL_COUNT,): True for the cells that are not ignored."""

_GLOBAL: Final = slice(0, LIGHT.start)  # the deviations of the whole image: light, detail, and colour or content
TINT_DEVIATION: Final = 2  # the index of the last of those
_COLOUR_INDEX_OF_CELL: Final = np.arange(CELL_COUNT // 4).reshape(GRID_SIZE // 2, -1).repeat(2, 0).repeat(2, 1).ravel()


@lru_cache(maxsize=256)
def compute_cell_mask(ignore: Polygons) -> CellMask:
    pixel_mask = compute_visibility_mask(ignore, (8 * GRID_SIZE, 8 * GRID_SIZE))
    fractions = pixel_mask.reshape(GRID_SIZE, 8, GRID_SIZE, 8).mean((1, 3)).ravel()
    return np.asarray(fractions >= APPEARANCE.min_visible_fraction * fractions.max())


def discount_light_change(detail_change: Floats, light_change: Floats) -> Floats:
    """Returns the part of `detail_change` outside 0..`light_change`: detail scales with light, down to the noise."""
    explained = np.minimum(np.maximum(detail_change, np.minimum(light_change, 0)), np.maximum(light_change, 0))
    return np.asarray(detail_change - explained)


def compare_colour_presence(before: Floats, after: Floats) -> int:
    """Returns 1 if the row `before` is grey and `after` has colour, -1 for the reverse, and otherwise 0."""
    old_spread, new_spread = np.concatenate([before[COLOUR], after[COLOUR]]).reshape(2, 2, -1).std(2).max(1).tolist()
    grey, ratio = APPEARANCE.grey_spread, APPEARANCE.colour_spread_ratio
    return int(old_spread < grey < new_spread / ratio) - int(new_spread < grey < old_spread / ratio)


def is_featureless(row: Floats, cell_mask: CellMask) -> bool:
    """Whether the most detailed cells, apart from a drawn clock's, have little more detail than the least."""
    quantile = APPEARANCE.featureless_quantile
    low, high = np.quantile(row[DETAIL][cell_mask], [quantile, 1 - quantile])
    return bool(high - low < APPEARANCE.detail_threshold)


def _expand_colours(rows: Floats) -> Floats:
    """Returns each cell's two log colour ratios, (N, 2, CELL_COUNT)."""
    return rows[:, COLOUR].reshape(len(rows), 2, -1).take(_COLOUR_INDEX_OF_CELL, 2)


def _compute_cell_median(cell_values: Floats, cell_mask: CellMask) -> Floats:
    visible_values = cell_values.compress(cell_mask, -1)
    visible_values.sort()
    return visible_values[..., visible_values.shape[-1] // 2]


def _compute_content_distance(reference: Floats, rows: Floats) -> Floats | float:
    """Returns 0 if `reference` has no unit vector: with the built-in descriptor, or if migrated from format 1."""
    if not len(features := reference[FEATURES]):
        return 0.0
    distances = np.linalg.norm(rows[:, FEATURES][:, : len(features)] - features, axis=1)
    return np.asarray(distances / APPEARANCE.content_threshold)


def compute_condition_distances(reference: Floats, rows: Floats, cell_mask: CellMask) -> Floats:
    """Returns the magnitude by which most of each image differs from `reference` in light, colour or content."""
    delta = np.abs(rows[:, APPEARANCE_COLUMNS] - reference[APPEARANCE_COLUMNS])
    light = delta[:, LIGHT] / APPEARANCE.light_threshold
    cell_distances = np.maximum(light, _expand_colours(delta).max(1) / APPEARANCE.colour_threshold)
    median_distances = _compute_cell_median(cell_distances, cell_mask)
    return np.asarray(np.maximum(median_distances, _compute_content_distance(reference, rows)))


class CellRangeModel(Struct, frozen=True):
    reference: Floats = field(name="home")  # the median row
    low: Floats  # of each deviation
    high: Floats

    @classmethod
    def fit(cls, rows: Floats, cell_mask: CellMask, quantile: float = 0.0) -> Self:
        """`quantile` is the fraction of `rows`, at each end, that is left outside the range."""
        reference = compute_median(rows)
        deviations = cls(reference, reference, reference).compute_deviations(rows, cell_mask)
        low, high = np.quantile(deviations, [quantile, 1 - quantile], 0).astype(np.float32)
        return cls(reference, low, high)

    def compute_deviations(self, rows: Floats, cell_mask: CellMask) -> Floats:
        """Returns (N, DETAIL.stop) signed magnitudes: those of the whole image, then each cell's residual."""
        delta = rows[:, APPEARANCE_COLUMNS] - self.reference[APPEARANCE_COLUMNS]
        light, detail = delta[:, LIGHT], delta[:, DETAIL]
        gain, tint = _compute_cell_median(light, cell_mask), _compute_cell_median(_expand_colours(delta), cell_mask)
        light -= gain[:, None]
        light /= APPEARANCE.light_threshold
        detail[:] = discount_light_change(detail, gain[:, None]) / APPEARANCE.detail_threshold
        delta[:, 0], delta[:, 1] = gain / APPEARANCE.light_threshold, _compute_cell_median(detail, cell_mask)
        colour = np.abs(tint).max(1) / APPEARANCE.colour_threshold
        delta[:, TINT_DEVIATION] = np.maximum(colour, _compute_content_distance(self.reference, rows))
        return delta[:, : DETAIL.stop]

    def compute_excess(self, rows: Floats, cell_mask: CellMask) -> tuple[Floats, Floats]:
        """Returns the excess of each image (N,) and its cells (N, CELL_COUNT): 1 is a threshold beyond the range."""
        deviations = self.compute_deviations(rows, cell_mask)
        ratio = np.maximum(deviations / (1 + np.maximum(self.high, 0)), deviations / (np.minimum(self.low, 0) - 1))
        return ratio[:, _GLOBAL].max(1), np.maximum(ratio[:, LIGHT], ratio[:, DETAIL]) * cell_mask

    def compute_anomaly_scores(self, rows: Floats, cell_mask: CellMask) -> Floats:
        """Returns the excess of each whole image, or that which `outlier_cell_fraction` of its cells reach."""
        global_excess, cell_excess = self.compute_excess(rows, cell_mask)
        rank = int(APPEARANCE.outlier_cell_fraction * np.count_nonzero(cell_mask))
        return np.asarray(np.maximum(global_excess, np.sort(cell_excess)[:, -1 - rank]))

    def has_unchanged_region(self, row: Floats, cell_mask: CellMask, cell_fraction: float) -> bool:
        """Whether `cell_fraction` of the cells match the reference, up to one gain that auto-exposure could apply."""
        delta = row[APPEARANCE_COLUMNS] - self.reference[APPEARANCE_COLUMNS]
        has_same_colour = np.abs(_expand_colours(delta[None])[0]).max(0) < APPEARANCE.colour_threshold
        gains = np.sort(delta[LIGHT][cell_mask & has_same_colour]) / APPEARANCE.light_threshold
        upper_gains = gains[int(cell_fraction * cell_mask.sum()) :]
        is_uniform = upper_gains - gains[: len(upper_gains)] < APPEARANCE.unoccluded_gain_spread
        return bool(np.any(is_uniform & (np.abs(upper_gains) < APPEARANCE.max_exposure_gain)))

    def compute_affinity(self, rows: Floats, cell_mask: CellMask) -> Floats:
        """Returns log odds per row: above 0 if its cells are, on average, within a threshold of the reference."""
        deviations = np.minimum(np.abs(self.compute_deviations(rows, cell_mask)), APPEARANCE.affinity_max_deviation)
        cell_distance = np.maximum(deviations[:, LIGHT], deviations[:, DETAIL])[:, cell_mask].mean(1)
        condition_distance = compute_condition_distances(self.reference, rows, cell_mask)
        similarity = 1 - cell_distance - condition_distance / APPEARANCE.affinity_condition_divisor
        return np.asarray(APPEARANCE.affinity_scale * similarity)

    def compute_heat_map(self, row: Floats, cell_mask: CellMask) -> Floats:
        """Returns (GRID_SIZE, GRID_SIZE): 0 within a cell's range, and 1 from about two thresholds beyond it."""
        global_excess, cell_excess = self.compute_excess(row[None], cell_mask)
        heat = np.clip(np.maximum(cell_excess, global_excess) * cell_mask - APPEARANCE.heat_floor, 0, 1)
        return np.asarray(heat.reshape(GRID_SIZE, GRID_SIZE))

    def widen_range(self, rows: Floats, cell_mask: CellMask, decay: float = 0.0) -> Self:
        """Returns a copy that includes `rows`. The cells' ranges first shrink by `decay`; the global ones only grow."""
        deviations, retention = self.compute_deviations(rows, cell_mask), np.full_like(self.low, 1 - decay)
        retention[_GLOBAL] = 1
        low = np.minimum(self.low * retention, deviations.min(0))
        high = np.maximum(self.high * retention, deviations.max(0))
        return type(self)(self.reference, low, high)
