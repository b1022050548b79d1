"""Builds and extends a product's memory bank."""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from typica_models.inspection.appearance import MIN_APPEARANCE_IMAGES, AppearanceModel
from typica_models.inspection.calibration import (
    Float64Array,
    ScoreCalibration,
    align_augmented_distances,
    compute_image_log_distance,
)
from typica_models.inspection.coreset import Coreset
from typica_models.inspection.evidence import compute_patch_log_distances
from typica_models.inspection.memory_bank import MemoryBank, compute_bank_capacity
from typica_models.inspection.near_duplicates import Indices
from typica_models.inspection.part_window import PartWindow
from typica_models.inspection.patches import PatchFeatures
from typica_models.inspection.screening import Screening, screen_images
from typica_models.inspection.whitening import Whitening
from typica_models.neighbors.index import NearestNeighborIndex
from typica_models.neighbors.k_center import select_k_centers
from typica_models.parallel import map_in_parallel

type ProgressCallback = Callable[[float], None]

MIN_TRAINING_IMAGES: Final = 8
CORESET_FRACTION: Final = 0.93  # of a bank's capacity; the rest is reserved for the patches of approved images
MIN_LEAVE_ONE_OUT_PARTS: Final = 48  # with fewer, each part biases the whitening, so calibration refits it per fold
FOLD_COUNT: Final = 4
MIN_FOLD_TRAINING_IMAGES: Final = 4  # leaves a patch a second nearest image besides its source and one near-duplicate
MAX_INLIER_Z_SCORE: Final = 2.5  # under a bank's calibration; an added image above it does not count as normal


def train_memory_bank(
    images: Sequence[PatchFeatures],
    is_approved: Sequence[bool],
    base_bank: MemoryBank | None = None,
    arrival_order: Sequence[int] | None = None,
    report_progress: ProgressCallback = lambda _: None,
    *,
    is_augmented: Sequence[bool] | None = None,
    window: PartWindow | None = None,
) -> MemoryBank:
    """Extend `base_bank` with `images`, or build a new bank from at least `MIN_TRAINING_IMAGES` distinct ones.

    Most of `images` must be normal. Those with `is_approved` are declared normal by a user, and pass afterwards.
    `arrival_order` gives the position at which each image arrived, if that differs from its index.
    `report_progress` is called with the fraction completed, which ends at 1. `is_augmented` marks the results of
    `augment_image`, and `window` is the one to which the images of a new bank were cropped.
    """
    if base_bank:
        bank = _extend_bank(base_bank, [image.vectors for image in images])
    else:
        positions = np.array(arrival_order or range(len(images)))
        augmented_mask = np.array(is_augmented or [False] * len(images))
        bank = _build_bank(images, positions, np.array(is_approved), augmented_mask, window, report_progress)
    for image, is_image_approved in zip(images, is_approved, strict=True):
        if is_image_approved:
            bank = _add_approved_patches(bank, image)
    report_progress(1.0)
    return bank


def _build_bank(
    features: Sequence[PatchFeatures],
    arrival_order: Indices,
    is_approved: NDArray[np.bool_],
    is_augmented: NDArray[np.bool_],
    window: PartWindow | None,
    report_progress: ProgressCallback,
) -> MemoryBank:
    images = [image.vectors for image in features]
    screening = screen_images(images, arrival_order)
    report_progress(0.2)
    whitening, coreset = _fit_coreset(images, arrival_order, screening)
    report_progress(0.4)
    whitened_images = whitening.transform_images(images)
    # Near-duplicates arrive consecutively, so folds in order of arrival leave the most training images.
    order = np.argsort(arrival_order) if screening.distinct_part_count < len(images) else np.arange(len(images))
    folds = np.array_split(order, FOLD_COUNT)
    if screening.distinct_part_count < MIN_LEAVE_ONE_OUT_PARTS:
        log_distances = _compute_cross_validated_distances(
            images, arrival_order, screening, folds, lambda fraction: report_progress(0.4 + 0.5 * fraction)
        )
    else:
        log_distances = _compute_leave_one_out_distances(whitened_images, screening.normal_indices, coreset)
    log_distances = align_augmented_distances(log_distances, is_augmented)
    # Approved images were selected for having been flagged, so they are a biased sample for calibration.
    if MIN_TRAINING_IMAGES <= (~is_approved).sum() < len(images):
        unbiased_calibration = ScoreCalibration.fit(log_distances[~is_approved])
        log_distances = log_distances[~is_approved | _is_inlier(unbiased_calibration, log_distances)]
    appearance = None
    if features[0].colors is not None and len(screening.normal_indices) >= MIN_APPEARANCE_IMAGES:
        appearance = AppearanceModel.fit(features, whitened_images, screening, folds, is_augmented)
    return MemoryBank(whitening, coreset.patches, coreset.floors, log_distances, appearance, window)


def _fit_coreset(images: Sequence[Tensor], arrival_order: Indices, screening: Screening) -> tuple[Whitening, Coreset]:
    whitening = Whitening.fit([images[index] for index in screening.whitening_indices])
    whitened_images = whitening.transform_images([images[index] for index in screening.normal_indices])
    max_patch_count = round(CORESET_FRACTION * compute_bank_capacity(whitening))
    return whitening, Coreset.from_images(whitened_images, arrival_order[screening.normal_indices], max_patch_count)


