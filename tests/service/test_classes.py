"""Label corrections and class edits, through HTTP and a real worker."""

import signal
from urllib.parse import quote

import numpy as np
import pytest

from tests.feeds import Feed, draw_images
from tests.processes import wait_until
from tests.service.helpers import assert_rejected, get_class_counts

TEST_IMAGES = np.concatenate([draw_images(index, 4, seed=9) for index in range(3)])


def send_labelled_images(feed, index, label, count=40, seed=0):
    """Sends `count` images of distribution `index` under `label`, and returns the last reply."""
    return feed.send(draw_images(index, count, seed), labels=[label] * count)[-1]


def get_class_path(label):
    return "/classes/" + quote(label, safe="").replace(".", "%2E")


def classify_after_training(feed, images=TEST_IMAGES, **params):
    feed.wait_until_trained()
    return feed.post("/classify", images, params).raise_for_status().json()


def test_label_warnings_corrections_renames_merges_and_deletions(feed):
    replies = [send_labelled_images(feed, index, label) for index, label in enumerate("ab")]
    assert [reply["label_warning"] for reply in replies] == [None, None]
    classification = classify_after_training(feed, np.concatenate([TEST_IMAGES[:8], TEST_IMAGES[:1] * 0]), top=5)
    assert (classification["labels"][:8], classification["known"]) == (list("aaaabbbb"), [True] * 8 + [False])
    assert [row["label"] for row in classification["top"][4]] == ["b", "a"]
    assert classification["top"][4][0]["probability"] == classification["probabilities"][4]

    assert send_labelled_images(feed, 0, "a", 10, seed=1)["label_warning"] is None
    mislabelled = draw_images(0, 60, seed=2)
    first_reply, retry_reply = (
        feed.post("/batches", mislabelled, labels=["b"] * 60, key="wrong").json() for _ in range(2)
    )
    assert "'b' on images that look like 'a'" in first_reply["label_warning"] == retry_reply["label_warning"]
    assert "b" in classify_after_training(feed)["labels"][:4]
    image_count = feed.get("/status")["image_count"]
    for _ in range(2):
        reply = feed.post("/corrections", mislabelled, labels=["a"] * 60, old_labels=["b"] * 60, key="correction")
        assert get_class_counts(reply) == {"a": 110, "b": 40}
    assert feed.get("/status")["image_count"] == image_count

    file_names = [f"{number}.png" for number in range(10)]
    assert (
        "new classes of one image each" in feed.send(draw_images(1, 10, seed=3), labels=file_names)[0]["label_warning"]
    )
    for name in file_names:
        feed.request("DELETE", get_class_path(name)).raise_for_status()
    send_labelled_images(feed, 2, "c")
    assert get_class_counts(feed.request("PATCH", get_class_path("c"), json={"label": "b"})) == {"a": 110, "b": 80}
    assert get_class_counts(feed.request("PATCH", get_class_path("a"), json={"label": 7})) == {"7": 110, "b": 80}
    classification = classify_after_training(feed)
    assert (classification["labels"], classification["top"]) == (list("7777bbbbbbbb"), None)
    assert get_class_counts(feed.request("GET", "/classes")) == {"7": 110, "b": 80}

    for label in "7b":
        feed.request("DELETE", get_class_path(label))
    assert feed.post("/classify", TEST_IMAGES).status_code == 409
    feed.wait_until_trained()
    send_labelled_images(feed, 1, "7")
    assert set(classify_after_training(feed)["labels"]) == {"7"}


def test_any_text_is_a_valid_label_and_invalid_requests_are_rejected(feed):
    labels = ["a/b", "/", "..", "a/", "50% ?#", "line\nbreak\n", "猫", "a%2Fb", "{x}"]
    feed.send(draw_images(0, len(labels)), labels=labels)
    for label in labels[1:]:
        assert label not in get_class_counts(feed.request("DELETE", get_class_path(label)))
    assert get_class_counts(feed.request("PATCH", "/classes/a/b", json={"label": "c/d"})) == {"c/d": 1}

    images = draw_images(0, 2)
    for reply, status, cause in [
        (feed.request("DELETE", get_class_path("a/b")), 404, "no class 'a/b'"),
        (feed.request("PATCH", get_class_path("c/d"), json={"label": ""}), 422, "is empty"),
        (feed.request("PATCH", get_class_path("c/d"), json={"label": "x" * 999}), 413, "max_label_length"),
        (feed.post("/corrections", images, labels=["x", "x"]), 422, "needs `old_labels`"),
        (feed.post("/corrections", images, labels=["x", "x"], old_labels=["y", "y"]), 422, "no class 'y'"),
        (feed.post("/corrections", images, labels=["x", "x"], old_labels=["c/d"] * 2), 422, "has only 1"),
        (feed.post("/batches", images, labels=["x", "x"], old_labels=["c/d"] * 2), 422, "POST /corrections"),
        (feed.post("/classify", images, {"top": 0}), 422, "top"),
        (feed.post("/embed", images, {"space": "backbone"}), 409, "has no backbone"),
        (feed.post("/embed", images, {"space": "backbone", "model_version": 1}), 422, "takes no `model_version`"),
    ]:
        assert_rejected(reply, status, cause)
    assert get_class_counts(feed.request("GET", "/classes")) == {"c/d": 1}


