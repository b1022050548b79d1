"""Evidence from pixels alone: colors and local contrasts that no normal image has. DINOv2 is nearly blind to both."""

from collections.abc import Sequence
from typing import Final, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from typica_models.inspection.patches import CELLS_PER_PATCH_SIDE
from typica_models.neighbors.index import NearestNeighborIndex
from typica_models.neighbors.k_center import select_k_centers

CORESET_SIZE: Final = 1024  # color vectors
SURROUND_SIDE: Final = 7  # in cells: the area that a cell's contrast is measured against
COLOR_DIMENSION: Final = 6  # three opponent channels, and their contrasts
COLOR_SCALE: Final = 100.0  # so that a distance is a percentage of the product's mean brightness
MIN_SQUARED_DISTANCE: Final = 1.0  # in those units: about the effect of 8-bit rounding


def describe_colors(colors: Tensor, visible_indices: Tensor) -> Tensor:
    """Map `colors` (N, 3, height, width), in cells, to (N, visible patches × cells per patch, `COLOR_DIMENSION`).

    `visible_indices` are into the flattened patch grid. Ignored patches and the outside of the image are no part of a
    cell's surround, so a mark at a border has the contrast that it would have in the center.
    """
    side = CELLS_PER_PATCH_SIDE
    row_count, column_count = colors.shape[2] // side, colors.shape[3] // side
    mask = colors.new_zeros(row_count * column_count).index_fill(0, visible_indices, 1).view(1, row_count, -1)
    mask = mask.repeat_interleave(side, 1).repeat_interleave(side, 2)
    sums, counts = (
        functional.avg_pool2d(values, SURROUND_SIDE, 1, SURROUND_SIDE // 2) for values in (colors * mask, mask)
    )
    cells = torch.cat([colors, colors - sums / counts.clamp(min=1e-6)], 1)
    patches = functional.pixel_unshuffle(cells, side).view(len(colors), COLOR_DIMENSION, side**2, -1)
    return COLOR_SCALE * patches[..., visible_indices].permute(0, 3, 2, 1).flatten(1, 2)


class ColorModel(NamedTuple):
    """A coreset of color vectors, with floors as in `MemoryBank`."""

    vectors: Tensor  # (K, COLOR_DIMENSION)
    floors: Tensor  # (K,), squared

    @classmethod
    def fit(cls, images: Sequence[Tensor]) -> Self:
        """Fit to at least three `images`, each one image's result from `describe_colors`."""
        candidates = torch.cat(list(images))
        vectors = candidates[select_k_centers(candidates, CORESET_SIZE)]
        distances = NearestNeighborIndex(vectors).compute_distances_to_sets(images)
        return cls(vectors, distances.kthvalue(3, 1).values.clamp(min=MIN_SQUARED_DISTANCE))  # the first is its source

    def compute_distances(self, descriptions: Tensor) -> Tensor:
        """Return (N, patches) for a result of `describe_colors`: each patch's largest squared distance."""
        distances = NearestNeighborIndex(self.vectors).find_nearest_distances(descriptions.flatten(0, 1), self.floors)
        return distances.view(len(descriptions), -1, CELLS_PER_PATCH_SIDE**2).amax(2)
