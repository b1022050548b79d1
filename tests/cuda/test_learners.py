"""Training on a GPU, against the CPU and against the same steps without a graph."""

import gc
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import numpy as np
import pytest
import torch

from tests.models.inspection.synthetic import make_images, train_bank
from tests.models.learning.synthetic import SIZE, compute_relative_error, draw_images, train_learner
from typica_models.learning import AutoLearner, ClassSums, CultLearner, IrclLearner, training
from typica_models.learning.training import Speedups

SPOTS, BARS = draw_images("spots", 300), draw_images("bars", 300, tint=(1.0, 0.5, 0.2))
GRAPH = Speedups(cuda_graph=True)


@pytest.fixture
def short_graphs(monkeypatch):
    """Makes the training loop capture a new graph about every ten steps."""
    monkeypatch.setattr(training, "GRAPH_COST_PER_YIELD", 4e8)


def create_learner(learner_class=AutoLearner, speedups=GRAPH):
    learner = learner_class(SIZE, "cuda")
    learner.speedups = speedups
    return learner


def train_two_environments(learner_class=AutoLearner, speedups=GRAPH, effort=0.3):
    return train_learner(
        train_learner(create_learner(learner_class, speedups), SPOTS, effort=effort), BARS, 1, effort=effort
    )


@pytest.mark.parametrize("learner_class", [AutoLearner, CultLearner, IrclLearner])
@pytest.mark.parametrize(("source_device", "target_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_snapshot_moves_between_devices(learner_class, source_device, target_device):
    source = train_learner(learner_class(SIZE, source_device), SPOTS)
    target = learner_class.from_bytes(source.to_bytes(), target_device)
    np.testing.assert_allclose(target.embed(SPOTS), source.embed(SPOTS), atol=1e-3)
    assert np.isfinite(train_learner(target, BARS, 1).reconstruct_images(BARS)).all()
    assert target.sample(0, 2).shape == (2, *SIZE, 3)


@pytest.mark.parametrize("speedups", [Speedups(), Speedups(bf16=True), GRAPH, Speedups(True, True)])
def test_every_speedup_learns(speedups):
    learner = train_two_environments(speedups=speedups, effort=1)
    assert max(compute_relative_error(learner, SPOTS), compute_relative_error(learner, BARS)) < 0.2


@pytest.mark.parametrize("learner_class", [AutoLearner, IrclLearner])
def test_graph_steps_match_eager_steps(learner_class, short_graphs):
    np.testing.assert_allclose(
        train_two_environments(learner_class).embed(BARS),
        train_two_environments(learner_class, Speedups()).embed(BARS),
        atol=0.02,
    )


def test_interleaved_and_abandoned_jobs_are_independent(short_graphs):
    learners = [create_learner() for _ in range(40)]  # more than torch has streams
    jobs = [learner.learn(0, SPOTS, rehearse_self=False, effort=0.15) for learner in learners]
    next(jobs[0])
    list(zip_longest(*jobs[1:]))
    expected = train_learner(create_learner(), SPOTS, effort=0.15).embed(SPOTS)
    for learner in learners[1:]:
        np.testing.assert_allclose(learner.embed(SPOTS), expected, atol=0.02)


def test_graphs_are_captured_while_other_threads_use_the_gpu(short_graphs):
    parts = [image.cuda() for image in make_images(16)]
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(train_two_environments) for _ in range(6)]
        while not jobs[-1].done():
            assert len(train_bank(parts).patches)
    for job in jobs:
        np.testing.assert_allclose(job.result().embed(BARS), train_two_environments().embed(BARS), atol=0.02)


def test_training_jobs_leak_no_gpu_memory(short_graphs):
    reserved_bytes = []
    for _ in range(8):
        train_two_environments()
        gc.collect()
        torch.cuda.empty_cache()
        reserved_bytes.append(torch.cuda.memory_reserved())
    assert reserved_bytes[-1] <= reserved_bytes[1]


def test_a_failure_during_capture_does_not_affect_later_jobs(monkeypatch):
    run_optimizer_step, expected = training.run_optimizer_step, train_two_environments().embed(BARS)

    def fail_during_capture(*arguments, **options):
        run_optimizer_step(*arguments, **options)
        if torch.cuda.is_current_stream_capturing():
            torch.empty(1 << 50, device="cuda")

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(training, "run_optimizer_step", fail_during_capture)
        train_two_environments()
    np.testing.assert_allclose(train_two_environments().embed(BARS), expected, atol=0.02)


def test_class_sums_agree_across_devices():
    probabilities = []
    for device in ("cpu", "cuda"):
        sums = ClassSums(device)
        sums.add_images(SPOTS, ["spots"] * len(SPOTS))
        sums = ClassSums.from_bytes(sums.to_bytes(), device)
        sums.add_images(BARS, ["bars"] * len(BARS))
        probabilities.append(sums.solve_classifier().classify(BARS).probabilities)
    np.testing.assert_allclose(*probabilities, atol=1e-2)
