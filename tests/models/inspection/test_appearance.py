"""Layout and color evidence, on drawn boards. Their patch features are grayscale pixels, so no backbone is needed."""

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional

from typica_models.inspection import PATCH_SIDE, MemoryBank, PatchFeatures, score_patches, train_memory_bank
from typica_models.inspection.augmentation import augment_image
from typica_models.inspection.calibration import align_augmented_distances, compute_image_log_distance
from typica_models.inspection.feedback import FeedbackModel
from typica_models.inspection.feedback_patches import select_feedback_patches
from typica_models.inspection.memory_bank import validate_bank_snapshot
from typica_models.inspection.part_window import PartWindow
from typica_models.inspection.patches import compute_cell_colors
from typica_models.inspection.scoring import score_patch_batch
from typica_models.snapshots import deserialize_snapshot, serialize_snapshot

GRID_SIDE, DIMENSION = 10, 49
SIDE = GRID_SIDE * PATCH_SIDE
VARIANT_COLORS = ((140, 100, 120), (100, 140, 120))  # of equal brightness
WINDOW = PartWindow(0.5, 0.4, 0.1, (120.0, 120.0, 120.0))


def draw_board(seed, variant=0, label_variant=None, label_origins=((28, 28),)):
    """The stripes of a label are horizontal on the first variant, and vertical on the second."""
    image = np.full((SIDE, SIDE, 3), VARIANT_COLORS[variant], float)
    stripes = np.broadcast_to(np.where(np.arange(28) % 14 < 6, 40, -30), (28, 28))
    for x, y in label_origins:
        is_vertical = variant if label_variant is None else label_variant
        image[y : y + 28, x : x + 28] += (stripes if is_vertical else stripes.T)[..., None]
    return (image + np.random.default_rng(seed).normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8)


def add_tint(image, x, y):
    """Tint one patch without changing its brightness."""
    tinted = image.copy()
    tinted[y : y + PATCH_SIDE, x : x + PATCH_SIDE] = image[y : y + PATCH_SIDE, x : x + PATCH_SIDE] + np.array(
        [20, 20, -40]
    )
    return tinted


def extract_features(image, mask=None):
    mask = np.ones((GRID_SIDE, GRID_SIDE), bool) if mask is None else mask
    gray = torch.tensor(image).float().mean(2)[None, None]
    patches = functional.unfold(functional.avg_pool2d(gray, 2), 7, stride=7)[0].T[mask.ravel()]
    return PatchFeatures((patches / patches.median() - 1).bfloat16(), mask, compute_cell_colors(image[None], "cpu")[0])


def inspect_image(bank, image, mask=None):
    return score_patches(extract_features(image, mask), {0: bank}, 0.01)


def train_bank(extra_images=(), is_approved=False):
    images = [*(draw_board(seed, seed % 2) for seed in range(40)), *extra_images]
    approvals = [is_approved and index >= 40 for index in range(len(images))]
    return train_memory_bank(list(map(extract_features, images)), approvals, window=WINDOW)


@pytest.fixture(scope="module")
def bank():
    return train_bank()


def test_good_boards_of_both_variants_pass_at_any_exposure(bank):
    images = [draw_board(100 + seed, seed % 2) for seed in range(40)]
    assert sum(inspect_image(bank, image).is_flagged for image in images) <= 2
    darker = extract_features(cv2.convertScaleAbs(images[0], alpha=0.85))
    layout_and_color = bank.compute_evidence(darker.add_batch_axis())[0, 1:].numpy()
    for distances, calibration in zip(layout_and_color, bank.appearance.calibrations, strict=True):
        assert calibration.compute_scores(compute_image_log_distance(distances), 0.01) < 1


@pytest.mark.parametrize(
    ("defect", "expected_point"),
    [
        ({"label_origins": ()}, (0.3, 0.3)),
        ({"label_origins": ((28, 28), (84, 84))}, (0.7, 0.7)),
        ({"label_variant": 1}, (0.3, 0.3)),
    ],
    ids=["missing", "extra", "mismatched"],
)
def test_a_logical_defect_fails_on_its_layout(bank, defect, expected_point):
    result = inspect_image(bank, draw_board(100, **defect))
    (left, top, right, bottom), _, evidence = result.regions[0]
    assert (evidence, left < expected_point[0] < right, top < expected_point[1] < bottom) == ("layout", True, True)
    assert result.evidence_scores[0].max() < result.score / 2


