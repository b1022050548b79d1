"""Black and white levels for images of 9 to 16 bits, whose sensors use only part of the uint16 range.

Levels belong to the stream, since normalising each image separately would hide every change of illumination.
When they widen, the earlier levels still apply to every image that fits them, so such images decode as before.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Levels = tuple[int, int]

FULL_RANGE: Levels = (0, 65535)
SENSOR_WHITE_LEVELS = (1023, 4095, 16383, 65535)
SAMPLES_PER_AXIS = 128  # values sampled along each axis of an image
OUTLIER_FRACTION = 0.005  # of the values, ignored at each end as hot or dead pixels
NARROW_BAND_FRACTION = 0.2  # of the sensor's range; a narrower band far from black, as in thermal images, is stretched
HEADROOM_FACTORS = (1.5, 2.5)  # range of (stretched levels' span / image's span); higher lowers contrast
MAX_CLIPPED_FRACTION = 0.33  # stretched levels widen above this; less may be a transient hot object
MAX_FITTING_CLIPPED_FRACTION = 1 / 8  # an image fits earlier levels up to this: half of what counts as an occlusion
MIN_SPATIAL_CORRELATION = 0.5  # between adjacent values; pure noise gives 0


class LevelSelection(NamedTuple):
    levels: Levels
    should_store: bool  # False if the levels are unchanged, or provisional because the images had no structure


class IntensityScale(NamedTuple):
    """Converts a frame's value to that under other levels, without clipping: `gain * value + offset`."""

    gain: float
    offset: float


def compute_intensity_scale(from_levels: Levels, to_levels: Levels) -> IntensityScale:
    to_span = to_levels[1] - to_levels[0]
    return IntensityScale((from_levels[1] - from_levels[0]) / to_span, 255 * (from_levels[0] - to_levels[0]) / to_span)


def select_image_levels(image: NDArray[Any] | None, level_history: Sequence[Levels]) -> Levels | None:
    """Returns the first entry of `level_history` that `image` fits, or else the last. None is an 8-bit image."""
    if image is None:
        return None
    values = _sample_pixels(image)
    for levels in level_history[:-1]:
        if _compute_clipped_fraction(values, levels) <= MAX_FITTING_CLIPPED_FRACTION:
            return levels
    return level_history[-1]


def select_levels(images: Iterable[NDArray[Any] | None], current_levels: Levels | None) -> LevelSelection:
    """Selects levels for a sample of `images`, in which None is an 8-bit image. `current_levels` can only widen."""
    samples = [None if image is None else _sample_pixels(image) for image in images]
    high_depth_samples = [values for values in samples if values is not None]
    if current_levels is None and len(high_depth_samples) < len(samples):
        return LevelSelection(FULL_RANGE, True)
    structured_samples = [values for values in high_depth_samples if _has_spatial_structure(values)]
    if not structured_samples:
        highest_value = max(_compute_robust_range(values)[1] for values in high_depth_samples)
        return LevelSelection(current_levels or (0, _infer_white_level(highest_value)), False)
    lows, highs = zip(*map(_compute_robust_range, structured_samples), strict=True)
    if current_levels is None:
        is_upscaled_uint8 = all((values % 257 == 0).all() for values in structured_samples)
        return LevelSelection(FULL_RANGE if is_upscaled_uint8 else _compute_levels(min(lows), max(highs)), True)
    black, white = current_levels
    clipped_fractions = [_compute_clipped_fraction(values, current_levels) for values in structured_samples]
    # A sensor cannot exceed its white level, so with black at 0 a few clipped values imply a higher bit depth.
    if max(clipped_fractions) > OUTLIER_FRACTION if black == 0 else min(clipped_fractions) > MAX_CLIPPED_FRACTION:
        return LevelSelection(_compute_levels(min(black, *lows), max(white, *highs)), True)
    return LevelSelection(current_levels, False)


def _sample_pixels(image: NDArray[Any]) -> NDArray[np.float64]:
    row_step, column_step = (max(1, length // SAMPLES_PER_AXIS) for length in image.shape[:2])
    return np.atleast_3d(image[::row_step, ::column_step]).astype(np.float64)


def _compute_clipped_fraction(values: NDArray[np.float64], levels: Levels) -> float:
    return float(((values < levels[0]) | (values > levels[1])).mean())


def _compute_robust_range(values: NDArray[np.float64]) -> tuple[int, int]:
    low, high = np.quantile(values, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], method="nearest")
    return max(0, int(low)), max(0, int(high))


def _has_spatial_structure(values: NDArray[np.float64]) -> bool:
    """Returns False for noise around a constant value, as from a closed shutter, a lens cap or darkness."""
    grey = values.clip(*_compute_robust_range(values)).mean(2)
    grey -= grey.mean()
    autocovariance = min((grey[1:] * grey[:-1]).sum(), (grey[:, 1:] * grey[:, :-1]).sum())
    return bool(np.ptp(grey) > 0 and autocovariance > MIN_SPATIAL_CORRELATION * (grey * grey).sum())


def _infer_white_level(high: int) -> int:
    return next((white for white in SENSOR_WHITE_LEVELS if high <= white), FULL_RANGE[1])


def _compute_levels(low: int, high: int) -> Levels:
    """Returns levels that contain `low..high`: the sensor's whole range, or a narrow band with headroom."""
    white, span = _infer_white_level(high), high - low
    if low <= span or span >= NARROW_BAND_FRACTION * white:
        return 0, white
    stretched_span = np.clip(SENSOR_WHITE_LEVELS[0], HEADROOM_FACTORS[0] * span, HEADROOM_FACTORS[1] * span)
    headroom = round((stretched_span - span) / 2)
    return max(0, low - headroom), min(high + headroom, FULL_RANGE[1])
