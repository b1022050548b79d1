"""Evidence of logical defects: normal-looking patches at the wrong position, or in the wrong combination.

An image is pooled to a coarse grid of zones. The main directions in which the zones' colors vary identify a product's
variant and pose, and a linear regression predicts each zone's features from them. A missing, extra or misplaced
component, or one that belongs to another variant, leaves a residual where it is.
"""

import math
from functools import lru_cache
from typing import Final, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from typica_models.images import Size

MAX_ZONE_COUNT: Final = 100
MIN_ZONE_SIDE: Final = 2  # in patches, so that a shift by part of a patch changes a zone little
MIN_ZONE_COVERAGE: Final = 0.9  # of a zone's weight, on patches that are not ignored; below it the zone is unused
FACTOR_COUNT: Final = 4  # principal components of the colors: more begin to explain defects
REGRESSION_RIDGE: Final = 2.0  # in images
VARIANCE_RIDGE: Final = 0.01  # of the residuals' mean variance, added in each direction
ZONE_RIDGE: Final = 0.1  # of the mean squared residual of all zones, added to that of each
EPSILON: Final = 1e-4


class Zones(NamedTuple):
    """N images, each pooled to Z zones."""

    features: Tensor  # (N, Z, D)
    colors: Tensor  # (N, Z, 3)
    is_visible: Tensor  # (N, Z, 1): 1 or 0


def compute_zone_grid(patch_grid: Size) -> Size:
    row_count, column_count = patch_grid
    side = max(MIN_ZONE_SIDE, math.sqrt(row_count * column_count / MAX_ZONE_COUNT))
    zone_row_count = min(MAX_ZONE_COUNT, max(1, round(row_count / side)))
    return zone_row_count, max(1, min(MAX_ZONE_COUNT // zone_row_count, round(column_count / side)))


@lru_cache(maxsize=16)
def compute_pooling_weights(patch_grid: Size, zone_grid: Size) -> NDArray[np.float32]:
    """Return (zones, patches) with rows that sum to 1: a triangular window that reaches the next zone's center."""
    factors = []
    for patch_count, zone_count in zip(patch_grid, zone_grid, strict=True):
        offsets = (np.arange(patch_count) + 0.5) / patch_count - (np.arange(zone_count)[:, None] + 0.5) / zone_count
        weights = np.maximum(0, 1 - np.abs(offsets) * min(zone_count, patch_count))
        factors.append(weights / weights.sum(1, keepdims=True))
    return np.asarray(np.kron(factors[0], factors[1]), np.float32)


def pool_zones(features: Tensor, colors: Tensor, weights: Tensor) -> Zones:
    """Pool `features` (N, P, D) and `colors` (N, P, 3) with `weights` (Z, P), which omit the ignored patches."""
    coverage = weights.sum(1, keepdim=True)
    is_visible = (coverage >= MIN_ZONE_COVERAGE).float()
    weights = is_visible * weights / coverage.clamp(min=EPSILON)
    return Zones(weights @ features.float(), weights @ colors, is_visible.expand(len(features), -1, -1))


class LayoutModel(NamedTuple):
    color_means: Tensor  # (Z, 3)
    color_directions: Tensor  # (FACTOR_COUNT, Z × 3), orthonormal
    factor_scales: Tensor  # (FACTOR_COUNT,): the inverse of each factor's std
    coefficients: Tensor  # (1 + FACTOR_COUNT, Z, D): the mean, and each factor's effect
    residual_whitening: Tensor  # (D, D)
    zone_weights: Tensor  # (Z,): the inverse of a normal squared residual; 0 for a zone that training did not see

    @classmethod
    def fit(cls, zones: Zones) -> Self:
        """Fit to more than `FACTOR_COUNT` images."""
        image_count, is_visible = len(zones.features), zones.is_visible
        visible_counts = is_visible.sum(0).clamp(min=1)
        color_means, feature_means = zones.colors.sum(0) / visible_counts, zones.features.sum(0) / visible_counts
        colors = ((zones.colors - color_means) * is_visible).flatten(1)
        left_vectors, singular_values, directions = torch.linalg.svd(colors, full_matrices=False)
        singular_values, directions = singular_values[:FACTOR_COUNT], directions[:FACTOR_COUNT]
        factor_scales = math.sqrt(image_count) / (singular_values + EPSILON)
        factors = left_vectors[:, :FACTOR_COUNT] * singular_values * factor_scales  # uncorrelated, with variance 1
        centered = (zones.features - feature_means) * is_visible
        effects = torch.tensordot(factors.T, centered, 1) / (image_count + REGRESSION_RIDGE)
        # Dividing by 1 - leverage gives each image's residual under a regression that is fitted without it.
        leverages = 1 / image_count + factors.square().sum(1) / (image_count + REGRESSION_RIDGE)
        residuals = (centered - torch.tensordot(factors, effects, 1)) * is_visible / (1 - leverages)[:, None, None]
        rows = residuals.flatten(0, 1)
        variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
        whitening = axes * (variances.clamp(min=0) + VARIANCE_RIDGE * variances.mean() + EPSILON).rsqrt()
        mean_squares = (residuals @ whitening).square().sum((0, 2)) / visible_counts[:, 0]
        weights = (is_visible.mean(0)[:, 0] > 0.5) / (mean_squares + ZONE_RIDGE * mean_squares.mean() + EPSILON)
        coefficients = torch.cat([feature_means[None], effects])
        return cls(color_means, directions, factor_scales, coefficients, whitening, weights)

    def compute_distances(self, zones: Zones) -> Tensor:
        """Return (N, Z): each zone's squared residual, relative to a normal one."""
        # Least squares over the visible zones, so that an area that was ignored after training biases no factor.
        directions = self.color_directions * zones.is_visible.expand(-1, -1, 3).flatten(1)[:, None]
        gram = directions @ directions.mT + EPSILON * torch.eye(directions.shape[1], device=directions.device)
        projections = directions @ (zones.colors - self.color_means).flatten(1)[..., None]
        factors = torch.linalg.solve_ex(gram, projections).result[..., 0] * self.factor_scales
        residuals = zones.features - self.coefficients[0] - torch.tensordot(factors, self.coefficients[1:], 1)
        squares: Tensor = (residuals @ self.residual_whitening).square().sum(2)
        return squares * self.zone_weights * zones.is_visible[..., 0]
