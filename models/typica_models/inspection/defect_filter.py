"""A linear filter for one type of defect, calibrated on a memory bank and validated on the taught images.

It is Fisher's discriminant between the defect's patches and the most unusual normal ones, which are what a defect is
confused with. It generalizes from fewer images than a trained classifier does.
"""

import math
from collections.abc import Sequence
from typing import Final, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from typica_models.inspection.calibration import LOGISTIC_STD, Float64Array
from typica_models.inspection.memory_bank import MemoryBank
from typica_models.tails import compute_chi_square_surprise

DEFECT_PATCH_COUNT: Final = 3  # of a taught image, farthest from the bank: they stand in for its mask
CANDIDATE_COUNT: Final = 32  # an image's most anomalous patches, to which filters are applied
# Twice the candidates, since a bank patch's floor is a noisy guide to its rank.
PATCHES_PER_NORMAL_IMAGE: Final = 2 * CANDIDATE_COUNT
HARD_PATCHES_PER_IMAGE: Final = 16  # of those, with the highest floors: the discriminant's negative class
COVARIANCE_RIDGE: Final = 1.0  # in whitened units, added to the variance of the negative class
GROUPING_COUNT: Final = 8  # random groupings of the bank's patches into simulated images
MIN_RESPONSE_STD: Final = 0.1  # in whitened units, where one patch has 1
SMALL_SAMPLE_IMAGES: Final = 4  # a std from N images is multiplied by 1 + this / N
MAX_IMAGE_SURPRISAL: Final = -math.log(0.01)  # in validation, so that one image cannot validate a filter alone
MIN_VALIDATION_SURPRISAL: Final = -math.log(0.05)


class NormalImages(NamedTuple):
    """Simulates the candidate patches of a product's training images, which have been deleted.

    A bank is a coreset, so it keeps the unusual normal patches, and their floors are their held-out distances.
    """

    patches: Tensor  # (K, components)
    groups: Tensor  # (simulated images, patches per image): indices into `patches`
    image_count: int
    hard_mean: Tensor  # (components,), of the negative class
    hard_precision: Tensor  # (components, components)

    @classmethod
    def from_bank(cls, bank: MemoryBank) -> Self:
        image_count = min(len(bank.log_distances), len(bank.patches))
        group_size = min(PATCHES_PER_NORMAL_IMAGE, len(bank.patches) // image_count)
        indices = bank.floors.float().argsort(descending=True, stable=True)[: image_count * group_size]
        rng = np.random.default_rng(0)
        groups = np.concatenate([rng.permutation(len(indices)) for _ in range(GROUPING_COUNT)]).reshape(-1, group_size)
        patches = get_components(bank.patches[indices]).cpu()
        hard_patches = patches[: image_count * HARD_PATCHES_PER_IMAGE]
        precision = (hard_patches.T.cov() + COVARIANCE_RIDGE * torch.eye(patches.shape[1])).inverse()
        return cls(patches, torch.from_numpy(groups), image_count, hard_patches.mean(0), precision)


class FilterResponse(NamedTuple):
    z_score: float
    indices: list[int]  # of the patches that gave it


class DefectFilter(NamedTuple):
    direction: Tensor  # (components,), a unit vector
    median: float  # of normal images' largest responses
    std: float

    @classmethod
    def fit(cls, images: Sequence[Tensor], normal: NormalImages) -> Self:
        """Each of the taught `images` is the components of its stored patches."""
        defect_mean = torch.cat(list(images)).mean(0)
        direction = functional.normalize(normal.hard_precision @ (defect_mean - normal.hard_mean), dim=0)
        responses = (normal.patches @ direction)[normal.groups].amax(1).numpy()
        median = float(np.median(responses))
        upper_std = math.sqrt(np.square(responses[responses >= median] - median).mean())
        std = max(upper_std, float(responses.std()), MIN_RESPONSE_STD)
        return cls(direction, median, std * (1 + SMALL_SAMPLE_IMAGES / normal.image_count))

    def compute_response(self, components: Tensor) -> FilterResponse:
        """Return the mean response of the strongest rows of one image's `components`.

        It is standardized by normal images' single largest responses, since the patches of a simulated image are
        independent, and those of a real one are not.
        """
        if len(components) < DEFECT_PATCH_COUNT:
            return FilterResponse(-math.inf, [])
        responses, indices = (components @ self.direction).topk(DEFECT_PATCH_COUNT)
        return FilterResponse((float(responses.mean()) - self.median) / self.std, indices.tolist())


def get_components(whitened_patches: Tensor) -> Tensor:
    """Drop the residual norm, which has no sign and is already part of the distance to the bank."""
    return whitened_patches[:, :-1].float()


def compute_signature(candidates: Tensor) -> Tensor:
    """Reduce the components of an image's candidate patches, farthest from the bank first, to one vector."""
    return candidates[:DEFECT_PATCH_COUNT].mean(0)


def convert_z_to_surprisal(z_scores: ArrayLike) -> Float64Array:
    return np.asarray(np.logaddexp(0, LOGISTIC_STD * np.asarray(z_scores, np.float64)))


def validate_filter(images: Sequence[Tensor], normal: NormalImages) -> bool:
    """Return whether filters fitted to the other `images` tell each held-out one from normal images.

    Each image is the components of its stored patches. The p-values are combined by Fisher's method.
    """
    if len(images) < 2:
        return False
    z_scores = [
        DefectFilter.fit([*images[:index], *images[index + 1 :]], normal).compute_response(image).z_score
        for index, image in enumerate(images)
    ]
    mean_surprisal = float(np.minimum(convert_z_to_surprisal(z_scores), MAX_IMAGE_SURPRISAL).mean())
    return compute_chi_square_surprise(mean_surprisal, 2 * len(images)) >= MIN_VALIDATION_SURPRISAL