def test_a_wrong_color_counts_at_the_border_as_in_the_center(bank):
    center, *borders = (inspect_image(bank, add_tint(draw_board(100), *xy)) for xy in ((84, 84), (0, 84), (126, 126)))
    assert (center.regions[0].evidence, center.regions[0].box) == ("color", pytest.approx((0.6, 0.6, 0.7, 0.7)))
    assert [result.score for result in borders] == pytest.approx([center.score] * 2, rel=0.15)


def test_an_area_that_is_ignored_after_training_has_no_effect(bank):
    mask, image = np.ones((GRID_SIDE, GRID_SIDE), bool), draw_board(100, 1)
    mask[6:], image[6 * PATCH_SIDE :, :70] = False, (255, 0, 0)
    assert not inspect_image(bank, image, mask).is_flagged
    assert inspect_image(bank, draw_board(100, 1, label_variant=0), mask).is_flagged


def test_logical_defects_in_the_training_set_do_not_become_normal():
    defective = [draw_board(50 + seed, label_variant=1) for seed in range(2)]
    assert inspect_image(train_bank(defective), defective[0]).is_flagged


def test_an_approved_or_accepted_logical_defect_passes_and_others_do_not(bank):
    accepted, other = draw_board(100, label_origins=()), draw_board(101, label_variant=1)
    approving_bank = train_bank([accepted], is_approved=True)
    assert [inspect_image(approving_bank, image).is_flagged for image in (accepted, other)] == [False, True]
    feedback = FeedbackModel(bank, [(None, select_feedback_patches(bank, extract_features(accepted), is_defect=False))])
    batches = [extract_features(image).add_batch_axis() for image in (accepted, other)]
    assert [score_patch_batch(batch, {0: bank}, 0.01, {0: feedback})[0].is_flagged for batch in batches] == [
        False,
        True,
    ]


def test_a_stored_bank_keeps_its_appearance_model_and_window(bank):
    validate_bank_snapshot(bank.to_bytes(), DIMENSION)
    restored, image = MemoryBank.from_bytes(bank.to_bytes()), draw_board(100, label_variant=1)
    assert (restored.window, inspect_image(restored, image).score) == (WINDOW, inspect_image(bank, image).score)


def test_a_bank_that_was_stored_without_them_scores_its_patch_distances_alone(bank):
    _, tensors = deserialize_snapshot("patches", bank.to_bytes())
    released = {name: tensors[name] for name in ("bank", "floors", "levels", "mean", "directions", "scales")}
    old_bank, image = MemoryBank.from_bytes(serialize_snapshot("patches", {}, released)), draw_board(100, 0, 1)
    distances = old_bank.compute_distances(old_bank.whitening.transform_patches(extract_features(image).vectors))
    expected = old_bank.calibration.compute_scores(compute_image_log_distance(distances.numpy()), 0.01)
    assert (old_bank.window, inspect_image(old_bank, image).score) == (None, pytest.approx(expected))


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("brightness", torch.flatten),
        ("calibrations", torch.zeros_like),
        ("layout.coefficients", lambda tensor: tensor[:, 1:]),
        ("color.vectors", lambda tensor: tensor[1:]),
        ("window", torch.zeros_like),
    ],
)
def test_an_invalid_appearance_model_or_window_is_refused(bank, name, corrupt):
    _, tensors = deserialize_snapshot("patches", bank.to_bytes())
    with pytest.raises(ValueError, match=r"memory bank|appearance model|window|unpack"):
        validate_bank_snapshot(serialize_snapshot("patches", {}, tensors | {name: corrupt(tensors[name])}), DIMENSION)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_augmentation_is_deterministic_and_keeps_the_shape(channel_count):
    image = np.ascontiguousarray(draw_board(0)[..., :channel_count])
    for seed in range(8):
        augmented = augment_image(image, seed)
        assert (augmented.shape, augmented.dtype, np.array_equal(augmented, image)) == (image.shape, np.uint8, False)
        np.testing.assert_array_equal(augmented, augment_image(image, seed))


def test_the_gap_to_augmented_images_raises_the_median_and_not_the_spread():
    log_distances, is_augmented = np.array([1.0, 1.2, 3.0, 3.2]), np.array([False, False, True, True])
    np.testing.assert_allclose(align_augmented_distances(log_distances, is_augmented), [3.0, 3.2, 3.0, 3.2])
    np.testing.assert_array_equal(align_augmented_distances(log_distances, ~is_augmented), log_distances)
