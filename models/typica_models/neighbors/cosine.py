"""Exact search among unit vectors, in NumPy."""

import numpy as np
from numpy.typing import NDArray


def compute_cosine_distances(
    queries: NDArray[np.float32], references: NDArray[np.float32], min_distance: float = 0.0
) -> NDArray[np.float32]:
    """Return (Q, R) distances from unit `queries` (Q, D) to unit `references` (R, D), clamped to `min_distance`.

    Each row is sorted, so its first k columns are the distances to the k nearest neighbors.
    """
    return np.asarray(np.sort(np.maximum(1 - queries @ references.T, min_distance)))
