import numpy as np
import pytest
import torch

from tests.models.inspection.synthetic import (
    FALSE_ALARM_RATE,
    MASK,
    PATCH_COUNT,
    add_defect,
    compute_scores,
    make_images,
    score_images,
    train_bank,
)
from typica_models.inspection import (
    PATCH_SIDE,
    MemoryBank,
    PatchFeatures,
    resize_to_patch_grid,
    score_patches,
)
from typica_models.inspection.calibration import ScoreCalibration
from typica_models.inspection.memory_bank import compute_bank_capacity
from typica_models.snapshots import deserialize_snapshot


@pytest.fixture(scope="module")
def bank():
    return train_bank(make_images(48))


def make_frames(parts, frames_per_part, noise_std):
    """Return consecutive frames of each of `parts`, which differ by noise, as those of a moving part do."""
    rng = np.random.default_rng(0)
    return [
        (part + torch.tensor(rng.normal(0, noise_std, part.shape))).bfloat16()
        for part in parts
        for _ in range(frames_per_part)
    ]


@pytest.mark.parametrize("image_count", [8, 20, 64])
def test_normal_images_pass_and_a_defect_is_localized(image_count):
    bank = train_bank(make_images(image_count))
    assert np.mean(compute_scores(bank, make_images(200, 1)) >= 1) <= 0.03
    result = score_patches(PatchFeatures(add_defect(make_images(1, 1)[0]), MASK), {0: bank}, FALSE_ALARM_RATE)
    assert result.score >= 1
    assert [region.box for region in result.regions] == [(5 / 8, 2 / 6, 7 / 8, 4 / 6)]


@pytest.mark.parametrize("seed", range(3))
def test_a_defect_that_recurs_in_the_training_set_is_still_flagged(seed):
    images = make_images(64, seed)
    for index in np.random.default_rng(seed).choice(64, 4, replace=False):
        images[index] = defective = add_defect(images[index])
    assert compute_scores(train_bank(images), [defective, add_defect(make_images(1, 9)[0])]).min() >= 1


def test_an_offset_of_the_whole_image_is_removed_up_to_the_usual_size():
    offsets = torch.tensor(np.random.default_rng(0).normal(0, 0.3, (60, 48))).bfloat16()
    images = [image + offset for image, offset in zip(make_images(60), offsets, strict=True)]
    bank, image = train_bank(images[:48]), make_images(1, seed=1)[0]
    plain, shifted, far = compute_scores(bank, [image, image + offsets[50], image + 5 * offsets[50]])
    assert shifted == pytest.approx(plain, abs=0.05)
    assert far > 1


def test_near_duplicates_do_not_lower_the_threshold():
    noises = torch.tensor(np.random.default_rng(0).normal(0, 0.05, (4, PATCH_COUNT, 48))).bfloat16()
    bank = train_bank([image + noise for image in make_images(16) for noise in noises])
    assert np.mean(compute_scores(bank, make_images(100, 1)) >= 1) <= 0.05


@pytest.mark.parametrize(("part_count", "frames_per_part"), [(16, 6), (7, 6), (10, 12)])
def test_consecutive_frames_of_each_part_do_not_lower_the_threshold(part_count, frames_per_part):
    frames = make_frames(make_images(part_count), frames_per_part, 0.3)
    new_parts = make_frames(make_images(100, 1), 1, 0.3)
    order = np.random.default_rng(0).permutation(len(frames)).tolist()
    bank = train_bank([frames[position] for position in order], arrival_order=order)
    assert np.mean(compute_scores(bank, new_parts) >= 1) <= 0.03
    assert compute_scores(bank, [add_defect(add_defect(new_parts[0]))]) >= 1


def test_a_lot_of_one_variant_is_not_treated_as_frames_of_one_part():
    offsets = torch.tensor(np.random.default_rng(0).normal(0, 0.25, (6, PATCH_COUNT, 48))).bfloat16()
    images = [image + offset for lot, offset in enumerate(offsets) for image in make_images(16, lot)]
    shuffled_order = np.random.default_rng(0).permutation(len(images)).tolist()
    expected = train_bank(images, arrival_order=shuffled_order).calibration
    assert train_bank(images).calibration == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("seed", range(12))
def test_random_runs_of_few_parts_give_a_serializable_bank(seed):
    rng = np.random.default_rng(seed)
    runs = [make_frames([part], rng.integers(1, 6), rng.choice([0.01, 0.2])) for part in make_images(20, seed)]
    images = [image for run in runs for image in run][: rng.integers(8, 20)]
    assert np.isfinite(compute_scores(MemoryBank.from_bytes(train_bank(images).to_bytes()), make_images(2, 99))).all()


