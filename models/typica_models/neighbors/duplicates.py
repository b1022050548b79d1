"""Groups the vectors that are much closer to each other than the vectors of their set usually are."""

import numpy as np
from numpy.typing import NDArray

from typica_models.neighbors.approximate import GraphIndex, Vectors

NEIGHBOR_COUNT = 8  # edges of each vector; a larger group is connected through several
SCALE_SAMPLE_COUNT = 256  # vectors whose distances give the scale
SCALE_QUANTILE = 0.25  # below the median, so that a set of a few clusters is measured within a cluster


def group_near_duplicates(vectors: Vectors, max_distance_ratio: float) -> list[NDArray[np.intp]]:
    """Returns the indices of each group of two or more, ordered by first index.

    Two vectors are connected if their distance is at most `max_distance_ratio` times the scale of the set.
    """
    # Equal vectors are merged first, since many of them would disconnect the graph index.
    index_by_bytes: dict[bytes, int] = {}
    distinct_indices = np.array([index_by_bytes.setdefault(row.tobytes(), len(index_by_bytes)) for row in vectors])
    distinct = vectors[np.unique(distinct_indices, return_index=True)[1]]
    labels = np.arange(len(distinct))
    if len(distinct) > 1:
        index = GraphIndex(vectors.shape[1])
        index.add_vectors(np.arange(len(distinct)), distinct)
        neighbors, _ = index.find_nearest(distinct, NEIGHBOR_COUNT + 1)
        is_edge = neighbors.squared_distances <= max_distance_ratio**2 * _estimate_squared_scale(distinct)
        labels = _label_components(len(distinct), np.nonzero(is_edge)[0], neighbors.keys[is_edge])
    order = np.argsort(labels := labels[distinct_indices], kind="stable")
    return [group for group in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(group) > 1]


def _estimate_squared_scale(vectors: Vectors) -> float:
    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[:SCALE_SAMPLE_COUNT]].astype(np.float32)
    distances = np.concatenate([np.square(sample[:index] - sample[index]).sum(1) for index in range(1, len(sample))])
    return float(np.quantile(distances, SCALE_QUANTILE, method="higher"))


def _label_components(node_count: int, sources: NDArray[np.intp], targets: NDArray[np.int64]) -> NDArray[np.intp]:
    """Returns the smallest node of each node's connected component."""
    labels = np.arange(node_count)
    while (labels[sources] != labels[targets]).any():
        ends = np.stack([labels[sources], labels[targets]])
        np.minimum.at(labels, ends.max(0), ends.min(0))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels
