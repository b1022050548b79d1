"""Chooses the current images that are most worth labelling."""

import numpy as np

from typica_models.comparison.clusters import find_excess_clusters
from typica_models.comparison.config import COMPARISON
from typica_models.comparison.pooling import PooledView, pool_views
from typica_models.comparison.sets import ImageSet, Indices
from typica_models.detection.layout import Doubles, Floats


def select_for_labelling(reference: ImageSet, current: ImageSet, count: int) -> Indices:
    """Returns the indices of up to `count` current images, novel or uncertain ones first.

    No two are near copies, and none is a near copy of a reference image.
    """
    views = pool_views(reference, current)
    priorities = np.zeros(current.image_count)
    for view in reversed(views):  # an image keeps the priority from the best view that covers it
        priorities[view.image_indices[view.is_current]] = _compute_novelty_priorities(view)
    if current.probabilities is not None and current.probabilities.shape[1] > 1:
        second, first = np.partition(np.nan_to_num(current.probabilities, nan=0), -2)[:, -2:].T
        margins = np.where(first > 0, first - second, 1)
        priorities += COMPARISON.uncertainty_weight * _compute_rank_surprises(-margins, -margins)
    order = np.argsort(-priorities, kind="stable")
    for view in views:
        order = _remove_copies(view, order, current.image_count)
    return order[:count]


def _compute_rank_surprises(values: Floats, population: Floats) -> Doubles:
    """Returns -log of the share of `population` that reaches each of `values`."""
    higher_counts = len(population) - np.sort(population).searchsorted(values)
    return np.asarray(-np.log((higher_counts + 1) / (len(population) + 1)))


def _compute_novelty_priorities(view: PooledView) -> Doubles:
    """A member of a cluster counts for more than an isolated outlier, since its label applies to many images."""
    surprises = _compute_rank_surprises(view.novelty, view.novelty[view.is_current])
    for rows in find_excess_clusters(view):
        surprises[rows] += COMPARISON.cluster_priority_nats
    return surprises[view.is_current]


def _remove_copies(view: PooledView, order: Indices, image_count: int) -> Indices:
    groups = -1 - np.arange(image_count)  # an image that the view lacks is a group of its own
    groups[view.image_indices[view.is_current]] = view.copy_groups[view.is_current]
    order = order[~np.isin(order, view.find_copies_of_reference())]
    return order[np.sort(np.unique(groups[order], return_index=True)[1])]
