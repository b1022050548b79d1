"""Feedback on a memory bank, with synthetic patch features."""

import numpy as np
import pytest
import torch

from tests.models.inspection.synthetic import FALSE_ALARM_RATE, GRID, MASK, make_images, to_features, train_bank
from typica_models.inspection import PatchFeatures
from typica_models.inspection.feedback import FeedbackModel
from typica_models.inspection.feedback_patches import decode_patches, select_feedback_patches
from typica_models.inspection.memory_bank import validate_bank_snapshot
from typica_models.inspection.scoring import score_patch_batch
from typica_models.snapshots import deserialize_snapshot, serialize_snapshot

DIMENSION = 48


@pytest.fixture(scope="module")
def bank():
    return train_bank(make_images(48))


def make_defective_images(count, seed, defect_types=(0,), strength=1.0):
    """Each image has the next of `defect_types`, on 2×2 patches at a random position."""
    rng, images = np.random.default_rng(seed), make_images(count, seed)
    for index, image in enumerate(images):
        offset = np.random.default_rng(200 + defect_types[index % len(defect_types)]).normal(0, strength, DIMENSION)
        row, column = rng.integers(0, np.subtract(GRID, 1))
        image.view(*GRID, -1)[row : row + 2, column : column + 2] += torch.tensor(offset).bfloat16()
    return images


def build_entries(bank, images, label=None):
    return [(label, select_feedback_patches(bank, image, is_defect=label is not None)) for image in to_features(images)]


def inspect_with_feedback(bank, entries, images):
    features = PatchFeatures(torch.stack(images), MASK)
    return score_patch_batch(
        features, {0: bank}, FALSE_ALARM_RATE, {0: FeedbackModel(bank, entries)} if entries else {}
    )


def compute_scores(bank, entries, images):
    return np.array([result.score for result in inspect_with_feedback(bank, entries, images)])


@pytest.mark.parametrize("seed", range(3))
def test_good_parts_only_lower_scores_and_defects_only_raise_them(bank, seed):
    given = make_defective_images(6, 10 + seed, (0, 1))
    images = [*given, *make_images(8, 20 + seed), *make_defective_images(8, 30 + seed, (0, 1, 2))]
    baseline = compute_scores(bank, [], images)
    assert (compute_scores(bank, build_entries(bank, given), images) <= baseline).all()
    assert (compute_scores(bank, build_entries(bank, given, "dent"), images) >= baseline).all()


def test_a_taught_image_fails_however_faint_its_defect_and_good_ones_keep_their_scores(bank):
    taught, good = make_images(1, 1), make_images(32, 2)
    entries = build_entries(bank, taught, "invisible")
    (result,) = inspect_with_feedback(bank, entries, taught)
    assert (result.is_flagged, result.defect_type, bool(result.regions)) == (True, "invisible", True)
    assert compute_scores(bank, entries, good) == pytest.approx(compute_scores(bank, [], good))


def test_taught_defects_reveal_new_ones_of_their_type(bank):
    entries = build_entries(bank, make_defective_images(6, 1, strength=0.5), "dent")
    faint, good = make_defective_images(40, 2, strength=0.25), make_images(100, 3)
    before, after = ((compute_scores(bank, given, faint) >= 1).mean() for given in ([], entries))
    assert after >= before + 0.2
    assert (compute_scores(bank, entries, good) >= 1).mean() <= 0.04


def test_good_images_that_are_taught_as_defects_fail_validation(bank):
    entries, images = build_entries(bank, make_images(8, 1), "mistake"), make_images(64, 2)
    assert compute_scores(bank, entries, images) == pytest.approx(compute_scores(bank, [], images))


def test_a_defect_gets_the_label_of_its_type_or_none(bank):
    entries = [
        *build_entries(bank, make_defective_images(3, 1, (0,)), "dent"),
        *build_entries(bank, make_defective_images(1, 2, (1,)), "stain"),
    ]
    results = inspect_with_feedback(bank, entries, [*make_defective_images(3, 3, (0, 1, 2)), *make_images(1, 4)])
    assert [result.is_flagged for result in results] == [True, True, True, False]
    assert [result.defect_type for result in results] == ["dent", "stain", None, None]


def test_an_accepted_part_passes_although_it_resembles_taught_defects_and_after_a_rebuild(bank):
    accepted, *taught = make_defective_images(5, 1)
    entries = build_entries(bank, taught, "dent") + build_entries(bank, [accepted])
    for current_bank in (bank, train_bank(make_images(64, 5))):
        assert (compute_scores(current_bank, entries, [accepted, *taught]) >= 1).tolist() == [False] + [True] * 4


def test_a_similar_product_does_not_pass_a_taught_defect(bank):
    taught = make_images(1, 1)
    banks = {0: bank, 1: train_bank(make_images(16, 6))}
    features = PatchFeatures(torch.stack(taught), MASK)
    nearest = score_patch_batch(features, banks, FALSE_ALARM_RATE)[0].environment
    feedback_models = {nearest: FeedbackModel(banks[nearest], build_entries(banks[nearest], taught, "dent"))}
    assert score_patch_batch(features, banks, FALSE_ALARM_RATE, feedback_models)[0].defect_type == "dent"


@pytest.mark.parametrize("threshold", [0.05, 0.5, 1, 3, 1000])
def test_a_result_has_regions_exactly_if_it_reaches_the_threshold(bank, threshold):
    entries = build_entries(bank, make_defective_images(4, 1), "dent")
    for result in inspect_with_feedback(bank, entries, make_defective_images(20, 2, strength=0.3) + make_images(20, 3)):
        result = result._replace(threshold=threshold)
        assert bool(result.regions) == result.is_flagged == (result.score >= threshold)
        assert not result.is_flagged or result.heat_map.max() >= 0.5


@pytest.mark.parametrize("data", [b"", b"x" * 53, b"\xff" * 52])
def test_invalid_patches_are_refused(data):
    with pytest.raises(ValueError, match="patch"):
        decode_patches(data, DIMENSION)


def test_a_snapshot_with_any_wrong_tensor_is_refused(bank):
    validate_bank_snapshot(bank.to_bytes(), DIMENSION)
    _, tensors = deserialize_snapshot("patches", bank.to_bytes())
    for name, tensor in tensors.items():
        for wrong_tensor in (torch.atleast_1d(tensor)[:1], tensor[None], tensor.long(), tensor + 1e12):
            with pytest.raises(ValueError, match=r"memory bank|values to unpack"):
                validate_bank_snapshot(serialize_snapshot("patches", {}, tensors | {name: wrong_tensor}), DIMENSION)