@pytest.mark.parametrize("is_rebuilt", [True, False])
def test_an_approved_image_passes_and_other_defects_do_not(bank, is_rebuilt):
    approved, other = (add_defect(image, defect_type) for defect_type, image in enumerate(make_images(2, 1)))
    if is_rebuilt:
        updated = train_bank([*make_images(48), approved], approved_count=1)
    else:
        updated = train_bank([approved], bank, approved_count=1)
    assert (compute_scores(updated, [approved, other]) >= 1).tolist() == [False, True]
    assert updated.calibration.median == pytest.approx(bank.calibration.median, abs=0.02)


def test_extending_a_bank_skips_an_unapproved_defect(bank):
    defective = add_defect(make_images(1, 1)[0])
    updated = train_bank([*make_images(8, 2), defective], bank)
    assert compute_scores(updated, [defective]) >= 1
    assert len(updated.log_distances) == len(bank.log_distances) + 8


def test_a_full_bank_stays_within_four_megabytes_and_keeps_approved_patches():
    bank = train_bank(make_images(144, dimension=400))
    approved = [make_images(1, product=product, dimension=400)[0] for product in range(1, 33)]
    updated = train_bank(approved, bank, approved_count=len(approved))
    assert len(bank.patches) + len(approved) * PATCH_COUNT > compute_bank_capacity(updated.whitening)
    assert len(updated.to_bytes()) <= 4_000_000
    assert compute_scores(updated, [*approved, *make_images(4, 1, dimension=400)]).max() < 1


def test_training_is_deterministic_and_serialization_is_lossless(bank):
    probes = [*make_images(3, 1), add_defect(make_images(1, 1)[0])]
    for other in (train_bank(make_images(48)), MemoryBank.from_bytes(bank.to_bytes())):
        np.testing.assert_array_equal(compute_scores(other, probes), compute_scores(bank, probes))


def test_stored_names_include_those_of_released_banks(bank):
    _, tensors = deserialize_snapshot("patches", bank.to_bytes())
    assert tensors.keys() == {"bank", "floors", "levels", "mean", "directions", "scales", "max_offset"}


def test_progress_increases_to_one():
    progress = []
    train_bank(make_images(8), report_progress=progress.append)
    assert progress == sorted(set(progress))
    assert (len(progress), progress[-1]) == (7, 1)


def test_identical_images_give_finite_scores():
    constant = torch.ones(PATCH_COUNT, 48).bfloat16()
    normal_score, defect_score = compute_scores(train_bank([constant] * 8), [constant, add_defect(constant)])
    assert 0 <= normal_score < 1 <= defect_score < np.inf


def test_each_image_is_matched_to_its_product(bank):
    banks = {3: bank, 7: train_bank(make_images(24, product=1))}
    results = score_images(banks, [make_images(1, 1)[0], add_defect(make_images(1, 1, product=1)[0])])
    assert [(result.environment, result.score >= 1) for result in results] == [(3, False), (7, True)]
    assert min(result.probability for result in results) > 0.9


def test_a_similar_product_can_pass_an_image_that_the_nearest_flags(bank):
    """Both banks have the same mean patch, so the first is always tried first."""
    marked = add_defect(make_images(1, 2)[0])
    banks = {3: bank, 7: train_bank([marked], bank, approved_count=1)}
    images = [make_images(1, 1)[0], marked, add_defect(make_images(1, 3)[0], 1)]
    results = score_images(banks, images)
    assert [(result.environment, result.score >= 1) for result in results] == [(3, False), (7, False), (3, True)]


@pytest.mark.parametrize("rate", [0.1, 0.01])
def test_calibration_keeps_the_false_alarm_rate_despite_defective_images(rate):
    rng = np.random.default_rng(0)
    calibration = ScoreCalibration.fit(np.append(rng.logistic(3, 0.03, 950), rng.normal(3.6, 0.05, 50)))
    scores = calibration.compute_scores(rng.logistic(3, 0.03, 100_000), rate)
    assert np.mean(scores >= 1) == pytest.approx(rate, rel=0.4)


@pytest.mark.parametrize("size", [(3000, 4000), (640, 253), (100, 4000), (1, 9000), (32, 32)])
def test_resizing_keeps_the_aspect_ratio_and_the_borders(size):
    image = np.zeros((*size, 1), np.uint8)
    image[:, -max(1, size[1] // 50) :] = 255
    resized = resize_to_patch_grid(image, 280)
    row_count, column_count = (side / PATCH_SIDE for side in resized.shape[:2])
    assert row_count.is_integer() and column_count.is_integer() and 360 <= row_count * column_count <= 440
    assert column_count / row_count == pytest.approx(min(size[1] / size[0], 400), rel=0.1)
    assert resized[:, -1].min() > 200
