"""Every `/embed` reply names its space, and a stream's backbone vectors never change."""

import io
import math

import msgspec
import numpy as np
import torch
import transformers

from tests.feeds import NPY, Feed, build_request, draw_images, get_stream_keys
from tests.processes import Redis
from typica_models import backbones

IMAGES = draw_images(0, 3)


def request_embeddings(feed, **params):
    """Returns the JSON reply, after asserting that the npy reply has the same vectors and space."""
    reply = feed.post("/embed", IMAGES, params).raise_for_status().json()
    request = build_request(IMAGES)
    request["headers"]["Accept"] = NPY
    response = feed.request("POST", "/embed", params, **request).raise_for_status()
    assert np.array_equal(np.load(io.BytesIO(response.content)), np.float32(reply["embeddings"]))
    assert response.headers["X-Space"] == reply["space"]
    assert response.headers["X-Space-Version"] == reply["space_version"]
    return reply


def test_latent_space_version_differs_after_the_stream_is_recreated(feed):
    replies = []
    for _ in range(2):
        feed.http.delete(f"/streams/{feed.name}")
        feed.send(draw_images(0, 32))
        feed.wait_until_trained()
        replies.append(request_embeddings(feed))
        assert feed.get("/embed")["space_version"] == replies[-1]["space_version"]
    assert [reply["space"] for reply in replies] == ["latent"] * 2
    prefixes, model_versions = zip(*(reply["space_version"].rsplit("-", 1) for reply in replies), strict=True)
    assert list(map(int, model_versions)) == [reply["model_version"] for reply in replies]
    assert prefixes[0] != prefixes[1]


def test_new_stream_returns_the_unit_vector_and_a_stored_stream_the_pooled_vector(
    start_server, enter_context, tmp_path
):
    torch.manual_seed(0)
    config = transformers.ViTConfig(hidden_size=48, num_attention_heads=2, num_hidden_layers=1, intermediate_size=32)
    transformers.ViTModel(config).save_pretrained(backbone := str(tmp_path / "vit"))
    network = backbones.load_backbone(backbone, "cpu")
    pooled_vectors, unit_vectors = network.embed_images(IMAGES)
    assert np.abs(pooled_vectors - unit_vectors).max() > 0.05

    store = enter_context(Redis(tmp_path / "redis"))
    server = start_server("--redis-url", store.url, env={"TYPICA_BACKBONES": backbone, "TYPICA_DEVICE": "cpu"})
    feed = Feed(server.http, backbone=backbone, learn="off")
    reply = request_embeddings(feed, space="backbone")
    assert (reply["space"], reply["space_version"]) == ("backbone", f"unit-{network.version}")
    np.testing.assert_allclose(reply["embeddings"], unit_vectors, atol=0.01)  # bfloat16 on some CPUs

    keys = get_stream_keys(store.client, feed.name)
    setup = msgspec.msgpack.decode(store.client.hget(keys.state, "setup"))
    del setup["backbone_vector"]  # as formats 1 and 2 stored it
    store.client.hset(keys.state, "setup", msgspec.msgpack.encode(setup))
    store.client.zadd(keys.part_versions, {"setup": math.inf})
    store.client.hincrby(keys.state, "version")  # invalidates the server's cached copy
    feed.send(IMAGES)
    reply = request_embeddings(feed, space="backbone")
    assert reply["space_version"] == f"pooled-{network.version}"
    np.testing.assert_allclose(reply["embeddings"], pooled_vectors, atol=0.01)
