"""Applies users' feedback on top of a memory bank, which it never modifies.

An accepted part can only lower a score, and a taught defect can only raise one.
"""

import math
from collections.abc import Sequence
from typing import Final, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from typica_models.inspection.calibration import Float64Array
from typica_models.inspection.defect_filter import (
    CANDIDATE_COUNT,
    DEFECT_PATCH_COUNT,
    DefectFilter,
    NormalImages,
    compute_signature,
    convert_z_to_surprisal,
    get_components,
    validate_filter,
)
from typica_models.inspection.evidence import compute_patch_log_distances
from typica_models.inspection.feedback_patches import MIN_STORED_PATCHES, decode_patches
from typica_models.inspection.memory_bank import APPROVED_PATCH_WEIGHT, MemoryBank
from typica_models.neighbors.index import NearestNeighborIndex

ACCEPTED_RADIUS: Final = 2  # in patches: how far an accepted mark raises the evidence of layout and color around it
# A filter's evidence is added to the bank's, with which it correlates, so its z-score is discounted.
FILTER_Z_DISCOUNT: Final = 1.2
# Ratios of patches' squared distances to a taught image and to the bank. Unrelated patches are near 1 or above.
MAX_COPY_RATIO, MIN_COPY_RATIO = 0.6, 0.02
COPY_SURPRISAL_PER_HALVING: Final = -math.log(0.01)  # of the ratio: the default threshold
MIN_TYPE_COSINE: Final = 0.4  # between signatures; below it for every label, a defect is of an unknown type
MIN_RELATIVE_COSINE: Final = 0.8  # of the median cosine between a label's held-out image and its other images


class FeedbackResult(NamedTuple):
    distances: NDArray[np.float32]  # as from `MemoryBank.compute_evidence`, lowered where an accepted patch is nearer
    evidence: Float64Array  # (P,): the surprisal that taught defects add; 0 for most patches
    label: str | None  # of the taught defect that the image's most anomalous patches resemble


class FeedbackModel:
    """Immutable and thread-safe."""

    @torch.inference_mode()
    def __init__(self, bank: MemoryBank, entries: Sequence[tuple[str | None, bytes]]) -> None:
        """`entries` pair results of `select_feedback_patches` with their labels, which are None for good parts."""
        self._bank, whitening = bank, bank.whitening
        images = [
            (label, whitening.transform_patches(decode_patches(data, len(whitening.mean)).to(whitening.mean.device)))
            for label, data in entries
        ]
        accepted = [patches for label, patches in images if label is None]
        self._accepted_index = NearestNeighborIndex(torch.cat(accepted)) if accepted else None
        defects = [(label, patches) for label, patches in images if label is not None]
        self._defects = _TaughtDefects(bank, defects) if defects else None

    def score_image(
        self, vectors: Tensor, bank_distances: NDArray[np.float32], mask: NDArray[np.bool_]
    ) -> FeedbackResult:
        """`vectors` (P, D) are one image's features, and `bank_distances` (kinds, P) the bank's evidence on them."""
        patches, distances = self._bank.whitening.transform_image(vectors), bank_distances.copy()
        is_accepted = np.zeros(len(patches), bool)
        if self._accepted_index:
            nearest = APPROVED_PATCH_WEIGHT * self._accepted_index.find_nearest_distances(patches).cpu().numpy()
            is_accepted = nearest < bank_distances[0]
            distances[0, is_accepted] = nearest[is_accepted]
            accepted_grid = np.zeros(mask.shape, np.uint8)
            accepted_grid[mask] = is_accepted
            surround = np.asarray(cv2.dilate(accepted_grid, np.ones((2 * ACCEPTED_RADIUS + 1,) * 2, np.uint8)), bool)
            distances[1:, surround[mask]] = 0
        if self._defects is None:
            return FeedbackResult(distances, np.zeros(len(patches)), None)
        log_distances = compute_patch_log_distances(self._bank, bank_distances).max(0)
        candidates = np.argsort(-log_distances, kind="stable")[:CANDIDATE_COUNT]
        if is_accepted[stored := candidates[:MIN_STORED_PATCHES]].any():
            candidates = stored  # so that no filter sees any patch of an accepted image
        return FeedbackResult(
            distances, *self._defects.score_image(patches, distances[0], candidates[~is_accepted[candidates]])
        )


