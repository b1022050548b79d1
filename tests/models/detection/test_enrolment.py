import cv2
import numpy as np
import pytest

from tests.models.detection.streams import Stream, draw_background, render_frames, transform_image


@pytest.mark.parametrize("count", [8, 200])
def test_the_order_of_enrolled_images_does_not_matter(discs, lines, count):
    forward, other = Stream(), Stream()
    forward.enrol_images(discs[:count], 0)
    other.enrol_images(discs[:count][::-1], 0)
    queries = discs[500:600], lines[:100]
    scores = forward.judge_images(*queries).predictions.score
    np.testing.assert_array_equal(scores, other.judge_images(*queries).predictions.score)
    assert scores[:100].mean() < scores[100:].mean()
    assert np.mean(scores[:100] >= 1) <= 0.02


def test_a_stream_never_alters_what_was_enrolled(stream, discs, lines):
    stream.enrol_images(discs[:200], 0)
    stream.enrol_images(lines[:200], 1)
    before = stream.tracker.snapshot.registry
    verdicts = stream.send_images(lines[200:800], discs[200:2000])
    assert (verdicts[0].environment, stream.transitions) == (1, [("returned", 0)])
    assert stream.tracker.snapshot.registry is before


def test_added_images_become_typical(stream, discs, lines):
    stream.enrol_images(discs[:400], 0)
    before = stream.judge_images(lines[500:600]).predictions.score.mean()
    stream.enrol_images(lines[:400], 0)
    assert stream.judge_images(lines[500:600]).predictions.score.mean() < before / 2


def test_images_can_be_enrolled_before_the_first_fit(stream, discs, lines):
    stream.send_images(discs[:5])
    stream.enrol_images(discs[5:300], 0)
    stream.send_images(lines[:200], discs[300:400])
    assert stream.transitions == [("opened", 1), ("returned", 0)]


def test_under_expect_a_known_environment_is_atypical_too(stream, discs, lines):
    stream.send_images(discs[:600], lines[:600])
    stream.options = stream.options._replace(expect=0)
    verdicts = stream.send_images(lines[600:1000])
    assert {(verdict.environment, verdict.state) for verdict in verdicts[1:]} == {(0, "atypical")}
    assert stream.judge_images(lines[1000:1016]).environment is None
    assert stream.send_images(discs[600:700])[-1].state == "typical"


def test_expect_includes_merged_environments(stream, discs, boxes, lines):
    stream.send_images(discs[:600], lines[:600], boxes[:600])
    stream.options = stream.options._replace(expect=0, aliases={1: 0})
    assert [stream.judge_images(pool[600:632]).environment for pool in (discs, lines, boxes)] == [0, 0, None]
    assert stream.send_images(discs[700:764], lines[700:828])[-1].state == "typical"


def test_centred_objects_on_varied_backgrounds_are_not_a_fixed_camera(stream, rng):
    images = np.ones((600, 96, 96, 3), np.uint8) * rng.integers(0, 256, (600, 1, 1, 3), np.uint8)
    for image in images:
        cv2.circle(
            image, rng.integers(44, 52, 2).tolist(), int(rng.integers(20, 40)), rng.integers(0, 256, 3).tolist(), -1
        )
    stream.enrol_images(images[:300], 0)
    assert {verdict.state for verdict in stream.send_images(images[300:])[1:]} == {"typical"}


def test_an_enrolled_camera_detects_a_shift(stream, rng):
    stream.enrol_images(render_frames(draw_background(0), 150, rng)[::10], 0)
    assert stream.judge_images(render_frames(draw_background(0), 16, rng)).environment == 0
    assert stream.judge_images(render_frames(transform_image(draw_background(0), 0.05), 16, rng)).environment is None
