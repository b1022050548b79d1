import numpy as np
import pytest

from tests.models.learning.synthetic import SIZE, draw_images
from typica_models.learning import Classifier, ClassSums
from typica_models.learning.classification import check_label_agreement, check_singleton_labels
from typica_models.snapshots import deserialize_snapshot, serialize_snapshot

PATTERNS = ("spots", "holes", "bars", "posts")
TEST_IMAGES, TEST_LABELS = (
    np.concatenate([draw_images(pattern, 25, seed=1) for pattern in PATTERNS]),
    np.repeat(PATTERNS, 25).tolist(),
)


def build_sums(patterns, sums=None):
    sums = sums or ClassSums()
    for pattern in patterns:
        sums.add_images(draw_images(pattern, 40), [pattern] * 40)
    return sums


def assert_classifications_close(actual, expected, atol=5e-3):
    assert sorted(actual.classes) == sorted(expected.classes)
    columns = [list(expected.classes).index(label) for label in actual.classes]
    np.testing.assert_allclose(actual.probabilities, expected.probabilities[:, columns], atol=atol)
    assert np.mean(actual.known == expected.known) > 0.98


@pytest.fixture(scope="module")
def reference():
    return build_sums(PATTERNS).solve_classifier()


def test_results_do_not_depend_on_class_order_or_serialization(reference):
    first = reference.classify(TEST_IMAGES)
    resumed = build_sums(PATTERNS[1::-1], ClassSums.from_bytes(build_sums(PATTERNS[:1:-1]).to_bytes()))
    reloaded = Classifier.from_bytes(resumed.solve_classifier().to_bytes()).classify(TEST_IMAGES.repeat(3, 3))
    assert first.labels == reloaded.labels == TEST_LABELS
    assert first.probabilities.dtype == np.float32
    assert 0.9 < first.probabilities.max(1).mean() <= 1
    assert_classifications_close(first, reloaded)


def test_a_rare_class_is_recalled():
    sums = ClassSums()
    sums.add_images(
        np.concatenate([draw_images("spots", 1100), draw_images("bars", 5)]), ["spots"] * 1100 + ["bars"] * 5
    )
    predictions = np.array(sums.solve_classifier().classify(TEST_IMAGES).labels)
    assert (predictions[:25] == "spots").all()
    assert np.mean(predictions[50:75] == "bars") > 0.9


def test_singleton_labels_cost_little_accuracy_and_none_after_removal(reference):
    sums, file_names = build_sums(PATTERNS), [f"{number}.png" for number in range(32)]
    sums.add_images(np.concatenate([draw_images(pattern, 8, seed=2) for pattern in PATTERNS]), file_names)
    assert np.mean(np.array(sums.solve_classifier().classify(TEST_IMAGES).labels) == TEST_LABELS) > 0.85
    for name in file_names:
        sums.remove_class(name)
    assert_classifications_close(
        ClassSums.from_bytes(sums.to_bytes()).solve_classifier().classify(TEST_IMAGES), reference.classify(TEST_IMAGES)
    )


def test_a_removed_class_can_be_added_again():
    sums = build_sums(PATTERNS)
    sums.remove_class("bars")
    sums.add_images(draw_images("bars", 40), ["beams"] * 40)
    assert sums.solve_classifier().classify(TEST_IMAGES).labels == [
        label.replace("bars", "beams") for label in TEST_LABELS
    ]
    for label in list(sums.counts):
        sums.remove_class(label)
    assert sums.to_bytes() == ClassSums().to_bytes()


def test_corrections_renames_and_merges_equal_training_on_true_labels(reference):
    rng = np.random.default_rng(0)
    images, true_labels = np.concatenate([draw_images(pattern, 40) for pattern in PATTERNS]), np.repeat(PATTERNS, 40)
    noisy_labels = np.where(rng.random(160) < 0.3, rng.choice([*PATTERNS, "typo"], 160), true_labels)
    noisy_labels[:40][noisy_labels[:40] == "spots"] = rng.choice(["dots", "blobs"], 40)[noisy_labels[:40] == "spots"]
    sums = ClassSums()
    sums.add_images(images, noisy_labels.tolist())
    sums.rename_class("dots", "blobs")
    sums.rename_class("blobs", "spots")
    noisy_labels[np.isin(noisy_labels, ["dots", "blobs"])] = "spots"
    sums.correct_labels(images, noisy_labels.tolist(), true_labels.tolist())
    assert sums.counts == dict.fromkeys(PATTERNS, 40)
    assert_classifications_close(sums.solve_classifier().classify(TEST_IMAGES), reference.classify(TEST_IMAGES))
    with pytest.raises(ValueError, match="'typo' has fewer images"):
        sums.correct_labels(images[:1], ["typo"], ["spots"])


def test_correcting_images_that_were_never_added_keeps_accuracy():
    sums = build_sums(PATTERNS[:2])
    sums.correct_labels(draw_images("posts", 10), ["spots"] * 10, ["posts"] * 10)
    assert sums.counts == {"spots": 30, "holes": 40, "posts": 10}
    assert sums.solve_classifier().classify(TEST_IMAGES[75:]).labels == TEST_LABELS[75:]
    sums.remove_class("posts")
    assert sums.solve_classifier().classify(TEST_IMAGES[:50]).labels == TEST_LABELS[:50]


