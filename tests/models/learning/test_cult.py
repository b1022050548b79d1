import numpy as np
import pytest

from tests.models.learning.synthetic import CULT_OPTIONS, SIZE, compute_relative_error, draw_images
from typica_models.learning import CultLearner

SPOTS, HOLES = draw_images("spots", 6400), draw_images("holes", 6400)


def observe_until_learned(learner, pixels):
    """Observe `pixels` repeatedly until `is_learning` ends, and return all switches."""
    switches = []
    for _ in range(30):
        switches += learner.observe(pixels, **CULT_OPTIONS).switches
        if not learner.is_learning:
            return switches
    raise AssertionError(f"still learning, with α = {learner.alpha}")


@pytest.fixture(scope="module")
def blob():
    learner = CultLearner(SIZE)
    for _ in range(6):
        learner.observe(SPOTS, **CULT_OPTIONS)
    assert not learner.is_learning
    return learner.to_bytes()


def test_the_first_call_opens_environment_0_before_any_step():
    learner = CultLearner(SIZE)
    verdict = learner.observe(SPOTS[:5], **CULT_OPTIONS)
    assert (verdict.environment, verdict.state, verdict.atypicality, len(learner.stream_state.pending_images)) == (
        0,
        "opened",
        None,
        5,
    )
    assert [switch[:3] for switch in verdict.switches] == [("opened", 0, 0)]
    assert all(len(column) == 5 and np.isfinite(column).all() for column in verdict.predictions)
    assert learner.observe(SPOTS[5:64], **CULT_OPTIONS).atypicality == learner.alpha / CULT_OPTIONS["lambda1"]


def test_state_does_not_depend_on_how_images_are_batched():
    unsplit, split = CultLearner(SIZE), CultLearner(SIZE)
    unsplit.observe(SPOTS[:300], **CULT_OPTIONS)
    for part in np.split(SPOTS[:300], [1, 8, 64, 200]):
        split.observe(part, **CULT_OPTIONS)
        split = CultLearner.from_bytes(split.to_bytes())
    assert unsplit.step_count == 4
    assert split.to_bytes() == unsplit.to_bytes()


def test_algorithm_1_opens_once_learns_and_returns(blob):
    learner = CultLearner.from_bytes(blob)
    without_replay, position = CultLearner.from_bytes(blob), learner.step_count * 64
    assert [switch[:3] for switch in observe_until_learned(learner, HOLES)] == [("opened", 1, position)]
    without_replay.observe(HOLES, **CULT_OPTIONS | {"lambda1": np.inf})
    assert compute_relative_error(learner, SPOTS) < min(0.5, compute_relative_error(without_replay, SPOTS) / 4)
    for _ in range(3):  # replay needs more steps to bring the old environment's α back under λ1
        assert not learner.observe(HOLES, **CULT_OPTIONS).switches
    assert learner.evaluate_batch(HOLES[:64], lambda1=1.4).environment == 1
    verdict = learner.observe(SPOTS[:640], **CULT_OPTIONS)
    assert (verdict.state, verdict.environment, len(verdict.switches)) == ("returned", 0, 1)
    assert learner.frozen.decoder.condition_count == 2  # so the environment just left is replayed


def test_at_the_limit_a_new_environment_stays_atypical_and_unlearned(blob):
    learner = CultLearner.from_bytes(blob)
    before = learner.embed(SPOTS[:10])
    verdict = learner.observe(HOLES[:256], **CULT_OPTIONS | {"max_environments": 1})
    assert (verdict.state, verdict.environment, verdict.switches) == ("atypical", 0, ())
    assert "limit" in verdict.reason
    assert np.array_equal(learner.embed(SPOTS[:10]), before)


def test_evaluation_changes_no_state(blob):
    learner = CultLearner.from_bytes(blob)
    known, unknown = (learner.evaluate_batch(pixels[:256], lambda1=1.4) for pixels in (SPOTS, HOLES))
    assert (known.environment, unknown.environment) == (0, None)
    assert known.atypicality < 1 < unknown.atypicality
    assert np.mean(known.predictions.score > 1) < 0.05 < 0.5 < np.mean(unknown.predictions.score > 1)
    assert learner.evaluate_batch(SPOTS[:1], lambda1=1.4).atypicality == pytest.approx(
        known.predictions.score[0], abs=1e-3
    )
    assert learner.to_bytes() == blob


def test_the_environment_count_is_not_fixed():
    learner = CultLearner(SIZE)
    for _ in range(12):
        learner.is_armed = True
        verdict = learner.observe(SPOTS[:64], lambda0=0, lambda1=1e-6, max_environments=100)
    assert verdict.environment == 11
    assert learner.sample(11, 2).shape == (2, *SIZE, 1)
