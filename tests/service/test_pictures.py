"""The latest frame, and the pictures of events."""

import io

import numpy as np
import pytest
import redis
from PIL import Image

from tests.feeds import draw_images, get_stream_keys
from typica_service.imaging import panels
from typica_service.storage.repositories import frame_cache


@pytest.fixture
def server(server_without_worker):
    """No test here needs a trained model."""
    return server_without_worker


def fetch_jpeg(feed, path):
    response = feed.request("GET", path).raise_for_status()
    assert response.headers["content-type"] == "image/jpeg"
    return Image.open(io.BytesIO(response.content)).convert("RGB")


def identify_distribution(image):
    """Returns the `draw_images` index whose mean pattern is nearest to `image`."""
    patterns = [draw_images(index, 64).mean(0)[::4, ::4] for index in range(3)]
    return np.argmin(
        [np.abs(np.asarray(image.resize((4, 4), Image.Resampling.BOX)) - pattern).mean() for pattern in patterns]
    )


def identify_panels(feed, event):
    """Returns the distribution index of the left and of the right panel of the picture of `event`."""
    assert event["picture"]
    picture = fetch_jpeg(feed, f"/events/{event['id']}/picture")
    panel_width = picture.width // 2
    return [
        identify_distribution(picture.crop((x, panels.CAPTION_HEIGHT, x + panel_width, picture.height)))
        for x in (0, panel_width)
    ]


@pytest.mark.parametrize("batch_size", [16, 1280], ids=["across batches", "within one"])
def test_an_event_picture_shows_frames_before_and_after_the_change(feed, batch_size):
    images = np.concatenate([draw_images(index, 320, seed) for seed, index in enumerate([0, 1, 2, 0])])
    feed.send(images, batch_size, times=1.7e9 + 60 * np.arange(len(images)))
    events = feed.events("opened", "returned")[1:]
    assert [identify_panels(feed, event) for event in events] == [[0, 1], [1, 2], [2, 0]]
    assert identify_distribution(fetch_jpeg(feed, "/frame")) == 0


def test_the_frame_is_larger_than_the_detector_input_and_keeps_its_aspect_ratio(feed):
    feed.configure()
    assert feed.request("GET", "/frame").status_code == 404
    feed.send(draw_images(0, 1, side=1280)[:, :720])
    assert fetch_jpeg(feed, "/frame").size == (640, 360)
    assert feed.request("GET", "/events/99/picture").status_code == 404


def test_learn_off_deletes_pictures_and_stores_no_more(server, feed):
    feed.send(np.concatenate([draw_images(0, 320), draw_images(1, 320)]))
    event = feed.events("opened")[-1]
    assert event["picture"]
    feed.configure(learn="off")
    feed.send(draw_images(2, 320))
    assert feed.request("GET", "/frame").status_code == 409
    assert feed.request("GET", f"/events/{event['id']}/picture").status_code == 409
    with redis.Redis.from_url(server.redis_url) as client:
        keys = get_stream_keys(client, feed.name)
        assert client.keys(keys.get_event_images_key("*")) == client.keys(keys.get_frames_key("*")) == []
    feed.configure(learn="auto")
    feed.send(draw_images(0, 320, seed=1))
    assert [event["picture"] for event in feed.events("opened", "returned")] == [False, False, False, True]


@pytest.mark.parametrize("shape", [(16, 16, 1), (360, 640, 3), (640, 100, 3)])
def test_a_masked_picture_does_not_depend_on_what_the_polygon_covers(shape):
    height, width, _ = shape
    frames = np.full((2, *shape), 200, np.uint8)
    frames[1, height // 4 : height // 2, width // 4 : width // 2] = 0
    polygons = (((0.2, 0.2), (0.55, 0.2), (0.55, 0.55), (0.2, 0.55)),)
    pictures = [panels.render_panels([panels.Panel("Before", frame), panels.Panel("After", frame)]) for frame in frames]
    uniform_pixels, marked_pixels = (
        panels.decode_jpeg(panels.mask_regions(picture, polygons)).astype(int) for picture in pictures
    )
    assert np.abs(uniform_pixels - marked_pixels).max() < 30  # of 200: the ringing of JPEG and of bicubic resampling


def test_a_picture_without_a_layout_is_withheld():
    assert panels.mask_regions(panels.encode_jpeg(draw_images(0, 1)[0]), (((0, 0), (1, 0), (1, 1)),)) is None


def test_the_frame_cache_has_a_frame_between_one_and_three_times_any_age():
    frame_by_slot = {}
    for frame_number in range(1, 3000):
        frame_by_slot[frame_cache.get_slot(frame_number)] = frame_number
        for age in (1, 3, 10, 50, 200):
            assert frame_number <= age or any(
                frame_number - 3 * age <= cached_number <= frame_number - age
                for cached_number in frame_by_slot.values()
            )
    assert len(frame_by_slot) == 2 * frame_cache.TIER_COUNT
