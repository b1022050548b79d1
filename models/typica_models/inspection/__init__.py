"""Defect detection and localization: each patch of an image is compared with a memory bank of normal patches."""

from typica_models.inspection.memory_bank import MemoryBank
from typica_models.inspection.patches import (
    PATCH_SIDE,
    PatchFeatures,
    extract_patch_features,
    get_patch_space,
    map_patch_features,
    resize_to_patch_grid,
)
from typica_models.inspection.regions import Region
from typica_models.inspection.scoring import InspectionResult, inspect_images, score_patches
from typica_models.inspection.training import MIN_TRAINING_IMAGES, train_memory_bank

__all__ = [
    "MIN_TRAINING_IMAGES",
    "PATCH_SIDE",
    "InspectionResult",
    "MemoryBank",
    "PatchFeatures",
    "Region",
    "extract_patch_features",
    "get_patch_space",
    "inspect_images",
    "map_patch_features",
    "resize_to_patch_grid",
    "score_patches",
    "train_memory_bank",
]
