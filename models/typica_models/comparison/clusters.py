"""Groups of similar current images that the reference lacks, or has far fewer of."""

from math import log

import numpy as np

from typica_models.comparison.config import COMPARISON
from typica_models.comparison.pooling import PooledView
from typica_models.comparison.sets import Indices
from typica_models.comparison.two_sample import scan_neighborhoods

MIN_CLUSTER_SURPRISE = -log(COMPARISON.cluster_significance)


def find_excess_clusters(view: PooledView, min_surprise: float = MIN_CLUSTER_SURPRISE) -> list[Indices]:
    """Returns disjoint groups of current rows, the most significant first, each ordered from its centre outwards."""
    is_current, neighbors = view.is_current[view.tested_rows], view.neighbors
    # An ordinary image at the edge of a cluster has as many reference images around it as chance gives.
    nearest = neighbors[:, 1 : 1 + COMPARISON.member_neighbors]
    is_enriched = is_current[nearest].mean(1) > is_current.mean()
    min_novelty = np.quantile(view.novelty[~view.is_current], COMPARISON.novel_quantile)
    is_unassigned, clusters = is_current.copy(), list[Indices]()
    for _ in range(COMPARISON.max_clusters):
        surprises, sizes = scan_neighborhoods(neighbors, is_unassigned, int(is_current.sum()))
        if surprises[centre := surprises.argmax()] < min_surprise:
            break
        members = neighbors[centre, : sizes[centre]]
        members = members[is_unassigned[members]]
        for _ in range(COMPARISON.growth_passes):  # a cluster is seldom a ball of one of the scanned sizes
            is_unassigned[members] = False
            members = np.append(members, np.flatnonzero(is_unassigned & (np.isin(nearest, members).mean(1) > 0.5)))
        is_unassigned[members] = False
        if len(rows := view.tested_rows[members[is_enriched[members]]]):
            is_novel = view.novelty[rows] > min_novelty
            clusters.append(rows[is_novel] if is_novel.mean() > 0.5 else rows)
    return clusters


def add_copies(view: PooledView, rows: Indices) -> Indices:
    """Returns `rows`, followed by their near copies in the current set."""
    is_copy = view.is_current & np.isin(view.copy_groups, view.copy_groups[rows])
    is_copy[view.tested_rows] = False
    return np.concatenate([rows, np.flatnonzero(is_copy)])
