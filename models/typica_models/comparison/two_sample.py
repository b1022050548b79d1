"""Two-sample tests. Each returns a surprise, -log p, that is corrected for the hypotheses which it tries.

Each test orders or groups the images of both sets together, without regard to the set that they are from. Under the
null hypothesis the current images in a group are then a hypergeometric draw, whatever the distribution.
"""

from math import log
from typing import NamedTuple

import numpy as np

from typica_models.comparison.config import COMPARISON
from typica_models.comparison.sets import Indices, Mask
from typica_models.detection.layout import Doubles, Floats
from typica_models.tails import compute_chi_square_surprise, compute_hypergeometric_surprises


class TailResult(NamedTuple):
    surprise: float
    effect: float  # the largest gap between the two distribution functions: a lower bound on the share that changed
    members: Indices  # the current images in the most significant tail, highest value first


def compare_upper_tails(values: Floats, is_current: Mask) -> TailResult:
    """Tests whether current images are over-represented among the highest `values`, in tails of growing size."""
    order, total_count, current_count = np.argsort(-values, kind="stable"), len(values), int(is_current.sum())
    descending, current_counts = values[order], is_current[order].cumsum()
    sizes = set()
    size = float(COMPARISON.min_tail_images)
    while size <= total_count / 2:  # the same sizes from the other end find a shift of the whole distribution
        sizes |= {round(size), total_count - round(size)} if size >= total_count / 8 else {round(size)}
        size *= COMPARISON.tail_growth_ratio
    sizes.add(current_count)  # the tail that separates the sets, if any does
    # A tail includes every value that ties with its last.
    stops = np.unique(np.searchsorted(-descending, -descending[np.array([*sizes]) - 1], "right"))
    surprises = [
        compute_hypergeometric_surprises(stop, current_count, total_count)[current_counts[stop - 1]]
        for stop in stops.tolist()
    ]
    gaps = current_counts / current_count - (~is_current[order]).cumsum() / (total_count - current_count)
    tail = order[: stops[np.argmax(surprises)]]
    effect = gaps[np.append(descending[1:] != descending[:-1], True)].max()
    return TailResult(float(max(surprises)) - log(len(stops)), float(effect), tail[is_current[tail]])


def scan_neighborhoods(neighbors: Indices, is_counted: Mask, current_count: int) -> tuple[Doubles, Indices]:
    """Returns each image's highest surprise over the sizes of its neighborhood, and that size.

    `neighbors` (N, k) lists the nearest images of both sets, and `is_counted` marks up to `current_count` of them.
    """
    total_count, max_size = neighbors.shape
    sizes = np.array([size for size in COMPARISON.neighborhood_sizes if size <= max_size] or [max_size])
    counts = is_counted[neighbors].cumsum(1, dtype=np.int16)
    surprises = np.column_stack(
        [
            compute_hypergeometric_surprises(size, current_count, total_count)[counts[:, size - 1]]
            for size in sizes.tolist()
        ]
    )
    return surprises.max(1) - log(surprises.size), sizes[surprises.argmax(1)]


def compare_means(coordinates: Floats, is_current: Mask) -> float:
    """Hotelling's test on the ranks of `coordinates` (N, axes), the principal components of both sets together."""
    total_count, current_count = len(coordinates), int(is_current.sum())
    max_axis_count = max(1, total_count // COMPARISON.min_images_per_axis)
    columns = zip(np.sort(coordinates, 0).T, coordinates.T, strict=True)
    ranks = np.column_stack([row.searchsorted(values) + row.searchsorted(values, "right") for row, values in columns])
    surprises = []
    for axis_count in {min(count, max_axis_count, ranks.shape[1]) for count in COMPARISON.principal_axis_counts}:
        basis, singular_values, _ = np.linalg.svd(ranks[:, :axis_count] - float(total_count), full_matrices=False)
        sums = basis[is_current][:, singular_values > 1].sum(0)
        variance = current_count * (total_count - current_count) / (total_count * (total_count - 1))
        surprises.append(compute_chi_square_surprise(sums @ sums / variance / len(sums), len(sums)) if len(sums) else 0)
    return max(surprises) - log(len(surprises))
