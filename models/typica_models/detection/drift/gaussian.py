"""A Gaussian with a shrunken covariance, and four tests on its whitened vectors, calibrated on held-out images.

Every test returns a surprise, -log p in nats, which is exponentially distributed under the null hypothesis.
"""

from math import exp, log, log1p, sqrt
from operator import add
from typing import Final, NamedTuple, Self

import numpy as np
from msgspec import Struct, field

from typica_models.detection.config import TRACKER
from typica_models.detection.drift.calibration import NullDistribution, build_radius_table
from typica_models.detection.drift.config import DRIFT
from typica_models.detection.layout import Doubles, Floats
from typica_models.tails import compute_rank_surprise, convert_z_to_surprise

_LOG_ALARM_FRACTIONS: Final = tuple(map(log, DRIFT.alarm_fractions))


def _shrink_covariance(scatter: Doubles, count: int) -> tuple[Doubles, Doubles]:
    """Returns each dimension's scale, and the covariance of the scaled vectors with its ridge."""
    scale = np.sqrt(np.diag(scatter) / count + DRIFT.min_deviation**2)
    covariance = scatter / count / np.outer(scale, scale)
    ridge = DRIFT.min_ridge + DRIFT.ridge_weight * len(scale) / count
    return scale, covariance + np.diag(ridge + (DRIFT.min_deviation / scale) ** 2)


def _compute_whitener(scale: Doubles, covariance: Doubles) -> Floats:
    return _to_float32(np.linalg.inv(np.linalg.cholesky(covariance)).T / scale[:, None])


def _to_float32(array: Doubles) -> Floats:
    return np.ascontiguousarray(array, np.float32)


def _whiten_held_out(centred: Doubles, scatter: Doubles) -> Floats:
    """Whitens each fold with a fit to the others. Folds are contiguous, because consecutive images may correlate."""
    whitened_folds = []
    for fold in np.array_split(centred, DRIFT.fold_count):
        count = len(centred) - len(fold)
        mean = -fold.sum(0) / count
        training_scatter = scatter - fold.T @ fold - count * np.outer(mean, mean)
        whitener = _compute_whitener(*_shrink_covariance(training_scatter, count))
        whitened_folds.append((fold - mean).astype(np.float32) @ whitener)
    return np.concatenate(whitened_folds)


def _clip_statistics(axis_coordinates: Floats, z_scores: Doubles) -> Floats:
    """Concatenates and clips them, so that one outlier cannot dominate a window's mean. Unit vectors need no clip."""
    statistics, limit = (
        np.concatenate([axis_coordinates, z_scores[..., None]], -1, dtype=np.float32),
        DRIFT.clip_deviations,
    )
    return np.minimum(np.maximum(statistics, -limit, out=statistics), limit, out=statistics)


class WhitenedWindows(NamedTuple):
    """W windows of n images each."""

    centred: Floats  # (W, n, D)
    whitened: Floats  # (W, n, D)
    squared_radii: Floats  # (W, n): squared Mahalanobis distances
    z_scores: Doubles  # (W, n): the radii as standard normal variables

    def sum_unit_vectors(self) -> Floats:
        """Returns (W, D)."""
        return np.asarray((self.squared_radii[:, None] + 1e-6) ** -0.5 @ self.whitened, np.float32)[:, 0]


