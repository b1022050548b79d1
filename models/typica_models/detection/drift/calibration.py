"""The null distributions of the test statistics, measured on held-out images."""

from math import log, sqrt
from typing import Final, NamedTuple, Self

import numpy as np

from typica_models.detection.drift.config import DRIFT
from typica_models.detection.layout import Doubles, Floats, split_blocks
from typica_models.tails import compute_chi_square_surprise, convert_surprise_to_z

_KNOT_COUNT: Final = 48  # of the radius table, in each of the body and the tail


def estimate_degrees_of_freedom(centred: Floats) -> float:
    """Returns tr(Σ)² / tr(Σ²) from products of distinct rows, which is unbiased even with fewer rows than columns."""
    row_count = len(centred)
    squared_norms = np.vecdot(centred, centred).astype(np.float64)
    cross_sum = np.square(centred.T @ centred, dtype=np.float64).sum() - np.square(squared_norms).sum()
    cross_mean = cross_sum / (row_count * (row_count - 1))
    return float(np.clip(squared_norms.mean() ** 2 / max(cross_mean, 1e-12), 1, centred.shape[1]))


class NullDistribution(NamedTuple):
    """Of statistics whose mean over n images has the variance `variance` × (1 / n + `autocorrelation`).

    The order of the fields is stored.
    """

    variance: float
    degrees_of_freedom: float
    autocorrelation: float  # between images that arrive together, which no window averages out

    @classmethod
    def fit(cls, values: Floats, min_variance: float, min_autocorrelation: float = 0.0) -> Self:
        """`values` is (N, K), in order of arrival."""
        centred = values - values.mean(0)
        degrees_of_freedom = estimate_degrees_of_freedom(centred)
        block_length = min(DRIFT.autocorrelation_images, len(centred) // DRIFT.min_autocorrelation_blocks)
        blocks = split_blocks(centred, block_length)
        inflation = float(np.square(blocks.sum(1)).sum() / max(float(np.square(blocks).sum()), 1e-9))
        margin = DRIFT.chance_inflation_errors * sqrt(2 / (degrees_of_freedom * len(blocks)))
        chance_inflation = margin * max(0, DRIFT.certain_inflation - inflation) / (DRIFT.certain_inflation - 1)
        measured = max(0, inflation - 1 - chance_inflation) / (block_length - 1)
        autocorrelation = measured + DRIFT.prior_autocorrelation / len(values)
        variance = float(np.square(centred).sum()) / len(values)
        return cls(max(variance, min_variance), degrees_of_freedom, max(autocorrelation, min_autocorrelation))

    def compute_surprise(self, squared_shift: float, image_count: int) -> float:
        ratio = squared_shift / self.variance / (1 / image_count + self.autocorrelation)
        return compute_chi_square_surprise(ratio, DRIFT.freedom_factor * self.degrees_of_freedom)


def build_radius_table(squared_radii: Floats) -> tuple[Doubles, Doubles]:
    """Returns squared radii and their z-scores, to interpolate. Beyond the data, log radii have an exponential tail."""
    count = len(squared_radii)
    tail_count = max(DRIFT.min_tail_images, round(DRIFT.tail_fraction * count))
    log_radii = np.log(np.sort(squared_radii), dtype=np.float64)
    ranks = np.unique(np.linspace(0, count - tail_count - 1, _KNOT_COUNT).round().astype(int))
    tail_start = log_radii[ranks[-1]]
    slope = float(np.clip(log_radii[-tail_count:].mean() - tail_start, *DRIFT.tail_slope_range))
    # The slope is itself an estimate from `tail_count` values; averaging over its error gives a Lomax tail.
    nats = np.geomspace(0.25, 30 / slope, _KNOT_COUNT)
    extrapolated_nats, heavy_nats = np.maximum(nats - log(tail_count), 0), DRIFT.heavy_tail_nats
    damped_nats = nats - extrapolated_nats + heavy_nats * (np.sqrt(1 + 2 * extrapolated_nats / heavy_nats) - 1)
    log_tail = np.log((tail_count + 1) / (count + 1)) - tail_count * np.log1p(damped_nats / tail_count)
    body_z_scores = convert_surprise_to_z(-np.log1p(-(ranks + 1) / (count + 1)))
    knots = np.concatenate([[log_radii[0] - 4 * slope], log_radii[ranks], tail_start + slope * nats])
    z_scores = np.concatenate([[body_z_scores[0] - 1], body_z_scores, convert_surprise_to_z(-log_tail)])
    return np.exp(knots + 1e-5 * np.arange(len(knots))), z_scores  # the offsets make equal knots increase