def test_an_out_of_distribution_image_is_not_known(reference):
    assert reference.classify(TEST_IMAGES).known.mean() > 0.95
    assert not reference.classify(TEST_IMAGES[:1] * 0).known.any()
    assert build_sums(PATTERNS[2:]).solve_classifier().classify(TEST_IMAGES).known.reshape(2, 50).mean(
        1
    ) == pytest.approx([0, 1], abs=0.1)


@pytest.mark.parametrize("count", [1, 30])
def test_a_class_of_identical_images_has_a_tight_bound(count):
    sums = ClassSums()
    sums.add_images(TEST_IMAGES[:1].repeat(count, 0), ["still"] * count)
    classification = sums.solve_classifier().classify(
        np.concatenate([TEST_IMAGES[:1], TEST_IMAGES[:1] // 10 * 9, TEST_IMAGES[50:]])
    )
    assert classification.known.tolist() == [True, True] + [False] * 50


def test_top_labels_are_sorted_by_probability(reference):
    classification = reference.classify(TEST_IMAGES[::25])
    assert [row[0][0] for row in classification.get_top_labels(1)] == list(PATTERNS)
    for row in classification.get_top_labels(99):
        probabilities = [probability for _, probability in row]
        assert (len(row), sum(probabilities), probabilities) == (
            4,
            pytest.approx(1),
            sorted(probabilities, reverse=True),
        )


def test_only_significant_label_disagreement_gives_a_warning(reference):
    classification, counts = reference.classify(TEST_IMAGES), dict.fromkeys(PATTERNS, 40)
    assert check_label_agreement(classification, TEST_LABELS, counts) is None
    assert check_label_agreement(classification, ["bars"] * 5 + TEST_LABELS[5:], counts) is None
    assert check_label_agreement(classification, ["new"] * 100, counts) is None
    assert "'bars' on images that look like 'spots'" in check_label_agreement(
        classification, ["bars"] * 25 + TEST_LABELS[25:], counts
    )
    file_names = [f"{number}.png" for number in range(20)]
    assert (
        check_singleton_labels(file_names, counts)
        == "20 of 20 labels are new classes of one image each, such as '0.png'"
    )
    assert (
        check_singleton_labels(file_names, {"a": 1})
        is check_singleton_labels(file_names + TEST_LABELS, counts)
        is check_singleton_labels(["new"] * 20, counts)
        is None
    )


def test_snapshots_from_0_1_0_load(reference):
    values, tensors = deserialize_snapshot("class sums", build_sums(PATTERNS).to_bytes())
    del values["summed"], tensors["squares"]
    sums = ClassSums.from_bytes(serialize_snapshot("class sums", values | {"size": SIZE}, tensors))
    assert_classifications_close(sums.solve_classifier().classify(TEST_IMAGES), reference.classify(TEST_IMAGES))
    values = {"classes": reference.classes, "backbone_width": None}
    legacy = Classifier.from_bytes(
        serialize_snapshot("classifier", values, {"weights": reference.weights * reference.logit_scale})
    )
    np.testing.assert_allclose(
        legacy.classify(TEST_IMAGES).probabilities, reference.classify(TEST_IMAGES).probabilities, atol=1e-4
    )


def test_constant_images_are_classified_by_color():
    colors = np.array([[0, 0, 0], [255, 255, 255], [200, 30, 30], [30, 30, 200]], np.uint8).reshape(4, 1, 1, 3)
    sums = ClassSums()
    sums.add_images(colors.repeat(5, 0), np.repeat(list("kwrb"), 5).tolist())
    assert sums.solve_classifier().classify(colors).labels == list("kwrb")


def test_backbone_features_replace_pixels():
    rng = np.random.default_rng(0)
    class_means, labels = rng.normal(size=(300, 48)), [str(label) for label in range(300)]
    blank, sums = np.zeros((300, *SIZE, 1), np.uint8), ClassSums()
    sums.add_images(blank, labels, class_means + rng.normal(0, 0.2, class_means.shape))
    classifier = Classifier.from_bytes(sums.solve_classifier().to_bytes())
    assert classifier.classify(blank, class_means).labels == labels
    with pytest.raises(ValueError, match="48 backbone features, not from pixels"):
        classifier.classify(blank)


def test_invalid_input_changes_no_state():
    sums, two_images = ClassSums(), TEST_IMAGES[:2]
    with pytest.raises(LookupError):
        sums.solve_classifier()
    with pytest.raises(ValueError, match="finite"):
        sums.add_images(two_images, ["a", "b"], np.full((2, 8), np.nan))
    sums.add_images(two_images, ["a", "b"])
    before = sums.to_bytes()
    for arguments in ((two_images, ["c"]), (two_images, ["c", "c"], np.ones((2, 8))), (two_images / 255, ["c", "c"])):
        with pytest.raises(ValueError, match=r"labels for|learned from pixels|expected uint8"):
            sums.add_images(*arguments)
    assert sums.to_bytes() == before


def test_stored_names_are_those_of_released_snapshots(reference):
    values, tensors = deserialize_snapshot("classifier", reference.to_bytes())
    assert values.keys() == {"classes", "backbone_width", "sharpness"}
    assert tensors.keys() == {"weights", "centres", "spreads", "lengths", "deviation"}
    values, tensors = deserialize_snapshot("class sums", ClassSums().to_bytes())
    assert (values.keys(), tensors.keys()) == ({"counts", "backbone_width", "summed"}, {"triangle", "sums", "squares"})