class Gaussian(Struct, frozen=True):
    mean: Floats  # (D,)
    whitener: Floats  # (D, D)
    axes: Floats  # (D, axis_count), scaled to unit variance
    factors: Floats  # (D, density_rank): squared distance = |x / residual_scale|² - |x @ factors|²
    residual_scale: Floats = field(name="spread")  # (D,)
    log_volume: float
    squared_radii: Doubles = field(name="radii")
    z_scores: Doubles = field(name="scores")  # of each of `squared_radii`
    # (D + axis_count + 1,): the held-out means of the unit vectors, the axis coordinates and the z-score
    null_mean: Floats = field(name="centre")
    # The mean z-score of the fitted images, which lie nearer than new ones and may be sent again
    in_sample_z_score: float = field(name="inside")
    # Of the same three groups of statistics as `null_mean`
    nulls: tuple[NullDistribution, NullDistribution, NullDistribution] = field(name="groups")

    @classmethod
    def fit(cls, vectors: Floats) -> Self:
        """`vectors` are in order of arrival."""
        axis_count, rank = DRIFT.axis_count, DRIFT.density_rank
        mean = vectors.mean(0, dtype=np.float64)
        centred = vectors - mean
        scatter = centred.T @ centred
        scale, covariance = _shrink_covariance(scatter, len(vectors))
        eigenvalues, eigenvectors = (ascending[..., ::-1] for ascending in np.linalg.eigh(covariance))
        axes = eigenvectors[:, :axis_count] / np.sqrt(eigenvalues[:axis_count]) / scale[:, None]

        residual_variance = eigenvalues[rank:].mean()
        factor_weights = np.sqrt(np.maximum(0, 1 / residual_variance - 1 / eigenvalues[:rank]))
        factors = eigenvectors[:, :rank] * factor_weights / scale[:, None]
        residual_scale = scale * np.sqrt(residual_variance)
        log_volume = np.log(residual_scale).sum() + np.log(eigenvalues[:rank] / residual_variance).sum() / 2

        held_out = _whiten_held_out(centred, scatter)
        held_out_radii = np.vecdot(held_out, held_out) + 1e-6
        squared_radii, z_scores = build_radius_table(held_out_radii)
        held_out_z_scores = np.interp(held_out_radii, squared_radii, z_scores)
        clipped = _clip_statistics((centred @ axes).astype(np.float32), held_out_z_scores)
        statistics = held_out / np.sqrt(held_out_radii)[:, None], clipped[:, :axis_count], clipped[:, axis_count:]
        direction_null = NullDistribution.fit(statistics[0], DRIFT.min_direction_variance)
        autocorrelation = direction_null.autocorrelation
        axis_null = NullDistribution.fit(statistics[1], axis_count * DRIFT.min_axis_variance, autocorrelation)
        radius_null = NullDistribution.fit(statistics[2], DRIFT.min_radius_variance, autocorrelation)

        whitener = _compute_whitener(scale, covariance)
        in_sample = centred.astype(np.float32) @ whitener
        in_sample_z_scores = np.interp(np.vecdot(in_sample, in_sample), squared_radii, z_scores)
        return cls(
            mean=_to_float32(mean),
            whitener=whitener,
            axes=_to_float32(axes),
            factors=_to_float32(factors),
            residual_scale=_to_float32(residual_scale),
            log_volume=float(log_volume),
            squared_radii=squared_radii,
            z_scores=z_scores,
            null_mean=np.concatenate([group.mean(0) for group in statistics]),
            in_sample_z_score=min(0.0, float(in_sample_z_scores.clip(-DRIFT.clip_deviations).mean())),
            nulls=(direction_null, axis_null, radius_null),
        )

    @property
    def direction_null(self) -> NullDistribution:
        return self.nulls[0]

    def whiten_windows(self, windows: Floats) -> WhitenedWindows:
        """`windows` is (W, n, D)."""
        centred = windows - self.mean
        whitened = centred @ self.whitener
        squared_radii = np.vecdot(whitened, whitened)
        z_scores = np.asarray(np.interp(squared_radii, self.squared_radii, self.z_scores))
        return WhitenedWindows(centred, whitened, squared_radii, z_scores)

    def _compute_mean_shifts(self, windows: WhitenedWindows) -> tuple[list[list[float]], Floats]:
        """Returns the squared mean shift of each group of statistics (W, 3), and the headings (W, D)."""
        image_count, dimension_count = windows.centred.shape[1:]
        clipped = _clip_statistics(windows.centred @ self.axes, windows.z_scores)
        shifts = np.concatenate([windows.sum_unit_vectors(), clipped.sum(1)], 1) / image_count - self.null_mean
        shifts[:, -1] -= np.minimum(np.maximum(shifts[:, -1], self.in_sample_z_score), 0)
        group_starts = 0, dimension_count, dimension_count + DRIFT.axis_count
        return np.add.reduceat(shifts * shifts, group_starts, 1).tolist(), shifts[:, :dimension_count]

    def compute_surprise(self, window: WhitenedWindows) -> float:
        """`window` has W = 1."""
        if window.z_scores.size == 1:
            return convert_z_to_surprise(window.z_scores).item()
        return self.test_windows(window)[0][0]

    def test_windows(self, windows: WhitenedWindows) -> tuple[list[float], Floats]:
        """Returns each window's surprise, and its heading: the mean of its whitened unit vectors."""
        image_count, z_scores = windows.z_scores.shape[1], np.sort(windows.z_scores)
        squared_shifts, headings = self._compute_mean_shifts(windows)
        ranks = [rank for rank, min_images in DRIFT.outlier_ranks if image_count >= min_images]
        # With autocorrelation, outliers arrive together, so they count as fewer.
        clustering = min(1.0, self.nulls[2].autocorrelation * TRACKER.block_images)
        surprises = []
        for shifts, top_z_scores in zip(squared_shifts, z_scores[:, -ranks[-1] :].tolist(), strict=True):
            tests = [null.compute_surprise(shift, image_count) for null, shift in zip(self.nulls, shifts, strict=True)]
            outlier_surprise = max(
                compute_rank_surprise(top_z_scores[-rank], rank, image_count) / (1 + (rank - 1) * clustering)
                for rank in ranks
            )
            tests.append(outlier_surprise - log(len(ranks)))
            bonferroni = max(map(add, tests, _LOG_ALARM_FRACTIONS, strict=True))
            surprises.append(bonferroni + log1p(exp(-bonferroni)))  # p / (1 + p): the same when small, never above 1
        return surprises, headings

    def compute_effect_size(self, vectors: Floats) -> float:
        """Returns the shift of `vectors`, whatever their count: 0 for none, about 1 for unrelated images."""
        (squared_shifts,), _ = self._compute_mean_shifts(self.whiten_windows(vectors[None]))
        excess = [
            shift / null.variance - 1 / len(vectors) - null.autocorrelation
            for null, shift in zip(self.nulls, squared_shifts, strict=True)
        ]
        return max(0.0, float(np.average(excess, weights=[null.degrees_of_freedom for null in self.nulls])))

    def compute_shift_distance(self, vectors: Floats) -> float:
        """Returns the mean shift of `vectors`, less its noise, in median radii. Unlike the effect size, unbounded."""
        window, count = self.whiten_windows(vectors[None]), len(vectors)
        resultant = window.sum_unit_vectors()[0] - count * self.null_mean[: len(self.mean)]
        mean_cosine = max(float(resultant @ resultant) - count, 0) / (count * (count - 1))
        radius_ratio = np.sort(window.squared_radii[0])[count // 2] / np.interp(0, self.z_scores, self.squared_radii)
        return sqrt(mean_cosine * float(radius_ratio))
