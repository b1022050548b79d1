"""Matches images to products, and computes their anomaly scores. Everything here runs in the calling thread."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Final, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from typica_models.images import Pixels, Polygons
from typica_models.inspection.evidence import EVIDENCE_KINDS, combine_log_distances, compute_patch_log_distances
from typica_models.inspection.feedback import FeedbackModel, FeedbackResult
from typica_models.inspection.memory_bank import MemoryBank
from typica_models.inspection.part_window import WHOLE_IMAGE, Box
from typica_models.inspection.patches import PatchFeatures, extract_patch_features, split_into_batches
from typica_models.inspection.regions import Region, expand_to_image, find_regions
from typica_models.thresholds import flag_scores

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone

MAX_CANDIDATE_COUNT: Final = 3  # products that an image is compared with before it is flagged
MAX_CANDIDATE_RATIO: Final = 4.0  # of a candidate's squared distance, by mean patch, to the nearest product's


class InspectionResult(NamedTuple):
    environment: int
    probability: float  # that the image shows the product of `environment`
    score: float  # the anomaly score, which does not depend on `threshold`
    percentile: float
    evidence_scores: NDArray[np.float32]  # (kinds, rows, columns), as in `EVIDENCE_KINDS`; 0 for ignored patches
    similar_label: str | None = None  # of the taught defect that the image resembles, whatever its score
    threshold: float = 1.0
    view_box: Box = WHOLE_IMAGE  # the area of the image that the patches cover

    @property
    def patch_scores(self) -> NDArray[np.float32]:
        return np.asarray(self.evidence_scores.max(0))

    @property
    def is_flagged(self) -> bool:
        return bool(flag_scores(self.score, self.threshold))

    @property
    def defect_type(self) -> str | None:
        return self.similar_label if self.similar_label and self.is_flagged else None

    @property
    def regions(self) -> list[Region]:
        """Highest score first; empty unless `is_flagged`."""
        return find_regions(self.evidence_scores, self.view_box, self.score, self.threshold) if self.is_flagged else []

    @property
    def heat_map(self) -> NDArray[np.float32]:
        """`patch_scores` over the whole image, mapped to 0..1 with `threshold` at 0.5."""
        return expand_to_image(self.patch_scores / (self.threshold + self.patch_scores), self.view_box)


class _Candidate(NamedTuple):
    environment: int
    probability: float


def inspect_images(
    backbone: Backbone,
    images: Sequence[Pixels],
    memory_banks: Mapping[int, MemoryBank],
    false_alarm_rate: float,
    ignore: Polygons = (),
) -> list[InspectionResult]:
    """Return a result for each of `images`, which come from `create_view` with the banks' window.

    `memory_banks` are keyed by environment, and are on the backbone's device. Consecutive images of one size share a
    forward pass, up to `backbone.get_batch_size(size)`.
    """
    return [
        result
        for batch in split_into_batches(backbone, images)
        for result in score_patch_batch(extract_patch_features(backbone, batch, ignore), memory_banks, false_alarm_rate)
    ]


def score_patches(
    features: PatchFeatures, memory_banks: Mapping[int, MemoryBank], false_alarm_rate: float
) -> InspectionResult:
    """Like `score_patch_batch`, for the features of one image."""
    return score_patch_batch(features.add_batch_axis(), memory_banks, false_alarm_rate)[0]


@torch.inference_mode()
def score_patch_batch(
    features: PatchFeatures,
    memory_banks: Mapping[int, MemoryBank],
    false_alarm_rate: float,
    feedback_models: Mapping[int, FeedbackModel] = {},
) -> list[InspectionResult]:
    """Score each image against its nearest product, unless it scores 1 or more there and under 1 in a similar one.

    A match with a taught defect of the nearest product is final. The limit of 1 is fixed, so that no score depends on a
    stream's threshold.

    With one bank, the batch takes one transfer to the CPU. With several it takes one to rank them, and one for each
    rank that is tried. Neither depends on the batch size. `feedback_models` add transfers for each image.
    """
    candidates = _rank_products(features.vectors, memory_banks)
    results: dict[int, InspectionResult] = {}
    pending = list(range(len(candidates)))
    rank = 0
    while pending:
        environments = [candidates[index][rank].environment for index in pending]
        distances = _compute_distances(features, dict(zip(pending, environments, strict=True)), memory_banks)
        for index, environment in zip(pending, environments, strict=True):
            feedback = FeedbackResult(distances[index], np.zeros(distances[index].shape[1]), None)
            if feedback_model := feedback_models.get(environment):
                feedback = feedback_model.score_image(features.vectors[index], distances[index], features.mask)
            bank = memory_banks[environment]
            result = _build_result(candidates[index][rank], feedback, features.mask, bank, false_alarm_rate)
            if rank == 0 or result.score < 1:
                results[index] = result
            if feedback.evidence.max(initial=0) >= -math.log(false_alarm_rate):
                candidates[index] = candidates[index][: rank + 1]
        rank += 1
        pending = [index for index in pending if results[index].score >= 1 and rank < len(candidates[index])]
    return list(results.values())


def _rank_products(vectors: Tensor, memory_banks: Mapping[int, MemoryBank]) -> list[list[_Candidate]]:
    """Return the candidate products of each image in `vectors` (N, P, D), nearest mean patch first."""
    if len(memory_banks) == 1:
        return [[_Candidate(next(iter(memory_banks)), 1.0)]] * len(vectors)
    image_means = vectors.float().mean(1).nan_to_num()  # (N, D)
    columns = [(image_means - bank.whitening.mean).square().sum(1) for bank in memory_banks.values()]
    rankings = []
    for row in torch.stack(columns, 1).tolist():
        distances = {environment: distance + 1e-9 for environment, distance in zip(memory_banks, row, strict=True)}
        nearest = sorted(distances, key=distances.__getitem__)[:MAX_CANDIDATE_COUNT]
        total_weight = sum(distance**-2 for distance in distances.values())
        rankings.append(
            [
                _Candidate(environment, distances[environment] ** -2 / total_weight)
                for environment in nearest
                if distances[environment] <= MAX_CANDIDATE_RATIO * distances[nearest[0]]
            ]
        )
    return rankings


def _compute_distances(
    features: PatchFeatures, environment_by_image: Mapping[int, int], memory_banks: Mapping[int, MemoryBank]
) -> dict[int, NDArray[np.float32]]:
    """Return the squared distances (kinds, P) of each image in `environment_by_image`, in one transfer to the CPU."""
    image_indices: list[int] = []
    blocks: list[Tensor] = []
    for environment in dict.fromkeys(environment_by_image.values()):
        indices = [index for index, assigned in environment_by_image.items() if assigned == environment]
        selected = features.select_images(torch.tensor(indices, device=features.vectors.device))
        blocks += memory_banks[environment].compute_evidence(selected).unbind()
        image_indices += indices
    distances = np.split(torch.cat(blocks).cpu().numpy(), np.cumsum([len(block) for block in blocks[:-1]], dtype=int))
    return dict(zip(image_indices, distances, strict=True))


def _build_result(
    candidate: _Candidate, feedback: FeedbackResult, mask: NDArray[np.bool_], bank: MemoryBank, false_alarm_rate: float
) -> InspectionResult:
    distances, taught_evidence, label = feedback
    bank_surprisal = float(bank.calibration.compute_surprisal(combine_log_distances(bank, distances)))
    surprisal, alarm_surprisal = bank_surprisal + float(taught_evidence.max(initial=0)), -math.log(false_alarm_rate)
    surprisals = np.zeros((len(EVIDENCE_KINDS), *mask.shape))
    surprisals[: len(distances), mask] = bank.calibration.compute_surprisal(
        compute_patch_log_distances(bank, distances)
    )
    # A patch with taught evidence scores what the image would on that evidence, so the regions show its cause.
    surprisals[-1, mask] = (taught_evidence > 0) * (bank_surprisal + taught_evidence)
    evidence_scores = (surprisals / alarm_surprisal).astype(np.float32)
    score, percentile = surprisal / alarm_surprisal, -math.expm1(-surprisal)
    return InspectionResult(candidate.environment, candidate.probability, score, percentile, evidence_scores, label)
