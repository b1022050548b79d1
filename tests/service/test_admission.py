"""Which streamed images may train an existing memory bank, and how inspection results become verdicts."""

import numpy as np
import pytest

from typica_models.inspection import InspectionResult
from typica_service.domain.structs import replace
from typica_service.features.inspection.admission import MAX_OUTLIER_FRACTION, select_training_images
from typica_service.features.inspection.scores import build_scores
from typica_service.features.timeline.replies import pack_predictions, unpack_predictions
from typica_service.storage.records.environments import Environment
from typica_service.storage.stream import Stream


def make_result(score):
    return InspectionResult(0, 1.0, score, 1 - 0.01**score, np.zeros((1, 1, 1), np.float32))


def select_in_batches(scores, batch_size, bank_image_count=16):
    admitted, outlier_bits = [], 0
    for start in range(0, len(scores), batch_size):
        indices, outlier_bits = select_training_images(
            [make_result(score) for score in scores[start : start + batch_size]],
            outlier_bits,
            bank_image_count=bank_image_count,
            sample_count=bank_image_count + len(admitted),
            outlier_count=sum(scores[index] >= 1 for index in admitted),
        )
        admitted += [start + index for index in indices]
    return admitted


@pytest.mark.parametrize("defect_rate", [0.02, 0.1, 0.3, 1.0])
@pytest.mark.parametrize("seed", range(5))
def test_outliers_stay_a_small_fraction_however_images_are_batched(seed, defect_rate):
    scores = np.where(np.random.default_rng(seed).random(200) < defect_rate, 1.3, 0.2).tolist()
    admitted = select_in_batches(scores, 200)
    assert select_in_batches(scores, 1) == select_in_batches(scores, 7) == admitted
    assert sum(scores[index] >= 1 for index in admitted) <= max(2, MAX_OUTLIER_FRACTION * (16 + len(admitted)))


def test_isolated_outliers_are_admitted_unless_a_mature_bank_scores_them_high():
    scores = [0.2] * 30 + [1.3] + [0.2] * 30 + [2.5]
    assert select_in_batches(scores, 16) == list(range(62))
    assert select_in_batches(scores, 16, bank_image_count=32) == list(range(61))


def test_training_pauses_during_a_run_of_a_borderline_defect():
    admitted = select_in_batches([1.1, 0.9] * 30 + [0.2] * 30, 16)
    assert not set(admitted) & set(range(8, 60))
    assert set(admitted) >= set(range(80, 90))


@pytest.mark.parametrize(
    ("score", "verdict"), [(0.9999994, "pass"), (0.9999996, "fail"), (1 - 1e-12, "fail"), (1.0, "fail")]
)
def test_rounding_never_makes_a_score_contradict_its_verdict(score, verdict):
    stream = replace(Stream.create_empty("line", ""), environments={0: Environment(0, 0, 0, "normal")})
    scores = build_scores(stream, [make_result(score)])
    (prediction,) = unpack_predictions(pack_predictions(scores.predictions, {}), None, scores.regions, scores.verdicts)
    assert (prediction.verdict, prediction.score < 1) == (verdict, verdict == "pass")
