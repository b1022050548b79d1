"""Streams of varied images."""

import gzip
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.models.detection.streams import ImagePool, Stream, draw_shapes

FASHION = Path("/usr/share/datasets/fashion-mnist")


def test_the_first_image_opens_environment_zero(stream, discs):
    (verdict,) = stream.send_images(discs[:1])
    assert (verdict.state, verdict.environment, verdict.atypicality) == ("opened", 0, None)
    assert [(switch.kind, switch.start_position) for switch in verdict.switches] == [("opened", 0)]
    assert stream.judge_images(discs[:5])[:2] == (None, None)
    assert stream.tracker.compute_appearance_ratios(discs[:1].feature_batch.rows, 0) is None
    assert not stream.compute_heat_map(discs[:1]).any()


def test_a_stationary_stream_rarely_alarms_and_is_mostly_confirmed(stream, discs):
    verdicts = stream.send_images(discs)
    assert stream.transitions == []
    assert np.mean([verdict.state == "atypical" for verdict in verdicts]) < 0.006
    assert len(stream.confirmed_images) > 0.98 * len(discs)


@pytest.mark.parametrize("training_count", [48, 4096])
@pytest.mark.parametrize("size", [1, 3, 16, 100])
def test_the_false_alarm_rate_holds_for_any_size(discs, rng, training_count, size):
    stream = Stream(false_alarm_rate=0.05)
    stream.send_images(discs[:training_count], batch_size=training_count)
    held_out = discs[training_count:]
    alarms = np.mean([stream.judge_images(held_out.sample_images(rng, size)).atypicality >= 1 for _ in range(400)])
    assert (0.005 if training_count > 1000 else 0) <= alarms <= 0.09


def test_percentiles_of_normal_images_are_uniform(stream, discs):
    stream.send_images(discs[:4096], batch_size=512)
    percentiles = stream.judge_images(discs[5000:]).predictions.percentile
    np.testing.assert_allclose(np.quantile(percentiles, [0.1, 0.5, 0.95]), [0.1, 0.5, 0.95], atol=0.03)


@pytest.mark.parametrize("training_count", [32, 200, 1000])
def test_the_fitted_images_are_typical(stream, discs, training_count):
    stream.send_images(discs[:training_count])
    assert stream.judge_images(discs[:training_count]).environment == 0


def test_a_change_opens_and_a_return_is_recognised_at_the_right_image(stream, discs, boxes, lines):
    stream.send_images(discs[:1005], lines[:503], boxes[:500], discs[2000:2300])
    assert stream.transitions == [("opened", 1), ("opened", 2), ("returned", 0)]
    np.testing.assert_allclose([switch.start_position for switch in stream.switches], [1005, 1508, 2008], atol=3)
    positions, scores = zip(*stream.switches[0].top_images, strict=True)
    assert min(positions) >= 1005
    assert list(scores) == sorted(scores, reverse=True)
    expected = np.repeat([0, 1, 2, 0], [1005, 503, 500, 300])
    assert sum(expected[position] != environment for position, environment in stream.confirmed_images) <= 3


def test_a_100_image_shift_opens_and_a_40_image_shift_does_not(stream, discs, lines):
    stream.send_images(discs[:1005], lines[:40], discs[1005:1500])
    assert stream.transitions == []
    assert any(verdict.state == "atypical" and verdict.reason for verdict in stream.verdicts)
    assert not any(1005 <= position < 1045 for position, _ in stream.confirmed_images)
    stream.send_images(lines[100:200], discs[2000:2100])
    assert stream.transitions == [("opened", 1), ("returned", 0)]


def test_quick_alternation_is_followed(stream, discs, lines):
    stream.send_images(
        discs[:500], lines[:503], *((discs, lines)[turn % 2][600 + 40 * turn :][:40] for turn in range(20))
    )
    assert stream.transitions == [("opened", 1)] + [("returned", turn % 2) for turn in range(20)]


def test_a_few_outliers_in_a_query_alarm(stream, discs, lines):
    stream.send_images(discs[:2000])
    assert stream.judge_images(discs[3000:3060], lines[:4]).atypicality > 1


