import numpy as np
import pytest

from tests.models.learning.synthetic import SIZE, draw_images, train_learner
from typica_models.learning import IrclLearner
from typica_models.snapshots import deserialize_snapshot, serialize_snapshot

FIRST_TASK, SECOND_TASK = ("spots", "holes"), ("bars", "posts")


def make_task(patterns, count, seed=0):
    order = np.random.default_rng(seed).permutation(count * len(patterns))
    pixels = np.concatenate([draw_images(pattern, count, seed) for pattern in patterns])
    return pixels[order], np.repeat(patterns, count)[order].tolist()


def compute_accuracy(learner, patterns):
    pixels, labels = make_task(patterns, 100, seed=9)
    return np.mean(np.array(learner.classify(pixels).labels) == labels)


def train_two_tasks(replay_per_class):
    learner = IrclLearner(SIZE)
    learner.epochs, learner.replay_per_class = 5, replay_per_class
    (first, first_labels), (second, second_labels) = make_task(FIRST_TASK, 200), make_task(SECOND_TASK, 200)
    progress = list(learner.learn(np.concatenate([first, second]), first_labels + second_labels))
    assert progress == sorted(progress)
    assert progress[-1] == 1
    return learner


@pytest.fixture(scope="module")
def blob():
    return train_two_tasks(2500).to_bytes()


def test_pseudo_rehearsal_keeps_the_first_task(blob):
    learner, fine_tuned = IrclLearner.from_bytes(blob), train_two_tasks(0)
    assert min(compute_accuracy(learner, FIRST_TASK), compute_accuracy(learner, SECOND_TASK)) > 0.8
    assert compute_accuracy(fine_tuned, FIRST_TASK) < 0.55


def test_one_call_is_split_where_unseen_labels_arrive(blob):
    learner = IrclLearner.from_bytes(blob)
    assert (learner.session_count, learner.frozen.condition_count) == (2, 2)
    assert set(learner.classes[2:]) == set(SECOND_TASK)


def test_single_images_of_known_classes_keep_accuracy(blob):
    learner = IrclLearner.from_bytes(blob)
    for seed in range(5):
        list(learner.learn(draw_images("bars", 1, seed), ["bars"]))
    assert learner.frozen.condition_count == 2
    assert compute_accuracy(learner, FIRST_TASK + SECOND_TASK) > 0.8


def test_classes_that_first_appear_close_together_share_a_task_across_calls():
    learner = IrclLearner(SIZE)
    learner.epochs = 1
    for pattern in FIRST_TASK:
        list(learner.learn(draw_images(pattern, 1), [pattern]))
    assert (learner.classes, learner.frozen.condition_count) == (list(FIRST_TASK), 0)


def test_labels_must_match_the_images():
    with pytest.raises(ValueError, match="1 labels for 2 images"):
        list(IrclLearner(SIZE).learn(draw_images("bars", 2), ["bars"]))


def test_outliers_are_not_known_except_to_a_snapshot_from_0_1_0():
    learner, black = train_learner(IrclLearner(SIZE), draw_images("bars", 200)), np.zeros((1, *SIZE, 1), np.uint8)
    assert learner.classify(draw_images("bars", 50, seed=1)).known.mean() > 0.9
    assert not learner.classify(np.concatenate([black, draw_images("posts", 20)])).known.any()
    values, tensors = deserialize_snapshot("ircl", learner.to_bytes())
    legacy_blob = serialize_snapshot(
        "ircl", values, {name: tensors[name] for name in tensors if not name.startswith("moments.")}
    )
    assert IrclLearner.from_bytes(legacy_blob).classify(black).known.all()
