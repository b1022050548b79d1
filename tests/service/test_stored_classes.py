"""Classes in format 1. Their sums are too large for the stored fixture, so the test adds them to it."""

import tarfile
from pathlib import Path

import msgspec
import numpy as np

from tests.feeds import Feed, draw_images, get_stream_keys
from tests.processes import Redis
from tests.service.stored import write
from typica_models.learning import ClassSums
from typica_models.snapshots import deserialize_snapshot, serialize_snapshot


def test_classes_of_format_1_gain_counts_and_known_and_keep_their_predictions(start_server, enter_context, tmp_path):
    with tarfile.open(Path(write.__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    store, sums = enter_context(Redis(tmp_path / "redis")), ClassSums()
    for index, label in enumerate("ab"):
        sums.add_images(draw_images(index, 30, side=write.SIDE), [label] * 30)
    classifier, (values, tensors) = sums.solve_classifier(), deserialize_snapshot("class sums", sums.to_bytes())
    del values["summed"], tensors["squares"]
    weights = {"weights": classifier.weights * classifier.logit_scale}
    keys, client = get_stream_keys(store.client, "auto"), store.client
    client.rpush(keys.get_blob_key("sums"), serialize_snapshot("class sums", values, tensors))
    client.rpush(
        keys.get_blob_key("classifier"),
        serialize_snapshot("classifier", {"classes": ["a", "b"], "backbone_width": None}, weights),
    )
    training = msgspec.msgpack.decode(client.hget(keys.state, "training")) | {"classifier": 1}
    for name, part in {"training": training, "labels": {"seen": ["a", "b"]}}.items():
        client.hset(keys.state, name, msgspec.msgpack.encode(part))

    server = start_server("--redis-url", store.url)
    feed = Feed(server.http, "auto")
    test_images = np.concatenate([draw_images(index, 2, 1, side=write.SIDE) for index in (0, 1)])
    classification = feed.post("/classify", np.concatenate([test_images, test_images[:1] * 0])).json()
    np.testing.assert_allclose(
        classification["probabilities"][:4], classifier.classify(test_images).probabilities.max(1), atol=1e-4
    )
    assert classification["known"] == [True] * 4 + [False]
    assert feed.get("/classes")["classes"] == [{"label": label, "image_count": 30} for label in "ab"]
    feed.request("PATCH", "/classes/a", json={"label": "c"}).raise_for_status()
    feed.wait_until_trained()
    assert feed.post("/classify", test_images).json()["labels"] == list("ccbb")
    assert [row["label"] for row in Feed(server.http, "ircl").get("/classes")["classes"]] == ["a", "b"]
