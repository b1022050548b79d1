"""The vectors of both sets in one space, with their near copies, neighbors and novelty."""

from functools import cached_property

import numpy as np
import torch

from typica_models.comparison.config import COMPARISON
from typica_models.comparison.sets import ImageSet, Indices, Mask, View
from typica_models.detection.layout import Floats
from typica_models.neighbors.euclidean import search_neighbors

ROUNDING_FRACTION = 1e-5  # of the mean squared norm: squared distances below it are float32 rounding error
MIN_DEVIATION = 1e-3  # of a standardised column


def find_neighbors(queries: Floats, references: Floats, neighbor_count: int) -> tuple[Floats, Indices]:
    distances, indices = search_neighbors(torch.from_numpy(queries), torch.from_numpy(references), neighbor_count)
    return distances.numpy(), indices.numpy()


class PooledView:
    """A row is one vector. The reference's rows come first, and squared Euclidean distance compares them."""

    def __init__(self, reference: View, current: View) -> None:
        self.space, self.reference_count = reference.space, len(reference.vectors)
        self.image_indices = np.concatenate([reference.indices, current.indices])  # of each row, within its set
        self.is_current: Mask = np.arange(len(self.image_indices)) >= self.reference_count
        vectors = np.concatenate([reference.vectors, current.vectors], dtype=np.float32)
        if self.space.metric == "cosine":
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(np.float32).tiny)
        else:
            vectors /= np.maximum(vectors.std(0), MIN_DEVIATION)
        self.vectors: Floats = vectors - vectors.mean(0)

    @cached_property
    def copy_groups(self) -> Indices:
        """For each row, the row that represents it and its near copies. It is chosen at random, from either set."""
        distances, neighbors = find_neighbors(self.vectors, self.vectors, COMPARISON.copy_scale_neighbor)
        threshold = max(
            COMPARISON.copy_distance_fraction * float(np.median(distances[:, -1])),
            ROUNDING_FRACTION * float(np.square(self.vectors).sum(1).mean()),
        )
        groups = np.full(len(self.vectors), -1)
        for row in np.random.default_rng(0).permutation(len(groups)).tolist():
            if groups[row] < 0:
                if distances[row, -1] <= threshold:  # it has more copies than the search returned
                    copies = np.flatnonzero(np.square(self.vectors - self.vectors[row]).sum(1) <= threshold)
                else:
                    copies = neighbors[row, distances[row] <= threshold]
                groups[copies[groups[copies] < 0]] = groups[row] = row
        return groups

    @cached_property
    def tested_rows(self) -> Indices:
        """One row of each group of copies, since the tests assume independent images, and all of a large group."""
        is_tested = self.copy_groups == np.arange(len(self.vectors))
        for is_member in (self.is_current, ~self.is_current):
            counts = np.bincount(self.copy_groups[is_member], minlength=len(is_member))
            min_count = max(COMPARISON.min_repeat_count, COMPARISON.max_merged_fraction * is_member.sum())
            is_tested |= counts[self.copy_groups] >= min_count
        for is_member in (self.is_current, ~self.is_current):
            if np.count_nonzero(is_tested & is_member) <= COMPARISON.novelty_neighbors:
                is_tested |= is_member
        return np.flatnonzero(is_tested)

    @cached_property
    def novelty(self) -> Floats:
        """Each row's mean squared distance to the nearest tested reference rows; leave-one-out for the reference."""
        rows, count = self.tested_rows[~self.is_current[self.tested_rows]], COMPARISON.novelty_neighbors
        distances, neighbors = find_neighbors(self.vectors, self.vectors[rows], count + 1)
        is_own = ~self.is_current & (self.copy_groups[rows[neighbors[:, 0]]] == self.copy_groups)
        return np.where(is_own, distances[:, 1:].mean(1), distances[:, :count].mean(1))

    @cached_property
    def neighbors(self) -> Indices:
        """(T, k): for each of `tested_rows`, the nearest of them, as indices into `tested_rows`."""
        # Ties are broken by index, so the rows are shuffled: otherwise identical rows would be grouped by set.
        order = np.random.default_rng(0).permutation(len(self.tested_rows))
        vectors = self.vectors[self.tested_rows]
        count = min(COMPARISON.neighborhood_sizes[-1], max(1, len(vectors) // 2))
        return order[find_neighbors(vectors, vectors[order], count)[1]]

    @cached_property
    def principal_components(self) -> Floats:
        """(rows, axes), the axis of the largest variance first."""
        vectors, axis_count = torch.from_numpy(self.vectors), COMPARISON.principal_axis_counts[-1]
        shape = vectors.shape[1], min(axis_count, *vectors.shape)
        axes = torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32))
        for _ in range(8):  # subspace iteration, whose cost is linear in the dimension
            axes = torch.linalg.qr(vectors.T @ (vectors @ axes)).Q
        coordinates = vectors @ axes
        return np.asarray((coordinates @ torch.linalg.eigh(coordinates.T @ coordinates).eigenvectors.flip(1)).numpy())

    def find_copies_of_reference(self) -> Indices:
        """Returns the indices of the current images that have a near copy in the reference."""
        is_copy = self.is_current & np.isin(self.copy_groups, self.copy_groups[~self.is_current])
        return self.image_indices[is_copy]

    def find_nearest_references(self, rows: Indices, count: int) -> Indices:
        """Returns (len(rows), count): the indices of the reference images that are nearest to each of `rows`."""
        _, neighbors = find_neighbors(self.vectors[rows], self.vectors[: self.reference_count], count)
        return np.asarray(self.image_indices[neighbors])


def pool_views(reference: ImageSet, current: ImageSet) -> list[PooledView]:
    """Returns a pooled view for each space that both sets have, in the order of `reference.views`."""
    current_views = {view.space: view for view in current.views}
    views = [PooledView(view, current_views[view.space]) for view in reference.views if view.space in current_views]
    if not views:
        raise ValueError("`reference` and `current` have no feature space in common")
    return views
