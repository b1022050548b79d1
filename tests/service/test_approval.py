"""The status `fault` and the option `learn: approved` apply to labelled images too."""

import numpy as np

from tests.feeds import Feed, draw_images
from tests.processes import Worker
from tests.service.helpers import get_class_counts, is_on_disk


def send_labelled_images(feed, *labels, batch_size=100, seed=0):
    """Sends 300 images for each of `labels`. Each label has its own distribution."""
    images = np.concatenate([draw_images("abc".index(label), 300, seed, side=8) for label in labels])
    return feed.send(images, batch_size, labels=np.repeat(labels, 300))


def wait_for_class_counts(feed):
    feed.wait_until_trained()
    return get_class_counts(feed.request("GET", "/classes"))


def test_queued_labels_of_a_fault_are_not_learned(server_without_worker, enter_context):
    server = server_without_worker
    feed = Feed(server.http)
    send_labelled_images(feed, "a", "b", batch_size=64)
    feed.patch(1, status="fault")
    replies = send_labelled_images(feed, "b", seed=1)
    assert all("of a fault" in reply["label_warning"] for reply in replies)
    assert not is_on_disk(server, draw_images(1, 300, 1, side=8))
    enter_context(Worker(server.redis_url))
    assert wait_for_class_counts(feed) == {"a": 300}


def test_labels_are_withheld_until_approval_and_class_edits_apply_to_them(server, stream):
    feed = Feed(server.http, stream, learn="approved")
    assert "marked normal" in send_labelled_images(feed, "a", "b", "c")[-1]["label_warning"]
    assert wait_for_class_counts(feed) == {"a": 300}
    feed.send(draw_images(1, 300, 1, side=8), labels=["a"] * 300)
    feed.wait_until_trained()
    feed.request("PATCH", "/classes/a", json={"label": "z"}).raise_for_status()
    assert wait_for_class_counts(feed) == {"z": 300}

    feed.patch(2, status="fault")
    feed.patch(2, status="normal")
    feed.patch(1, status="normal")
    assert wait_for_class_counts(feed) == {"z": 600, "b": 300}


def test_labels_of_an_unconfirmed_change_are_withheld(server, stream):
    feed = Feed(server.http, stream, learn="approved")
    send_labelled_images(feed, "a")
    assert feed.send(draw_images(1, 8, side=8), labels=["b"] * 8)[0]["state"] == "atypical"
    feed.wait_until_trained()
    assert set(feed.post("/classify", draw_images(1, 8, side=8)).json()["labels"]) == {"a"}
    send_labelled_images(feed, "b", seed=1)
    feed.patch(1, status="normal")
    assert wait_for_class_counts(feed) == {"a": 300, "b": 308}
