"""The novelty of a backbone's vectors. Content forms clusters, so it is the distance to the nearest neighbours."""

from math import ceil
from typing import Self

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from typica_models.detection.drift.calibration import build_radius_table
from typica_models.detection.drift.config import DRIFT
from typica_models.detection.layout import Doubles, Floats
from typica_models.neighbors import compute_cosine_distances


class NoveltyModel(Struct, frozen=True):
    references: NDArray[np.float16] = field(name="examples")  # unit vectors
    distances: Doubles = field(name="radii")
    z_scores: Doubles = field(name="scores")  # of each of `distances`

    @classmethod
    def fit(cls, features: Floats) -> Self:
        references = features[:: ceil(len(features) / DRIFT.max_reference_vectors)]
        # Column 0 is each reference's distance to itself.
        distances = compute_cosine_distances(references, references, DRIFT.min_neighbour_distance)[
            :, 1 : 1 + DRIFT.neighbour_count
        ]
        return cls(references.astype(np.float16), *build_radius_table(distances.mean(1)))

    def compute_z_scores(self, features: Floats) -> Doubles:
        distances = compute_cosine_distances(features, self.references.astype(np.float32), DRIFT.min_neighbour_distance)
        return np.asarray(np.interp(distances[:, : DRIFT.neighbour_count].mean(1), self.distances, self.z_scores))
