"""Finds the defective images in a training set that is mostly normal."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np
from torch import Tensor

from typica_models.inspection.coreset import Coreset
from typica_models.inspection.near_duplicates import Indices, PairMask
from typica_models.inspection.whitening import Whitening

SCREENING_PATCH_COUNT: Final = 4096  # size of the coreset that screening uses
MAX_REJECTED_FRACTION: Final = 0.25  # of the images
WHITENING_FRACTION: Final = 0.88  # of the normal images, lowest score first: a missed defect must not shape the PCA


class Screening(NamedTuple):
    normal_indices: list[int]  # the images that do not look defective, ascending
    whitening_indices: list[int]  # the most typical of those, to which the whitening is fitted
    near_duplicates: PairMask  # symmetric, with a true diagonal

    @property
    def distinct_part_count(self) -> float:
        """An estimate of how many different physical parts the images show."""
        return float((1 / self.near_duplicates.sum(1)).sum())

    def exclude_fold(self, fold: Indices, min_image_count: int) -> Screening:
        """Exclude the images at `fold`, and their near-duplicates if that leaves `min_image_count` typical images."""
        remaining = self._exclude_images(np.flatnonzero(self.near_duplicates[fold].any(0)))
        return remaining if len(remaining.whitening_indices) >= min_image_count else self._exclude_images(fold)

    def _exclude_images(self, excluded: Indices) -> Screening:
        return Screening(
            [index for index in self.normal_indices if index not in excluded],
            [index for index in self.whitening_indices if index not in excluded],
            self.near_duplicates,
        )


def screen_images(images: Sequence[Tensor], arrival_order: Indices) -> Screening:
    """Screen `images`, each a (P, D) tensor of patch features, with a whitening fitted to a third of their patches."""
    whitening = Whitening.fit([image[index % 3 :: 3] for index, image in enumerate(images)])
    coreset = Coreset.from_images(whitening.transform_images(images), arrival_order, SCREENING_PATCH_COUNT)
    log_distances, is_defective = coreset.find_defective_images([len(image) for image in images])
    normal_count = max(len(images) - int(is_defective.sum()), round(len(images) * (1 - MAX_REJECTED_FRACTION)))
    normal = np.lexsort((log_distances, is_defective))[:normal_count]
    near_duplicates = coreset.near_duplicates | coreset.near_duplicates.T | np.eye(len(images), dtype=bool)
    return Screening(
        sorted(normal.tolist()), normal[: round(WHITENING_FRACTION * len(normal))].tolist(), near_duplicates
    )
