"""A user's own embeddings as the tracker's rows, in place of a descriptor's."""

from functools import lru_cache

import numpy as np

from typica_models.detection.descriptor import FeatureBatch
from typica_models.detection.layout import CONTRAST, VECTOR, Floats
from typica_models.images import Frames


@lru_cache(maxsize=16)
def get_projection(dimension: int) -> Floats:
    """Returns the fixed random projection from vectors of `dimension` to the VECTOR columns."""
    # RandomState's sequence is the same in every numpy version, which stored environments rely on.
    return np.random.RandomState(0).standard_normal((dimension, VECTOR.stop - VECTOR.start)).astype(np.float32)


def describe_embeddings(unit_vectors: Floats, frames: Frames) -> FeatureBatch:
    """The rows have the layout of a backbone's. Their appearance is constant, so only the embeddings are judged."""
    appearance = np.zeros((len(unit_vectors), VECTOR.start), np.float32)
    appearance[:, CONTRAST] = 1  # never blank
    # One product for each row, so that rounding cannot depend on the rest of the batch.
    projected = (unit_vectors[:, None] @ get_projection(unit_vectors.shape[1]))[:, 0]
    return FeatureBatch(np.hstack([appearance, projected, unit_vectors]), frames, unit_vectors, has_appearance=False)
