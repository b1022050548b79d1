"""Synthetic patch features, so that the memory bank is tested without a backbone."""

import numpy as np
import torch

from typica_models.inspection import PatchFeatures, train_memory_bank
from typica_models.inspection.scoring import score_patch_batch

GRID = (6, 8)  # training time is quadratic in the patch count
PATCH_COUNT = GRID[0] * GRID[1]
MASK = np.ones(GRID, bool)
FALSE_ALARM_RATE = 0.01


def make_images(count, seed=0, product=0, dimension=48):
    """Each patch position of `product` has its own mean vector, to which an image adds noise."""
    means = np.random.default_rng(product).normal(0, 1, (PATCH_COUNT, dimension))
    means += np.random.default_rng(product + 100).normal(0, 0.5, dimension)
    noise = np.random.default_rng([product, seed]).normal(0, 0.3, (count, *means.shape))
    return list(torch.tensor(means + noise).bfloat16())


def add_defect(image, defect_type=0):
    """Return a copy of `image` with an offset on the patches of rows 2 and 3 and columns 5 and 6."""
    offset = torch.tensor(np.random.default_rng(defect_type + 200).normal(0, 1, image.shape[1]))
    grid = image.clone().view(*GRID, -1)
    grid[2:4, 5:7] += offset.bfloat16()
    return grid.flatten(0, 1)


def to_features(images):
    """Wrap vectors without colors, so that a bank has no appearance model."""
    return [PatchFeatures(image, np.ones((1, len(image)), bool)) for image in images]


def train_bank(images, base_bank=None, approved_count=0, **options):
    """The last `approved_count` of `images` are approved."""
    is_approved = [index >= len(images) - approved_count for index in range(len(images))]
    return train_memory_bank(to_features(images), is_approved, base_bank, **options)


def score_images(banks, images):
    return score_patch_batch(PatchFeatures(torch.stack(images), MASK), banks, FALSE_ALARM_RATE)


def compute_scores(bank, images):
    return np.array([result.score for result in score_images({0: bank}, images)])
