"""A coreset of a product's patches, with each patch's distances to the training images that it did not come from."""

from collections.abc import Sequence
from typing import Final, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from typica_models.inspection.calibration import (
    TOP_PATCH_COUNT,
    Float64Array,
    compute_robust_z_scores,
    to_log_distance,
)
from typica_models.inspection.near_duplicates import Indices, PairMask, find_near_duplicates
from typica_models.neighbors.index import NearestNeighborIndex
from typica_models.neighbors.k_center import select_k_centers

MAX_RECURRENCE_FRACTION: Final = 0.08  # a defect that recurs in a smaller fraction of the images is still detected
BASELINE_RANK_RANGE: Final = (0.02, 0.1)  # fractions of an image's patches, by descending distance: its baseline
GLOBAL_Z_SCORE: Final = 4.0  # above it an image is defective, however many of its patches are anomalous
LOCAL_Z_SCORE: Final = 2.5  # the same relative to the image's baseline, which a rare but normal pose raises too


class Coreset(NamedTuple):
    """K patches that cover those of N images."""

    patches: Tensor  # (K, whitened dimension)
    source_images: Tensor  # (K,): the index of the image that each patch came from
    distances: Tensor  # (K, N), squared; infinite for the source image and its near-duplicates
    smallest_distances: Tensor  # (K, 3): the smallest of each row of `distances`, ascending
    near_duplicates: PairMask

    @classmethod
    def from_images(cls, images: Sequence[Tensor], arrival_order: Indices, max_patch_count: int) -> Self:
        """Select from `images`, each a (P, whitened dimension) tensor."""
        all_patches = torch.cat(list(images))
        selected = select_k_centers(all_patches, max_patch_count)
        patch_counts = torch.tensor([len(image) for image in images], device=all_patches.device)
        patches, source_images = all_patches[selected], torch.repeat_interleave(patch_counts)[selected]
        distances = NearestNeighborIndex(patches).compute_distances_to_sets(images)
        distances[torch.arange(len(source_images)), source_images] = torch.inf
        near_duplicates = find_near_duplicates(distances, source_images, arrival_order)
        distances[torch.tensor(near_duplicates, device=all_patches.device)[source_images]] = torch.inf
        return cls(patches, source_images, distances, distances.topk(3, largest=False).values, near_duplicates)

    @property
    def floors(self) -> Tensor:
        """(K,) squared distances to the second nearest image, so that a defect in two images does not become normal."""
        return self.smallest_distances[:, 1]

    def compute_floors_without(self, image_index: int) -> Tensor:
        """Return `floors` as they would be without the image at `image_index`."""
        return torch.where(self.distances[:, image_index] <= self.floors, self.smallest_distances[:, 2], self.floors)

    def find_defective_images(self, patch_counts: Sequence[int]) -> tuple[Float64Array, NDArray[np.bool_]]:
        """Return each image's log distance (N,) and whether it looks defective (N,), given its count of patches."""
        neighbor_rank = max(2, round(MAX_RECURRENCE_FRACTION * len(patch_counts)))
        distances = self.distances.kthvalue(neighbor_rank, 1).values.cpu().numpy()  # (K,)
        source_images = self.source_images.cpu().numpy()
        default_distance = np.quantile(distances, 0.1)  # assumed for the patches that are not in the coreset
        peaks, baselines = np.empty((2, len(patch_counts)))
        for index, patch_count in enumerate(patch_counts):
            ranked = np.sort(np.append(distances[source_images == index], np.full(patch_count, default_distance)))[::-1]
            first, last = (round(fraction * patch_count) for fraction in BASELINE_RANK_RANGE)
            peaks[index], baselines[index] = to_log_distance(
                [ranked[:TOP_PATCH_COUNT].mean(), ranked[first : last + 1].mean()]
            )
        is_global_outlier = compute_robust_z_scores(peaks) > GLOBAL_Z_SCORE
        return peaks, is_global_outlier | (compute_robust_z_scores(peaks - baselines) > LOCAL_Z_SCORE)
