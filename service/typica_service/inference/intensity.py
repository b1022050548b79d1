"""Expresses every descriptor row on the intensity scale of a stream's first levels.

An image that exceeds those levels is decoded with wider ones, so its frame is darker than the scene. Its row is scaled
back, so that the detector measures changes of the scene and not of the levels.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from typica_models.detection import FeatureBatch
from typica_models.detection.builtin import DETAIL_OFFSET, LIGHT_OFFSET
from typica_models.detection.layout import BRIGHTNESS, DETAIL, LIGHT
from typica_service.imaging.decoding import IntensityScale

MID_GREY = 127.5
LOG_INTENSITY_RANGE = math.log(256)


def rescale_rows(features: FeatureBatch, intensity_scales: Mapping[int, IntensityScale]) -> FeatureBatch:
    """Returns `features` with each scale applied to the brightness and detail columns of the row at its index."""
    if not intensity_scales:
        return features
    rows = features.rows.copy()
    for index, scale in intensity_scales.items():
        _rescale_row(rows[index], scale)
    return features._replace(rows=rows)


def _rescale_row(row: NDArray[np.float32], scale: IntensityScale) -> None:
    """Modifies `row` in place. Its columns hold `log(value + floor)`, and the floor of BRIGHTNESS is 1."""
    mean_intensity = scale.gain * math.expm1(row[BRIGHTNESS]) + scale.offset
    if scale.offset < 0 and mean_intensity < MID_GREY:
        # The image is below a narrow band's black level, and negative intensities have no logarithm. A constant shift
        # makes it darker than every image in the band, and preserves the differences between its cells.
        row[BRIGHTNESS] -= LOG_INTENSITY_RANGE
        row[LIGHT] -= LOG_INTENSITY_RANGE
        return
    row[BRIGHTNESS] = math.log1p(mean_intensity)
    row[LIGHT] = np.log(np.maximum(scale.gain * (np.exp(row[LIGHT]) - LIGHT_OFFSET) + scale.offset, 0) + LIGHT_OFFSET)
    row[DETAIL] = np.log(scale.gain * np.maximum(np.exp(row[DETAIL]) - DETAIL_OFFSET, 0) + DETAIL_OFFSET)
