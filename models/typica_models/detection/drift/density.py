"""Low-rank Student densities of E environments, evaluated together in two matrix products."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from typica_models.detection.drift.config import DRIFT
from typica_models.detection.drift.gaussian import Gaussian
from typica_models.detection.layout import Floats


class StudentDensities(NamedTuple):
    origin: Floats  # (D,), subtracted first to limit float32 rounding
    precision: Floats  # (D, E)
    linear: Floats  # (D, (1 + density_rank) × E)
    offset: Floats  # ((1 + density_rank) × E,)
    log_volume: Floats  # (E,)

    @classmethod
    def from_gaussians(cls, gaussians: Sequence[Gaussian]) -> Self:
        origin = gaussians[0].mean
        means = np.stack([gaussian.mean - origin for gaussian in gaussians], 1)
        precision = np.stack([gaussian.residual_scale**-2 for gaussian in gaussians], 1)
        factors = np.stack([gaussian.factors for gaussian in gaussians], 2)  # (D, density_rank, E)
        linear = np.concatenate([-2 * (means * precision)[:, None], factors], 1)
        offset = np.concatenate([(means**2 * precision).sum(0)[None], -(means[:, None] * factors).sum(0)])
        log_volumes = np.array([gaussian.log_volume for gaussian in gaussians], np.float32)
        return cls(origin, precision, linear.reshape(len(origin), -1), offset.ravel(), log_volumes)

    def compute_log_densities(self, vectors: Floats) -> Floats:
        """Returns (N, E), up to a constant."""
        centred, freedom = vectors - self.origin, DRIFT.density_freedom
        terms = (centred @ self.linear + self.offset).reshape(len(centred), 1 + DRIFT.density_rank, -1)
        factor_terms = np.einsum("nfe,nfe->ne", terms[:, 1:], terms[:, 1:])
        squared_distances = np.maximum(np.square(centred) @ self.precision + terms[:, 0] - factor_terms, 0)
        log_densities = -(freedom + centred.shape[1]) / 2 * np.log1p(squared_distances / freedom) - self.log_volume
        return np.asarray(log_densities / DRIFT.density_temperature, np.float32)
