"""Converts patch distances to anomaly scores, calibrated on held-out normal images."""

import math
from typing import Final, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Float64Array = NDArray[np.float64]

TOP_PATCH_COUNT: Final = 4  # largest distances averaged per image: fewer is noisier, and more misses small defects
OUTLIER_Z_SCORE: Final = 3.5  # robust z-score from which an image counts as defective, and is left out of the fit
MAX_OUTLIER_FRACTION: Final = 0.15  # of the images: outliers beyond it are the product's normal variation
MIN_STD: Final = 0.02  # of a log distance: about the effect of rounding and compression
PRIOR_STD: Final = 0.06  # of a log distance, toward which the estimate from few images is shrunk
PRIOR_IMAGE_COUNT: Final = 6  # the weight of `PRIOR_STD`
MAD_TO_STD: Final = 1.4826  # for a normal distribution
LOGISTIC_STD: Final = math.pi / math.sqrt(3)  # of the standard logistic distribution


def to_log_distance(squared_distances: ArrayLike) -> Float64Array:
    return np.log(np.maximum(np.asarray(squared_distances, np.float64), 1e-6)) / 2


def compute_image_log_distance(squared_distances: NDArray[np.float32]) -> float:
    """Reduce one image's `squared_distances` (P,) to the log root mean of the `TOP_PATCH_COUNT` largest."""
    top_mean = np.sort(squared_distances)[-TOP_PATCH_COUNT:].mean() if len(squared_distances) else 0
    return float(to_log_distance(top_mean))


def compute_robust_z_scores(values: Float64Array) -> Float64Array:
    """Standardize `values` by their median and median absolute deviation."""
    centered = values - np.median(values)
    return np.asarray(centered / max(MAD_TO_STD * float(np.median(np.abs(centered))), MIN_STD))


def align_augmented_distances(log_distances: Float64Array, is_augmented: NDArray[np.bool_]) -> Float64Array:
    """Raise the other images' `log_distances` to the median of the augmented ones, if that is higher.

    The gap between the two groups would otherwise count as spread, and put the threshold far above both.
    """
    if is_augmented.all() or not is_augmented.any():
        return log_distances
    gap = np.median(log_distances[is_augmented]) - np.median(log_distances[~is_augmented])
    return np.asarray(log_distances + max(0.0, float(gap)) * ~is_augmented, np.float64)


class ScoreCalibration(NamedTuple):
    """A logistic distribution of normal images' log distances, which as maxima have a heavier tail than a Gaussian."""

    median: float
    std: float

    @classmethod
    def fit(cls, log_distances: Float64Array, prior_std: float = PRIOR_STD) -> Self:
        outlier_count = int((compute_robust_z_scores(log_distances) >= OUTLIER_Z_SCORE).sum())
        outlier_count = min(outlier_count, int(MAX_OUTLIER_FRACTION * len(log_distances)))
        inliers = np.sort(log_distances)[: len(log_distances) - outlier_count]
        median = float(np.median(inliers))
        upper_std = math.sqrt(np.square(inliers[inliers >= median] - median).mean())  # the threshold is on this side
        sample_std = max(upper_std, float(inliers.std(ddof=1)), MIN_STD)
        sample_weight = len(inliers) / (len(inliers) + PRIOR_IMAGE_COUNT)
        return cls(median, sample_std**sample_weight * prior_std ** (1 - sample_weight))

    def compute_surprisal(self, log_distances: ArrayLike) -> Float64Array:
        """Return -log of the probability that a normal image exceeds each of `log_distances`."""
        return np.asarray(np.logaddexp(0, LOGISTIC_STD * (np.asarray(log_distances) - self.median) / self.std))

    def compute_scores(self, log_distances: ArrayLike, false_alarm_rate: float) -> Float64Array:
        """Return anomaly scores, scaled so that a normal image exceeds 1 with probability `false_alarm_rate`."""
        return self.compute_surprisal(log_distances) / -math.log(false_alarm_rate)
