"""Automatic widening of `levels` must not look like a change of the scene, nor hide one."""

import numpy as np
import pytest

from tests.feeds import draw_images
from typica_client import scenes
from typica_models.detection import load_descriptor
from typica_models.detection.layout import BRIGHTNESS, DETAIL, LIGHT
from typica_service.imaging.decoding import IntensityScale
from typica_service.inference.intensity import rescale_rows

START_TIME = 1_780_000_000


@pytest.fixture
def server(server_without_worker):
    """No test here needs a trained model."""
    return server_without_worker


class Camera:
    """Sends one 16-bit frame a second of a synthetic street, as `black + gain * pixel`."""

    def __init__(self, feed, black=0):
        self.feed, self.black, self.frame_count = feed, black, 0

    def send_frames(self, gain, count=48, lamp_value=None):
        pixels = scenes.draw("day", count, seed=self.frame_count).mean(3)
        frames = (self.black + np.reshape(gain, (-1, 1, 1)) * pixels).astype(np.uint16)
        if lamp_value:
            frames[:, 20:32, 20:32] = lamp_value
        times = START_TIME + self.frame_count + np.arange(count, dtype=np.float64)
        self.frame_count += count
        return self.feed.send(frames, 8, times=times)


def get_levels(feed):
    return feed.configure().json()["options"]["levels"]


@pytest.mark.parametrize(("lamp_value", "white"), [(4000, 4095), (60000, 65535)])
def test_small_lamp_widens_levels_and_opens_no_environment(feed, lamp_value, white):
    camera = Camera(feed)
    camera.send_frames(3)
    assert get_levels(feed) == [0, 1023]
    replies = camera.send_frames(3, lamp_value=lamp_value) + camera.send_frames(3, 16)
    assert get_levels(feed) == [0, white]
    assert {(reply["environment"], reply["state"]) for reply in replies} == {(0, "typical")}


def test_slight_brightening_past_the_white_level_opens_no_environment(feed):
    camera = Camera(feed)
    camera.send_frames(3.8)
    assert get_levels(feed) == [0, 1023]
    replies = camera.send_frames(5.0)
    assert get_levels(feed) == [0, 4095]
    assert {reply["environment"] for reply in replies} == {0}


def test_real_brightening_is_reported_as_brighter_and_the_return_is_recognised(feed):
    camera = Camera(feed)
    environments = [camera.send_frames(gain)[-1]["environment"] for gain in (3, 12, 3)]
    assert (environments, get_levels(feed)) == ([0, 1, 0], [0, 4095])
    (opening_event,) = (event for event in feed.events("opened") if event["environment"] == 1)
    assert opening_event["reason"].startswith("brighter")


@pytest.mark.parametrize(("shift", "reason"), [(900, "brighter"), (-900, "darker")])
def test_thermal_camera_returns_to_its_environment_after_leaving_its_band(feed, shift, reason):
    camera = Camera(feed, black=29000)
    camera.send_frames(2)
    first_levels = get_levels(feed)
    camera.black += shift
    assert camera.send_frames(2)[-1]["environment"] == 1
    assert get_levels(feed) != first_levels
    assert reason in next(event["reason"] for event in feed.events("opened") if event["environment"] == 1)
    camera.black -= shift
    assert camera.send_frames(2)[-1]["environment"] == 0


def test_one_bright_image_opens_no_environment_under_a_drift_model(feed):
    images = draw_images(0, 768, channels=1).astype(np.uint16) * 4
    images[256] *= 4
    replies = feed.send(images)
    assert get_levels(feed) == [0, 4095]
    assert {reply["environment"] for reply in replies} == {0}


@pytest.mark.parametrize("offset", [0, -60])
def test_rescaled_row_matches_the_row_of_the_original_frame(offset):
    descriptor = load_descriptor("builtin")
    wide_frames = (scenes.draw("fog", 1)[..., :1] // 2 + abs(offset) // 2).astype(np.uint8)
    original_frames = (2 * wide_frames.astype(int) + offset).astype(np.uint8)
    actual = rescale_rows(descriptor.describe_images(wide_frames), {0: IntensityScale(2, offset)}).rows[0]
    expected = descriptor.describe_images(original_frames).rows[0]
    for columns in (BRIGHTNESS, LIGHT, DETAIL):
        np.testing.assert_allclose(actual[columns], expected[columns], atol=1e-4)
