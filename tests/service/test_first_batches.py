"""What a stream reports before it has a history or a model."""

import pytest

from tests.feeds import draw_images


@pytest.mark.parametrize("start_index", [0, 1])
def test_starting_in_an_enrolled_environment_adds_no_returned_event(feed, start_index):
    feed.configure(learn="off")
    for index in (0, 1):
        feed.post("/environments", draw_images(index, 256)).raise_for_status()
    (reply,) = feed.send(draw_images(start_index, 64, seed=1))
    assert (reply["state"], reply["environment"], reply["reason"]) == ("typical", start_index, None)
    assert [visit["environment"] for visit in feed.get("/history")["visits"]] == [start_index]
    feed.patch(1, merged_into=0)
    feed.patch(1, merged_into=None)
    assert feed.events("opened", "returned") == []

    feed.send(draw_images(1 - start_index, 256, seed=1))
    assert [event["environment"] for event in feed.events("opened", "returned")] == [1 - start_index]


def test_a_first_batch_unlike_the_enrolled_images_is_atypical(feed):
    feed.configure(learn="off")
    feed.post("/environments", draw_images(0, 256)).raise_for_status()
    (reply,) = feed.send(draw_images(1, 8))
    assert reply["atypicality"] > 1
    assert reply["state"] == "atypical"


def test_embed_reports_the_minimum_image_count(feed):
    images = draw_images(0, 256)
    feed.send(images[:15])
    response = feed.post("/embed", images[:1])
    assert response.status_code == 409
    assert "image_count is 15; send it at least 256 images" in response.json()["detail"]
    feed.send(images[15:])
    feed.wait_until_trained()
    assert feed.post("/embed", images[:1]).status_code == 200
