"""Reviews and merges of environments, feed health, and heat maps."""

import io

import numpy as np
from PIL import Image

from tests.feeds import Feed, draw_images


def darken_images(images):
    return images // 2


def test_a_fault_keeps_alerting_and_is_not_learned(server, stream):
    feed = Feed(server.http, stream, learn="approved")
    feed.send(draw_images(0, 512))
    feed.send(darken_images(draw_images(0, 512, 1)), ids=np.array([f"dark-{i}" for i in range(512)]))

    opened_event = feed.events("opened")[-1]
    assert "darker" in opened_event["reason"]
    assert opened_event["began"] <= opened_event["time"]
    assert opened_event["top_images"]
    assert all(image["id"].startswith("dark-") and image["score"] > 1 for image in opened_event["top_images"])
    assert feed.read_metric("typica_environment_status", status="unreviewed") == 1
    assert 0.4 < feed.read_metric("typica_brightness_ratio") < 0.6

    assert feed.patch(1, status="fault", name="Lamp out").json()["status"] == "fault"
    feed.send(draw_images(0, 256, 2))
    assert feed.read_metric("typica_environment_status", status="fault") == 0
    feed.send(darken_images(draw_images(0, 256, 3)))
    assert feed.read_metric("typica_environment_status", status="fault") == 1
    assert feed.configure(learn="auto").json()["name"] == "Lamp out"
    feed.wait_until_trained()
    states = [(environment["learned_images"] > 0, environment["learning"]) for environment in feed.environments()]
    assert states == [(True, True), (False, False)]


def test_images_are_learned_once_their_environment_is_approved(server, stream):
    feed = Feed(server.http, stream, learn="approved")
    feed.send(np.concatenate([draw_images(0, 256), draw_images(1, 256)]))
    feed.wait_until_trained()
    assert feed.environments()[1]["learned_images"] == 0
    feed.patch(1, status="normal")
    feed.wait_until_trained()
    assert feed.environments()[1]["learned_images"] > 100


def test_a_merge_is_an_alias_that_can_be_undone(server, stream):
    feed = Feed(server.http, stream, learn="off")
    feed.send(np.concatenate([draw_images(0, 512), draw_images(1, 512)]))
    assert feed.patch(1, merged_into=0).json()["status"] == "normal"
    assert feed.get("/environment")["environment"] == 0
    assert feed.patch(0, merged_into=1).status_code == 409
    assert feed.patch(1, status="fault").status_code == 409
    assert feed.patch(1, merged_into=7).status_code == feed.patch(7, name="x").status_code == 404

    replies = feed.send(np.concatenate([draw_images(0, 256, 1), draw_images(1, 256, 1)]))
    assert {reply["environment"] for reply in replies} == {0}
    assert {prediction["environment"] for reply in replies for prediction in reply["predictions"]} == {0}
    assert not feed.events("returned")

    assert feed.patch(1, merged_into=None).json()["status"] == "unreviewed"
    assert feed.get("/environment")["environment"] == 1


def test_blank_and_frozen_feeds_are_reported_and_open_no_environment(feed):
    feed.send(draw_images(0, 512))
    feed.send(np.zeros((256, 16, 16, 3), np.uint8))
    assert feed.get("/environment")["health"] == "blank"
    feed.send(draw_images(0, 128, 1))
    feed.send(draw_images(0, 1, 2).repeat(1024, 0))
    assert feed.get("/environment")["health"] == "frozen"
    feed.send(draw_images(0, 128, 3))
    event_types = [event["type"] for event in feed.events()]
    assert event_types == ["opened", "blank", "recovered", "frozen", "recovered"]


def test_the_heat_map_is_high_only_in_the_occluded_region(feed):
    feed.send(draw_images(0, 512, side=64))
    normal = draw_images(0, 1, 1, side=64)
    small_occlusion, large_occlusion = normal.copy(), normal.copy()
    small_occlusion[:, :16, :16] = large_occlusion[:, :, :28] = 5

    def get_heat_map(image):
        return np.asarray(Image.open(io.BytesIO(feed.post("/explain", image).content)).convert("L"))

    scores = [
        feed.post("/environment", image).json()["predictions"][0]["score"]
        for image in (small_occlusion, large_occlusion)
    ]
    assert scores[0] < 1 < scores[1]
    assert get_heat_map(normal).mean() < 30
    large_map, small_map = get_heat_map(large_occlusion), get_heat_map(small_occlusion)
    assert large_map[:, :24].mean() > 150 > 30 > large_map[:, 36:].mean()
    assert 128 > small_map[:16, :16].mean() > 60 > 30 > small_map[32:, 32:].mean()
    assert feed.post("/explain", draw_images(0, 2, side=64)).status_code == 422
