"""Exact Euclidean search in the vectors' own precision."""

from typing import Final

import torch
from torch import Tensor

MAX_BLOCK_ELEMENTS: Final = 1 << 23


def find_nearest_indices(queries: Tensor, references: Tensor) -> Tensor:
    """Return (Q,): the index of the row of `references` (R, D) that is nearest to each of `queries` (Q, D)."""
    return torch.cdist(queries, references).argmin(1)


def find_k_nearest_others(vectors: Tensor, neighbor_count: int) -> Tensor:
    """Return (N, neighbor_count): the indices of the nearest rows to each of `vectors` (N, D), excluding itself."""
    return torch.cdist(vectors, vectors).fill_diagonal_(torch.inf).topk(neighbor_count, largest=False).indices


def search_neighbors(queries: Tensor, references: Tensor, neighbor_count: int) -> tuple[Tensor, Tensor]:
    """Return the squared distances and the indices of the nearest `references` to each of `queries`, nearest first.

    Both are (Q, min(neighbor_count, R)). Only `MAX_BLOCK_ELEMENTS` distances are in memory at once.
    """
    reference_norms, count = references.square().sum(1), min(neighbor_count, len(references))
    distances, indices = [], []
    for block in torch.split(queries, max(1, MAX_BLOCK_ELEMENTS // len(references))):
        nearest = torch.addmm(reference_norms, block, references.T, alpha=-2).topk(count, largest=False)
        distances.append((nearest.values + block.square().sum(1, keepdim=True)).clamp(min=0))
        indices.append(nearest.indices)
    return torch.cat(distances), torch.cat(indices)
