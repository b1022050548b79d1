"""Expresses each kind of evidence as a distance to the memory bank, so that one calibration scores them all."""

from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

from typica_models.inspection.calibration import Float64Array, compute_image_log_distance, to_log_distance
from typica_models.inspection.memory_bank import MemoryBank

type EvidenceKind = Literal["surface", "layout", "color", "taught"]

EVIDENCE_KINDS: Final[tuple[EvidenceKind, ...]] = ("surface", "layout", "color", "taught")
# Subtracted from the z-scores of surface, layout and color. The most extreme color of a good part has a far heavier
# tail than its calibration assumes, so a color counts only at several times the usual distance.
Z_DISCOUNTS: Final = (0.0, 0.75, 7.0)
# A weaker color adds to the z-score of the surface at the same patch, since a stain or a knot raises both.
COLOR_SUPPORT_Z_RANGE: Final = (-1.0, 1.0)  # of the color, over which that addition grows from 0 to its maximum
MAX_COLOR_SUPPORT: Final = 0.5


def compute_patch_log_distances(bank: MemoryBank, distances: NDArray[np.float32]) -> Float64Array:
    """Return (kinds, P) on the bank's scale, for one image's `distances` from `bank.compute_evidence`."""
    return _rescale_rows(bank, to_log_distance(_add_color_support(bank, distances)))


def combine_log_distances(bank: MemoryBank, distances: NDArray[np.float32]) -> float:
    """Return the image's log distance on the bank's scale: that of its strongest kind of evidence."""
    log_distances = np.array([compute_image_log_distance(row) for row in _add_color_support(bank, distances)])
    return float(_rescale_rows(bank, log_distances).max())


def _add_color_support(bank: MemoryBank, distances: NDArray[np.float32]) -> NDArray[np.float32]:
    if bank.appearance is None or len(distances) == 1:
        return distances
    (surface, layout, color), (_, (median, std)) = distances, bank.appearance.calibrations
    support = np.interp((to_log_distance(color) - median) / std, COLOR_SUPPORT_Z_RANGE, (0, MAX_COLOR_SUPPORT))
    return np.array([surface * np.exp(2 * bank.calibration.std * support), layout, color], np.float32)


def _rescale_rows(bank: MemoryBank, log_distances: Float64Array) -> Float64Array:
    if bank.appearance is None or len(log_distances) == 1:
        return log_distances
    calibrations = (bank.calibration, *bank.appearance.calibrations)
    z_scores = [
        (row - median) / std - discount
        for row, (median, std), discount in zip(log_distances, calibrations, Z_DISCOUNTS, strict=True)
    ]
    return bank.calibration.median + bank.calibration.std * np.array(z_scores)
