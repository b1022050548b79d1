"""Coreset selection by a batched approximation of greedy k-center."""

from typing import Final

import numpy as np
import torch
from torch import Tensor

from typica_models.neighbors.index import NearestNeighborIndex
from typica_models.parallel import map_in_parallel

VECTORS_PER_TASK: Final = 2048  # rows that one thread processes at a time
CENTERS_PER_PASS: Final = 512  # chosen between two passes over all vectors: fewer is closer to greedy, and slower


def select_k_centers(vectors: Tensor, center_count: int) -> Tensor:
    """Return the indices of at most `center_count` of `vectors` (N, D), such that every vector is near one of them."""
    if len(vectors) <= center_count:
        return torch.arange(len(vectors), device=vectors.device)
    initial_indices = np.random.default_rng(0).choice(len(vectors), center_count // 8, replace=False)
    selections = [torch.tensor(initial_indices, device=vectors.device)]
    distances = torch.full((len(vectors),), torch.inf, device=vectors.device)  # to the nearest center; -1 for a center
    while remaining_count := center_count - sum(map(len, selections)):
        search = NearestNeighborIndex(vectors[selections[-1]]).find_nearest_distances
        new_distances = map_in_parallel(search, torch.split(vectors, VECTORS_PER_TASK), vectors.device)
        distances = torch.minimum(distances, torch.cat(new_distances))
        distances[selections[-1]] = -1
        largest, candidates = distances.topk(min(2 * CENTERS_PER_PASS, int((distances >= 0).sum())))
        selected = _select_greedily(vectors[candidates], largest, min(CENTERS_PER_PASS, remaining_count))
        selections.append(candidates[selected])
    return torch.cat(selections)


def _select_greedily(candidates: Tensor, initial_distances: Tensor, count: int) -> list[int]:
    """Run `count` steps of exact greedy k-center on `candidates`, given their distances to the existing centers."""
    blocks = NearestNeighborIndex(candidates).iterate_distance_blocks(candidates)
    pairwise = torch.cat(list(blocks)).float().clamp(min=0).cpu().numpy()
    distances, selected = initial_distances.cpu().numpy(), []
    for _ in range(count):
        selected.append(farthest := int(distances.argmax()))
        np.minimum(distances, pairwise[farthest], out=distances)
        distances[farthest] = -1
    return selected
