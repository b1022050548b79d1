"""Brute-force nearest-neighbor search as blocked matrix products, in bfloat16 where the device supports it."""

import copy
from collections.abc import Iterator, Sequence
from typing import Final

import torch
from torch import Tensor

from typica_models.devices import get_matmul_dtype
from typica_models.parallel import map_in_parallel

EXTRA_COLUMN_COUNT: Final = 4  # appended to each vector, for its squared norm and for ones
CPU_BLOCK_SIZE: Final = 1 << 20  # distances per product: a block that stays in the cache is reduced almost for free
GPU_BLOCK_SIZE: Final = 1 << 25  # distances per product: amortizes kernel launches, within 64 MB in bfloat16
MIN_BLOCK_ROWS: Final = 128


class NearestNeighborIndex:
    """Computes squared Euclidean distances from queries (Q, D) to R reference vectors.

    |q − r|² = [q, |q|², 1] · [−2r, 1, |r|²] is one product. It is accumulated in float32 and only then rounded, so
    small distances stay accurate in bfloat16, provided that each squared norm is split into a high and a low part.
    """

    def __init__(self, references: Tensor, weights: Tensor | None = None) -> None:
        """Squared distances to `references[i]` are multiplied by `weights[i]`, which must be a power of two."""
        self._dtype = get_matmul_dtype(references.device)
        references, squared_norms = self._cast_with_squared_norms(references)
        self._augmented = torch.cat([-2 * references, torch.ones_like(squared_norms), squared_norms], 1)  # (R, D + 4)
        if weights is not None:
            self._augmented *= weights[:, None]

    def iterate_distance_blocks(self, queries: Tensor) -> Iterator[Tensor]:
        """Yield the (Q, R) matrix of squared distances, in blocks of rows."""
        queries, squared_norms = self._cast_with_squared_norms(queries)
        augmented = torch.cat([queries, squared_norms, torch.ones_like(squared_norms)], 1)  # (Q, D + 4)
        block_size = CPU_BLOCK_SIZE if queries.is_cpu else GPU_BLOCK_SIZE
        for block in torch.split(augmented, max(MIN_BLOCK_ROWS, block_size // len(self._augmented))):
            yield block @ self._augmented.T

    def find_nearest_distances(self, queries: Tensor, floors: Tensor | None = None) -> Tensor:
        """Return (Q,) squared distances to the nearest reference. The one to reference i is at least `floors[i]`."""
        blocks = self.iterate_distance_blocks(queries)
        if floors is not None:
            minimum = floors.to(self._dtype)
            blocks = (block.clamp_(min=minimum) for block in blocks)
        return torch.cat([block.amin(1) for block in blocks]).float().clamp(min=0)

    def find_nearest_indices(self, queries: Tensor) -> Tensor:
        """Return (Q,) indices of the nearest reference."""
        return torch.cat([block.argmin(1) for block in self.iterate_distance_blocks(queries)])

    def compute_distances_to_sets(self, vector_sets: Sequence[Tensor]) -> Tensor:
        """Return (R, len(vector_sets)): each reference's squared distance to the nearest vector of each set."""

        def compute_column(vectors: Tensor) -> Tensor:
            return torch.stack([block.amin(0) for block in self.iterate_distance_blocks(vectors)]).amin(0)

        columns = map_in_parallel(compute_column, vector_sets, self._augmented.device)
        return torch.stack(columns, 1).float().clamp(min=1e-3)

    def replace_references(self, mask: Tensor, replacements: NearestNeighborIndex) -> NearestNeighborIndex:
        """Return a copy in which the references selected by `mask` (R,) are those of `replacements`."""
        index = copy.copy(self)
        index._augmented = self._augmented.clone()
        index._augmented[mask] = replacements._augmented[mask]
        return index

    def _cast_with_squared_norms(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return `vectors` (N, D) and the high and low parts of their squared norms (N, 2), in the matmul dtype."""
        vectors = vectors.to(self._dtype)
        squared_norms = vectors.float().square().sum(1, keepdim=True)
        high = squared_norms.to(self._dtype)
        return vectors, torch.cat([high, (squared_norms - high).to(self._dtype)], 1)
