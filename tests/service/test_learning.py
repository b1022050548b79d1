"""Training through HTTP and a real worker: embeddings, model versions and classes, under each method."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.feeds import NPY, Feed, build_request, draw_images


def compute_reconstruction_error(feed, images):
    """Returns the mean absolute error of `/reconstruct`, on a scale of 0..1."""
    reconstructions = np.load(io.BytesIO(feed.post("/reconstruct", images).raise_for_status().content))
    assert (reconstructions.shape, reconstructions.dtype) == (images.shape, np.float32)
    return np.abs(reconstructions - images / 255).mean()


def test_the_first_environment_is_not_forgotten_after_its_images_are_deleted(feed):
    """Each environment is one batch, so that the training jobs do not depend on the worker's speed."""
    feed.send(draw_images(0, 512), 512)
    feed.wait_until_trained()
    test_images = draw_images(0, 100, 9)
    reference_embeddings = feed.embed(test_images)
    (reply,) = feed.send(draw_images(1, 512), 512)
    feed.wait_until_trained()

    assert reply["latent_kl"] > 0
    assert compute_reconstruction_error(feed, test_images) < 0.05
    assert compute_reconstruction_error(feed, draw_images(1, 100, 9)) < 0.05
    nearest_indices = np.linalg.norm(feed.embed(test_images)[:, None] - reference_embeddings, axis=2).argmin(1)
    assert np.mean(nearest_indices == np.arange(100)) >= 0.95
    assert feed.read_metric("typica_reservoir_images") <= 512
    sample_strip = Image.open(io.BytesIO(feed.request("GET", "/environments/0/samples", {"count": 4}).content))
    assert np.abs(np.asarray(sample_strip)[:, :16] - test_images.mean(0)).mean() < 25


def test_recent_batches_are_embedded_as_json_or_npy(feed):
    images = draw_images(0, 128)
    feed.send(images)
    version = feed.wait_until_trained()["model_version"]
    assert np.allclose(feed.get("/embed")["embeddings"], feed.embed(images[64:]), atol=1e-4)
    reply = feed.request("GET", "/embed", {"batch_id": 1}, headers={"Accept": NPY})
    assert reply.headers["X-Model-Version"] == str(version)
    assert np.allclose(np.load(io.BytesIO(reply.content)), feed.embed(images[:64]), atol=1e-4)
    assert feed.request("GET", "/embed", {"batch_id": 3}).status_code == 404


def test_a_pinned_version_is_kept_when_later_ones_are_deleted(server, stream):
    feed, test_images = Feed(server.http, stream, method="cult"), draw_images(0, 4, 9)
    feed.send(draw_images(0, 64))
    pinned_embeddings = feed.embed(test_images)
    feed.request("PUT", "/models/1/pin").raise_for_status()
    feed.send(draw_images(0, 64 * 6))

    versions = [(model["version"], model["pinned"]) for model in feed.get("/models")["models"]]
    assert versions[:2] == [(1, True), (5, False)]
    assert np.array_equal(feed.embed(test_images, model_version=1), pinned_embeddings)
    assert not np.array_equal(feed.embed(test_images), pinned_embeddings)
    responses = [feed.post("/embed", test_images, {"model_version": version}) for version in (2, 99)]
    assert [response.status_code for response in responses] == [410, 404]
    feed.request("DELETE", "/models/1/pin").raise_for_status()
    assert feed.post("/embed", test_images, {"model_version": 1}).status_code == 410


@pytest.mark.parametrize("method", ["auto", "ircl"])
def test_classes_can_be_added_incrementally(server, stream, method):
    feed, labels = Feed(server.http, stream, method=method), np.array(["cat", "7", "é <b>", "dog"])
    rng = np.random.default_rng(0)
    for pair in ([0, 1], [2, 3]):
        order = rng.permutation(2048)
        images = np.concatenate([draw_images(index, 1024) for index in pair])
        feed.send(images[order], 256, labels=labels[pair].repeat(1024)[order])
        feed.wait_until_trained()
    reply = feed.post("/classify", np.concatenate([draw_images(index, 5, 9) for index in range(4)])).json()
    assert reply["labels"] == labels.repeat(5).tolist()
    assert all(0.25 < probability <= 1 for probability in reply["probabilities"])


def test_ircl_rejects_an_unlabelled_batch(server, stream):
    feed = Feed(server.http, stream, method="ircl")
    assert feed.post("/batches", draw_images(0, 8)).status_code == 422
    assert feed.get("/status")["image_count"] == 0


def test_cult_computes_verdicts_in_the_worker(server, stream):
    feed = Feed(server.http, stream, method="cult")
    replies = feed.send(draw_images(0, 256))
    assert [reply["state"] for reply in replies][:1] == ["opened"]
    assert [reply["model_version"] for reply in replies] == [1, 2, 3, 4]
    assert all(reply["latent_kl"] > 0 and len(reply["predictions"]) == 64 for reply in replies)
    assert len(feed.post("/environment", draw_images(0, 5)).json()["predictions"]) == 5
    assert feed.post("/environment", draw_images(0, 5), {"expect": 0}).status_code == 409
    request = build_request(draw_images(0, 64), key="k")
    assert feed.request("POST", "/batches", **request).json() == feed.request("POST", "/batches", **request).json()
    assert feed.configure(learn="off").status_code == 422


def test_a_greyscale_stream_that_switches_to_colour_reconstructs_colour(feed):
    feed.send(draw_images(0, 256, channels=1), 256)
    feed.wait_until_trained()
    feed.send(draw_images(1, 512), 512)
    feed.wait_until_trained()
    assert compute_reconstruction_error(feed, draw_images(1, 50, 9)) < 0.05


@pytest.mark.parametrize(("learn", "image_count", "remedy"), [("off", 64, "set `learn` to auto"), ("auto", 3, "send")])
def test_a_missing_model_that_no_job_will_train_gets_409_without_retry_after(
    server, stream, learn, image_count, remedy
):
    feed = Feed(server.http, stream, learn=learn)
    feed.send(draw_images(0, image_count))
    for path in ("/embed", "/reconstruct", "/classify"):
        response = feed.post(path, draw_images(0, 1))
        assert (response.status_code, "Retry-After" in response.headers) == (409, False)
        assert remedy in response.json()["detail"]
    assert feed.get("/status")["training"]["idle"]