class _TaughtDefects:
    def __init__(self, bank: MemoryBank, images: Sequence[tuple[str, Tensor]]) -> None:
        """`images` pair labels with whitened patches, most anomalous first."""
        self._labels = [label for label, _ in images]
        # An image with fewer patches repeats them, so that the rows can be grouped by image.
        rows = [patches[torch.arange(DEFECT_PATCH_COUNT) % len(patches)] for _, patches in images]
        self._patch_index = NearestNeighborIndex(torch.cat(rows))
        images_by_label: dict[str, list[Tensor]] = {}
        for label, patches in images:
            images_by_label.setdefault(label, []).append(get_components(patches).cpu())

        normal = NormalImages.from_bank(bank)
        self._filters: list[DefectFilter] = []  # those that passed validation
        self._signature_labels: list[str] = []
        signatures: list[Tensor] = []  # of each image, and of each label as a whole
        min_cosines: list[float] = []
        for label, label_images in images_by_label.items():
            image_signatures = [compute_signature(image) for image in label_images]
            signatures += *image_signatures, torch.stack(image_signatures).sum(0)
            self._signature_labels += [label] * (len(label_images) + 1)
            min_cosines += [_compute_min_cosine(torch.stack(image_signatures))] * (len(label_images) + 1)
            if validate_filter(label_images, normal):
                self._filters.append(DefectFilter.fit(label_images, normal))
        self._signatures = functional.normalize(torch.stack(signatures), dim=1)
        self._min_cosines = torch.tensor(min_cosines)

    def score_image(
        self, patches: Tensor, distances: NDArray[np.float32], candidates: NDArray[np.intp]
    ) -> tuple[Float64Array, str | None]:
        """Return the evidence and the label. `candidates` index the whitened `patches`, most anomalous first."""
        evidence, label = np.zeros(len(patches)), None
        if len(candidates):
            components = get_components(patches[candidates.tolist()]).cpu()
            evidence[candidates] = self._compute_filter_evidence(components)
            cosines = self._signatures @ functional.normalize(compute_signature(components), dim=0)
            if (is_similar := cosines >= self._min_cosines).any():
                label = self._signature_labels[int((cosines * is_similar).argmax())]
        image_index, matched_indices, ratio = self._find_nearest_copy(patches, distances)
        if ratio < MAX_COPY_RATIO:
            surprisal = COPY_SURPRISAL_PER_HALVING * math.log2(MAX_COPY_RATIO / max(ratio, MIN_COPY_RATIO))
            evidence[matched_indices] = np.maximum(evidence[matched_indices], surprisal)
            if ratio < MAX_COPY_RATIO / 2:  # above it, an unrelated strong defect may be nearer than the bank is too
                label = self._labels[image_index]
        return evidence, label

    def _compute_filter_evidence(self, components: Tensor) -> Float64Array:
        """Return 0 up to the median normal response. Each further filter is one more test, so it raises that bound."""
        evidence = np.zeros(len(components))
        if self._filters:
            z_score, indices = max(defect_filter.compute_response(components) for defect_filter in self._filters)
            evidence[indices] = convert_z_to_surprisal(z_score / FILTER_Z_DISCOUNT) - math.log(2 * len(self._filters))
        return np.maximum(0, evidence)

    def _find_nearest_copy(
        self, patches: Tensor, distances: NDArray[np.float32]
    ) -> tuple[int, NDArray[np.intp], float]:
        """Return the index of the nearest taught image, those of the `patches` that match it, and their mean ratio."""
        taught_distances = torch.cat(list(self._patch_index.iterate_distance_blocks(patches))).float().clamp(min=0)
        nearest_distances, nearest_indices = (
            values.cpu().numpy().reshape(-1, DEFECT_PATCH_COUNT) for values in taught_distances.min(0)
        )
        ratios = (nearest_distances / np.maximum(distances[nearest_indices], 1e-6)).mean(1)
        image_index = int(ratios.argmin())
        return image_index, nearest_indices[image_index], float(ratios[image_index])


def _compute_min_cosine(signatures: Tensor) -> float:
    """Return the similarity that a defect needs to get the label of `signatures` (N, components).

    Any two defects on one surface are somewhat alike, so a label whose images are very alike requires more.
    """
    held_out_cosines = functional.cosine_similarity(signatures, signatures.sum(0) - signatures)  # 0 for one image
    return max(MIN_TYPE_COSINE, MIN_RELATIVE_COSINE * float(held_out_cosines.median()))
