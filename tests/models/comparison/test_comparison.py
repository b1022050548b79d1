import math

import numpy as np
import pytest

from tests.embedding_sets import draw_embeddings, predict_probabilities
from typica_models.comparison import ImageSet, View, compare_sets, select_for_labelling
from typica_models.comparison.appearance import Statistic
from typica_models.comparison.sequential import compute_check_significance
from typica_models.features import FeatureSpace
from typica_models.tails import compute_hypergeometric_surprises

KNOWN_CLASSES = (0, 1, 2, 3, 4)


def build_set(embeddings, labels=None, appearance=None, probabilities=None):
    view = View.from_all_images(FeatureSpace("test", "1", embeddings.shape[1], "cosine"), embeddings.astype("f4"))
    return ImageSet(len(embeddings), (view,), appearance, probabilities, labels)


def draw_known(count, seed, **options):
    return draw_embeddings(KNOWN_CLASSES, count, seed, **options)[0]


@pytest.mark.parametrize(("draw_count", "success_count", "total_count"), [(5, 7, 20), (15, 12, 20), (20, 3, 20)])
def test_hypergeometric_surprises_are_exact(draw_count, success_count, total_count):
    failure_count = total_count - success_count
    terms = [math.comb(success_count, n) * math.comb(failure_count, draw_count - n) for n in range(draw_count + 1)]
    expected = np.cumsum(terms[::-1])[::-1] / math.comb(total_count, draw_count)
    assert np.exp(-compute_hypergeometric_surprises(draw_count, success_count, total_count)) == pytest.approx(expected)


@pytest.mark.parametrize(("reference_count", "current_count", "dimension"), [(8, 8, 32), (40, 200, 2), (200, 20, 32)])
def test_false_alarms_stay_within_the_significance_level(reference_count, current_count, dimension):
    p_values = []
    for seed in range(60):
        embeddings = draw_known(reference_count + current_count, seed, dimension=dimension)
        p_values.append(compare_sets(*map(build_set, np.split(embeddings, [reference_count]))).p_value)
    assert np.mean(np.less_equal(p_values, 0.05)) <= 0.05


def test_rare_novel_class_is_the_first_cluster_and_is_selected():
    reference = build_set(draw_known(300, 0))
    current = build_set(np.concatenate([draw_embeddings((5,), 20)[0], draw_known(280, 1)]))
    comparison = compare_sets(reference, current)
    assert (comparison.drifted, comparison.causes) == (True, ("content",))
    assert set(comparison.clusters[0].indices) == set(range(20))
    assert set(select_for_labelling(reference, current, 20)) == set(range(20))


def test_growth_of_a_known_class_is_drift():
    current, labels = draw_embeddings((0, 0, 0, *KNOWN_CLASSES), 300, 1)
    comparison = compare_sets(build_set(draw_known(300, 0)), build_set(current))
    assert comparison.drifted
    assert np.mean(labels[comparison.clusters[0].indices] == 0) > 0.9


def test_copies_within_or_across_the_sets_are_no_drift():
    reference, current = draw_known(150, 0), draw_known(150, 1)
    for first, second in [(reference.repeat(4, 0), current), (reference, current.repeat(4, 0)), (reference, reference)]:
        assert not compare_sets(build_set(first), build_set(second)).drifted
    assert not compare_sets(build_set(np.ones((20, 4))), build_set(np.ones((30, 4)))).drifted


def test_one_image_that_floods_the_current_set_is_drift():
    current = draw_known(200, 1)
    current[:80] = current[0]
    comparison = compare_sets(build_set(draw_known(200, 0)), build_set(current))
    assert comparison.drifted
    assert np.mean(comparison.clusters[0].indices < 80) > 0.9


@pytest.mark.parametrize(
    ("shifts", "expected"),
    [
        ({Statistic.BRIGHTNESS: -1}, ("darker",)),
        ({Statistic.SHARPNESS: -2, Statistic.NOISE: -2}, ("softer",)),
        ({Statistic.SHARPNESS: 1, Statistic.NOISE: 3}, ("noisier",)),
        ({Statistic.BRIGHTNESS: 2, Statistic.BLUE: 2}, ("brighter", "colour")),
    ],
)
def test_causes_name_the_statistics_that_shifted(shifts, expected):
    before, after = np.random.default_rng(0).normal(5, 1, (2, 200, len(Statistic))).astype("f4")
    for statistic, shift in shifts.items():
        after[:, statistic] += shift
    comparison = compare_sets(build_set(draw_known(200, 0), None, before), build_set(draw_known(200, 1), None, after))
    assert comparison.causes == expected
    assert comparison.clusters[0].cause == expected[0]


def test_selection_prefers_uncertain_images_and_skips_copies():
    reference, current = draw_known(100, 0), draw_known(100, 1)
    current[1], current[2] = current[0], reference[0]
    probabilities = np.tile(np.float32([0.99, 0.01]), (100, 1))
    probabilities[:10] = 0.5
    plain = select_for_labelling(build_set(reference), build_set(current), 100).tolist()
    selected = select_for_labelling(build_set(reference), build_set(current, probabilities=probabilities), 100).tolist()
    assert (len(selected), 2 in selected, (0 in selected) + (1 in selected)) == (98, False, 1)
    assert np.mean([selected.index(index) for index in range(3, 10)]) < np.mean(
        [plain.index(index) for index in range(3, 10)]
    )


@pytest.mark.parametrize("shift", ["none", "class mix", "new style"])
def test_accuracy_estimate_follows_shifts_but_not_the_class_mix(shift):
    reference, reference_labels = draw_embeddings(KNOWN_CLASSES, 400)
    current, labels = draw_embeddings((0, 1) if shift == "class mix" else KNOWN_CLASSES, 400, 1)
    if shift == "new style":  # which the model mostly takes for class 0
        current += 1.2 * draw_embeddings((0,), 1, spread=0)[0] + np.random.default_rng(9).normal(0, 0.7, 32)
    probabilities = predict_probabilities(current)
    accuracy = compare_sets(
        build_set(reference, reference_labels, probabilities=predict_probabilities(reference)),
        build_set(current, probabilities=probabilities),
    ).accuracy
    expected = np.mean(probabilities.argmax(1) == labels)
    assert (expected < 0.8) == (shift == "new style")
    assert accuracy.reference_accuracy == 1
    assert accuracy.estimated_accuracy == pytest.approx(expected, abs=0.15 if expected < 0.8 else 0.05)


def test_significance_levels_of_all_checks_sum_to_the_false_alarm_rate_at_most():
    total = math.fsum(compute_check_significance(0.001, index) for index in range(100_000))
    assert 0.0009 < total < 0.001