def test_evidence_of_a_slight_shift_accumulates(stream, discs, rng):
    stream.send_images(discs[:4096], batch_size=512)
    dimmed = ImagePool.from_images((draw_shapes("discs", 1600, rng) * 0.93).astype(np.uint8))
    assert (
        np.mean([stream.judge_images(dimmed[start : start + 16]).atypicality >= 1 for start in range(0, 1600, 16)])
        < 0.5
    )
    stream.send_images(dimmed, batch_size=16)
    assert stream.transitions == [("opened", 1)]


def test_a_slow_dimming_ends_as_one_environment(stream, rng):
    images = draw_shapes("discs", 4000, rng)
    gains = np.interp(np.arange(4000), [1500, 2300], [1, 0.3])
    stream.send_images((images * gains[:, None, None, None]).astype(np.uint8), batch_size=128)
    assert stream.transitions == [("opened", 1)]
    assert 1500 <= stream.switches[0].start_position < 2000


@pytest.mark.parametrize(
    ("cause", "fault"),
    [
        ("darker", lambda x, rng: x * 0.5),
        ("brighter", lambda x, rng: x + 50.0),
        ("softer", lambda x, rng: np.stack([cv2.GaussianBlur(image, (0, 0), 1.2) for image in x])),
        ("noisier", lambda x, rng: x + rng.normal(0, 15, x.shape)),
        ("colour", lambda x, rng: x * [1.2, 1, 0.5]),
    ],
)
def test_the_reason_names_the_fault(stream, discs, rng, cause, fault):
    stream.send_images(discs[:1000], np.clip(fault(draw_shapes("discs", 400, rng), rng), 0, 255).astype(np.uint8))
    (switch,) = stream.switches
    assert cause in switch.reason
    assert "content" not in switch.reason


def test_at_max_environments_the_verdict_is_atypical_with_a_reason(discs, lines):
    stream = Stream(max_environments=1)
    last = stream.send_images(discs[:500], lines[:1500], batch_size=100)[-1]
    assert (last.state, last.environment) == ("atypical", 0)
    assert "limit" in last.reason
    assert stream.sent_count - min(stream.tracker.snapshot.steps) <= 1024
    stream.options = stream.options._replace(max_environments=2)
    assert stream.send_images(lines[1500:1532])[-1].state == "opened"


def test_merged_environments_share_predictions_but_keep_their_indices(stream, discs, boxes, lines):
    stream.send_images(discs[:600], boxes[:600], lines[:600])
    queries = stream.describe_images(discs[1000:1100], boxes[1000:1100], lines[1000:1100])
    unmerged = stream.judge_images(queries).predictions
    assert np.mean(unmerged.environment == np.repeat([0, 1, 2], 100)) > 0.95
    stream.options = stream.options._replace(aliases={1: 0})
    merged = stream.judge_images(queries).predictions
    assert np.mean(merged.environment == np.repeat([0, 0, 2], 100)) > 0.98
    assert merged.probability.mean() >= unmerged.probability.mean()
    np.testing.assert_allclose(merged.score, unmerged.score, atol=1e-4)
    assert stream.judge_images(boxes[1000:1064]).environment == 0
    assert stream.send_images(boxes[1000:1128])[-1].environment == 1


def test_returns_among_a_hundred_environments(stream, rng):
    def draw_environment_images(index, count):
        pattern = np.random.default_rng(index).integers(40, 216, (8, 8, 1))
        images = np.clip(pattern + rng.normal(0, 45, (count, 8, 8, 1)), 0, 255)
        return images.astype(np.uint8)

    stream.send_images(*(draw_environment_images(index, 112) for index in range(100)), batch_size=512)
    assert stream.transitions == [("opened", index) for index in range(1, 100)]
    order = rng.permutation(99)[:30].tolist()
    assert [stream.send_images(draw_environment_images(index, 32))[0].environment for index in order] == order


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_each_fashion_mnist_class_is_an_environment(stream):
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    classes = [images.reshape(-1, 28, 28, 1)[labels == label] for label in range(10)]
    assert [stream.send_images(part[:800], batch_size=80)[-1].environment for part in classes] == list(range(10))
    assert [stream.send_images(part[800:], batch_size=50)[0].environment for part in classes] == list(range(10))
