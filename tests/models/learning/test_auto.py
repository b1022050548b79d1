import numpy as np
import pytest
import torch

from tests.models.learning.synthetic import SIZE, compute_relative_error, draw_images, train_learner
from typica_models.learning import AutoLearner, auto, compute_reservoir_capacity
from typica_models.snapshots import DivergenceError, deserialize_snapshot, serialize_snapshot

SPOTS = draw_images("spots", 200, seed=1)


@pytest.fixture(scope="module")
def blob():
    return train_learner(AutoLearner(SIZE), draw_images("spots", 1000), 7, effort=0.6).to_bytes()


@pytest.fixture
def learner(blob):
    return AutoLearner.from_bytes(blob)


def test_a_new_environment_of_100_images_is_learned_without_forgetting(learner):
    old_embeddings = learner.embed(SPOTS)
    train_learner(learner, draw_images("bars", 100), 10**12, effort=1)
    assert compute_relative_error(learner, draw_images("bars", 100, seed=1)) < 0.15
    assert compute_relative_error(learner, SPOTS) < 0.05
    nearest = np.linalg.norm(learner.embed(SPOTS)[:, None] - old_embeddings, axis=2).argmin(1)
    assert np.mean(nearest == np.arange(len(SPOTS))) > 0.95


def test_nearest_neighbors_share_a_shape_despite_lighting():
    rng = np.random.default_rng(0)
    shapes = np.concatenate([draw_images(pattern, 100) for pattern in ("spots", "bars", "posts")])
    relit = (shapes * rng.uniform(0.2, 0.4, (300, 1, 1, 1)) + rng.uniform(0, 150, (300, 1, 1, 1))).astype(np.uint8)

    def compute_precision(vectors):
        nearest = np.linalg.norm(vectors[:, None] - vectors, axis=2).argsort(1)[:, 1:6]
        return np.mean(nearest // 100 == np.arange(300)[:, None] // 100)

    assert (
        compute_precision(train_learner(AutoLearner(SIZE), relit).embed(relit))
        > 0.95
        > 0.8
        > compute_precision(relit.reshape(300, -1) / 255)
    )


def test_a_snapshot_from_0_1_0_keeps_its_embedding_space_after_training(blob):
    values, tensors = deserialize_snapshot("auto", blob)
    del values["structure"]
    legacy = train_learner(
        AutoLearner.from_bytes(serialize_snapshot("auto", values, tensors)), draw_images("bars", 50), 1, effort=0
    )
    with torch.no_grad():
        means = legacy.vae.encode(torch.from_numpy(SPOTS) / 255).mean
    np.testing.assert_array_equal(AutoLearner.from_bytes(legacy.to_bytes()).embed(SPOTS), means)


def test_two_environments_that_alternate_quickly_are_both_learned():
    learner = AutoLearner(SIZE)
    for visit in range(8):
        pixels = draw_images(("spots", "posts")[visit % 2], 64, seed=10 + visit)
        train_learner(learner, pixels, visit % 2, effort=0.6, rehearse_self=visit > 1)
    assert (
        max(compute_relative_error(learner, SPOTS), compute_relative_error(learner, draw_images("posts", 100, seed=1)))
        < 0.15
    )


def test_self_replay_retains_a_partly_learned_environment(blob):
    remaining = draw_images("holes", 200)
    resumed, restarted = (
        train_learner(AutoLearner.from_bytes(blob), remaining, 7, effort=0.7, rehearse_self=rehearse_self)
        for rehearse_self in (True, False)
    )
    assert compute_relative_error(resumed, SPOTS) < min(0.05, compute_relative_error(restarted, SPOTS) / 5)
    assert compute_relative_error(resumed, remaining) < 0.3
    bright_fraction = np.mean(resumed.sample(7, 1000).mean((1, 2, 3)) > 128)
    assert bright_fraction == pytest.approx(200 / 1200, abs=0.05)


def test_a_reservoir_is_counted_once_across_training_jobs(learner):
    second, third = draw_images("spots", 80, seed=2), draw_images("spots", 90, seed=3)
    counts = []
    for reservoir in (second[:40], second, third):
        train_learner(learner, reservoir, 7, effort=0, rehearse_self=True)
        counts.append(learner.records[0]["deleted"])
    assert counts == [1000, 1000, 1080]


def test_samples_come_from_the_requested_environment(learner):
    train_learner(learner, draw_images("holes", 100), 3, effort=0.6)
    assert learner.sample(7, 50).mean() < 80 < 170 < learner.sample(3, 50).mean()
    with pytest.raises(KeyError):
        learner.sample(0, 1)


def test_interleaved_training_jobs_are_independent(blob, monkeypatch):
    monkeypatch.setattr("typica_models.learning.training.COST_PER_YIELD", 1)
    sequential, first, second = (AutoLearner.from_bytes(blob) for _ in range(3))
    jobs = [
        learner.learn(1, draw_images("bars", 50), rehearse_self=False, effort=0)
        for learner in (sequential, first, second)
    ]
    progress = list(jobs[0])
    assert progress == sorted(progress)
    assert (len(progress), progress[-1]) == (auto.MIN_STEP_COUNT, 1)
    with torch.no_grad():
        for _ in zip(*jobs[1:], strict=True):
            assert not torch.is_grad_enabled()
    assert first.to_bytes() == second.to_bytes() == sequential.to_bytes()


@pytest.mark.parametrize(("learning_rate", "message"), [(30.0, "the loss went from"), (1e30, "not finite")])
def test_a_diverging_job_raises(learner, monkeypatch, learning_rate, message):
    monkeypatch.setattr(auto, "LEARNING_RATE_WITH_REPLAY", learning_rate)
    with pytest.raises(DivergenceError, match=message):
        train_learner(learner, draw_images("bars", 50), 1, effort=0)


def test_snapshot_and_reservoir_sizes_are_bounded():
    assert compute_reservoir_capacity((28, 28), 1) == 32_768
    assert 4096 < compute_reservoir_capacity((64, 64), 3) <= 64e6 / (64 * 64 * 3)
    for size in ((64, 64), (128, 128)):
        learner = AutoLearner(size)
        learner.vae.ensure_channel_count(3)
        assert len(learner.to_bytes()) < 12e6
