"""The chart's brightness and sharpness depend on a point's own frames, and on nothing else."""

import cv2
import numpy as np
import pytest

from tests.models.detection.streams import START_TIME, draw_background, render_frames

FRAME_INTERVAL_SECONDS = 600
TOP_REGION = [[[0, 0], [1, 0], [1, 0.4], [0, 0.4]]]
LEFT_REGION = [[[0, 0], [0.25, 0], [0.25, 1], [0, 1]]]


def draw_frames(count):
    """Returns frames whose top is brighter than the rest."""
    frames = render_frames(draw_background(0), count, np.random.default_rng(count)) // 2
    frames[:, : frames.shape[1] // 3] += 100
    return frames


def send_archive(feed, frames, batch_size=64):
    """Returns the brightness and sharpness ratios of `frames`, (N, 2)."""
    response = feed.request("GET", "/status")
    start_index = response.json()["image_count"] if response.is_success else 0
    feed.send(frames, batch_size, times=START_TIME + FRAME_INTERVAL_SECONDS * (start_index + np.arange(len(frames))))
    points = feed.get("/history", limit=len(frames))["points"]
    return np.array([(point["brightness_ratio"], point["sharpness_ratio"]) for point in points], float)


@pytest.fixture
def camera(feed):
    feed.configure(learn="off")
    return feed


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_each_point_has_the_ratios_of_its_own_frame(camera, batch_size):
    send_archive(camera, draw_frames(64))
    gains = np.linspace(1, 0.4, 24)
    frames = (draw_frames(24) * gains[:, None, None, None]).astype(np.uint8)
    frames[3] = cv2.GaussianBlur(frames[3], (0, 0), 2)

    ratios = send_archive(camera, frames, batch_size)

    assert ratios[:, 0] == pytest.approx(gains, abs=0.03)
    assert ratios[3, 1] < 0.5 < np.delete(ratios[:, 1], 3).min()
    assert camera.read_metric("typica_brightness_ratio") == pytest.approx(ratios[-1, 0])


@pytest.mark.parametrize(("before", "after"), [([], TOP_REGION), (TOP_REGION, []), (TOP_REGION, LEFT_REGION)])
def test_changing_the_ignored_regions_does_not_change_the_ratios(camera, before, after):
    camera.configure(ignore=before).raise_for_status()
    send_archive(camera, draw_frames(64))
    camera.configure(ignore=after).raise_for_status()

    assert send_archive(camera, draw_frames(16)) == pytest.approx(np.ones((16, 2)), abs=0.05)


def test_a_merge_and_its_undoing_do_not_change_the_ratios(camera):
    send_archive(camera, draw_frames(64))
    expected = np.median(send_archive(camera, draw_frames(16) // 3), axis=0)
    assert [environment["id"] for environment in camera.environments()] == [0, 1]

    for target in (0, None):
        camera.patch(1, merged_into=target).raise_for_status()
        assert send_archive(camera, draw_frames(8) // 3) == pytest.approx(np.tile(expected, (8, 1)), rel=0.05)


def test_the_reference_changes_where_a_normal_environment_starts_within_a_batch(camera):
    bright, dark = draw_frames(64), draw_frames(16) // 3
    send_archive(camera, np.concatenate([bright, dark]))
    camera.patch(1, status="normal").raise_for_status()

    ratios = send_archive(camera, np.concatenate([dark, bright[:16], dark]))

    assert ratios == pytest.approx(np.ones((48, 2)), abs=0.05)