def _compute_cross_validated_distances(
    images: Sequence[Tensor],
    arrival_order: Indices,
    screening: Screening,
    folds: Sequence[Indices],
    report_progress: ProgressCallback,
) -> Float64Array:
    """Return each image's log distance to a bank that was built without its fold and their near-duplicates."""
    log_distances = np.empty(len(images))
    for fold_number, fold in enumerate(folds, 1):
        training_set = screening.exclude_fold(fold, MIN_FOLD_TRAINING_IMAGES)
        whitening, coreset = _fit_coreset(images, arrival_order, training_set)
        index = NearestNeighborIndex(coreset.patches)
        for image_index in fold:
            distances = index.find_nearest_distances(whitening.transform_image(images[image_index]), coreset.floors)
            log_distances[image_index] = compute_image_log_distance(distances.cpu().numpy())
        report_progress(fold_number / FOLD_COUNT)
    return log_distances


def _compute_leave_one_out_distances(
    whitened_images: list[Tensor], normal_indices: list[int], coreset: Coreset
) -> Float64Array:
    """Return each image's log distance to `coreset`, with its own patches replaced by the nearest of other images.

    Removing them without replacement would leave gaps that no new image encounters, and set the threshold too high.
    """
    replacements, nearest_columns = coreset.patches.clone(), coreset.distances.argmin(1)
    for column, image_index in enumerate(normal_indices):
        if (is_nearest := nearest_columns == column).any():
            patches = whitened_images[image_index]
            nearest_indices = NearestNeighborIndex(patches).find_nearest_indices(coreset.patches[is_nearest])
            replacements[is_nearest] = patches[nearest_indices]
    full_index, replacement_index = NearestNeighborIndex(coreset.patches), NearestNeighborIndex(replacements)

    def compute_held_out_distance(image_index: int) -> float:
        index, floors = full_index, coreset.floors
        if image_index in normal_indices:
            column = normal_indices.index(image_index)
            index = full_index.replace_references(coreset.source_images == column, replacement_index)
            floors = coreset.compute_floors_without(column)
        distances = index.find_nearest_distances(whitened_images[image_index], floors)
        return compute_image_log_distance(distances.cpu().numpy())

    return np.array(map_in_parallel(compute_held_out_distance, range(len(whitened_images)), replacements.device))


def _extend_bank(bank: MemoryBank, images: Sequence[Tensor]) -> MemoryBank:
    """Add those of `images` that `bank` scores as inliers. Its whitening is kept, since its own images are deleted."""
    whitened_images = bank.whitening.transform_images(images)
    distances = [bank.compute_distances(image).cpu().numpy() for image in whitened_images]
    log_distances = np.array([compute_image_log_distance(image_distances) for image_distances in distances])
    if not len(inliers := np.flatnonzero(_is_inlier(bank.calibration, log_distances))):
        return bank
    patches = torch.cat([bank.patches, *(whitened_images[index] for index in inliers)])
    # A new patch's floor is half its squared distance to the bank, so that one image cannot make its own defect normal.
    new_distances = torch.tensor(np.concatenate([distances[index] for index in inliers]), device=patches.device)
    floors = torch.cat([bank.floors, (new_distances / 2 + 1e-3).bfloat16()])
    max_patch_count = max(len(bank.patches), round(CORESET_FRACTION * compute_bank_capacity(bank.whitening)))
    patches, floors = _subsample_patches(patches, floors, max_patch_count)
    # A bank with an appearance model was calibrated on augmented images, and these unmodified ones must not undo that.
    all_distances = np.append(bank.log_distances, log_distances[inliers])
    is_augmented = (np.arange(len(all_distances)) < len(bank.log_distances)) & (bank.appearance is not None)
    return bank.replace_patches(patches, floors, align_augmented_distances(all_distances, is_augmented))


def _add_approved_patches(bank: MemoryBank, image: PatchFeatures) -> MemoryBank:
    """Add, with a floor of 0, each patch that any evidence puts beyond the calibration's median image distance."""
    distances = bank.compute_evidence(image.add_batch_axis())[0].cpu().numpy()
    is_anomalous = compute_patch_log_distances(bank, distances).max(0) > bank.calibration.median
    whitened_image = bank.whitening.transform_image(image.vectors)
    new_patches = whitened_image[torch.tensor(is_anomalous, device=whitened_image.device)]
    if not len(new_patches):
        return bank
    patches = torch.cat([bank.patches, new_patches])
    floors = torch.cat([bank.floors, new_patches.new_zeros(len(new_patches))])
    if len(patches) > (capacity := compute_bank_capacity(bank.whitening)):
        patches, floors = _subsample_patches(patches, floors, round(capacity * (1 + CORESET_FRACTION) / 2))
    return bank.replace_patches(patches, floors, bank.log_distances)


def _subsample_patches(patches: Tensor, floors: Tensor, max_count: int) -> tuple[Tensor, Tensor]:
    """Return at most `max_count` patches and their floors. Approved patches are all kept, up to half of `max_count`."""
    approved, others = (floors == 0).nonzero()[:, 0], (floors != 0).nonzero()[:, 0]
    approved = approved[select_k_centers(patches[approved], max(max_count // 2, max_count - len(others)))]
    selected = torch.cat([approved, others[select_k_centers(patches[others], max_count - len(approved))]])
    return patches[selected], floors[selected]


def _is_inlier(calibration: ScoreCalibration, log_distances: Float64Array) -> NDArray[np.bool_]:
    return log_distances < calibration.median + MAX_INLIER_Z_SCORE * calibration.std