@pytest.mark.parametrize(("method", "status"), [("cult", 200), ("ircl", 409)])
def test_cult_supports_class_edits_and_ircl_rejects_them(feed, method, status):
    feed.configure(method=method)
    feed.send(TEST_IMAGES[:8].repeat(4, 0), labels=["a"] * 16 + ["b"] * 16)
    replies = (
        feed.request("PATCH", get_class_path("a"), json={"label": "c"}),
        feed.post("/corrections", TEST_IMAGES[4:5], labels=["d"], old_labels=["b"]),
    )
    assert [reply.status_code for reply in replies] == [status, status]
    classification = classify_after_training(feed, np.concatenate([TEST_IMAGES[:4], TEST_IMAGES[:1] * 0]))
    expected = {"b": 15, "c": 16, "d": 1} if method == "cult" else {"a": 16, "b": 16}
    assert get_class_counts(feed.request("GET", "/classes")) == expected
    assert classification["labels"][0] == ("c" if method == "cult" else "a")
    assert classification["known"] == [True] * 4 + [False]


def test_edits_stay_ordered_with_queued_labels_across_kills_and_learn_off(start_server):
    server = start_server(env={"TYPICA_LEASE_SECONDS": 2})
    feed = Feed(server.http)
    send_labelled_images(feed, 0, "a")
    feed.wait_until_trained()

    (worker,) = server.list_children("worker")
    worker.send_signal(signal.SIGSTOP)
    send_labelled_images(feed, 1, "lost")
    feed.request("PATCH", get_class_path("lost"), json={"label": "still lost"}).raise_for_status()
    feed.request("PATCH", get_class_path("a"), json={"label": "b"}).raise_for_status()
    for learn in ("off", "auto"):
        feed.configure(learn=learn).raise_for_status()
    assert get_class_counts(feed.request("GET", "/classes")) == {"b": 40}
    send_labelled_images(feed, 1, "a")
    send_labelled_images(feed, 2, "gone")
    feed.request("DELETE", get_class_path("gone")).raise_for_status()
    send_labelled_images(feed, 2, "gone", 20)
    assert not feed.get("/status")["training"]["idle"]

    worker.send_signal(signal.SIGCONT)
    wait_until(
        lambda: feed.get("/status")["training"]["progress"] is not None or feed.get("/status")["training"]["idle"]
    )
    feed.request("PATCH", get_class_path("gone"), json={"label": "back"}).raise_for_status()
    worker.kill()
    assert classify_after_training(feed)["labels"] == ["b"] * 4 + ["a"] * 4 + ["back"] * 4
    assert get_class_counts(feed.request("GET", "/classes")) == {"a": 40, "b": 40, "back": 20}


def test_a_repeated_correction_moves_no_image_twice_however_it_is_batched(feed):
    mislabelled = draw_images(1, 6)
    feed.send(np.concatenate([draw_images(0, 10), mislabelled]), labels=["a"] * 16)

    def send_correction(images, old_label, label):
        reply = feed.post("/corrections", images, old_labels=[old_label] * len(images), labels=[label] * len(images))
        return get_class_counts(reply), reply.json()["moved_count"]

    assert send_correction(mislabelled[:4], "a", "b") == ({"a": 12, "b": 4}, 4)
    assert send_correction(mislabelled[::-1], "a", "b") == ({"a": 10, "b": 6}, 2)
    assert send_correction(mislabelled, "a", "b") == ({"a": 10, "b": 6}, 0)
    assert [send_correction(mislabelled, "b", "a") for _ in range(2)] == [({"a": 16}, 6), ({"a": 16}, 0)]
    assert send_correction(mislabelled, "a", "b") == ({"a": 10, "b": 6}, 6)

    feed.request("PATCH", get_class_path("a"), json={"label": "z"}).raise_for_status()
    assert send_correction(mislabelled, "z", "b") == ({"z": 10, "b": 6}, 0)
    feed.request("PATCH", get_class_path("b"), json={"label": "z"}).raise_for_status()
    assert send_correction(mislabelled, "z", "b") == ({"z": 10, "b": 6}, 6)

    feed.send(mislabelled[[0, 0]], labels=["z"] * 2)
    assert send_correction(mislabelled[[0, 0, 1]], "z", "b") == ({"z": 10, "b": 8}, 2)
    assert classify_after_training(feed, TEST_IMAGES[:8])["labels"] == list("zzzzbbbb")
    assert get_class_counts(feed.request("GET", "/classes")) == {"z": 10, "b": 8}
