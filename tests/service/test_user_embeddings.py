import io
import json

import numpy as np
import pytest
from PIL import Image

from tests.embedding_sets import draw_embeddings, encode_npz
from tests.feeds import draw_images
from typica_client import Client


def post_arrays(feed, path="/batches", **arrays):
    return feed.request("POST", path, **encode_npz(**arrays))


@pytest.mark.parametrize("dimension", [8, 300])
def test_environments_open_and_return_on_embeddings(feed, dimension):
    for seed, classes in enumerate([(0, 1, 2), (3, 4, 5), (0, 1, 2)]):
        for batch in np.split(draw_embeddings(classes, 384, seed, dimension)[0], 6):
            reply = post_arrays(feed, embeddings=batch).raise_for_status().json()
        assert (reply["environment"], reply["state"]) == (seed % 2, "typical")
    assert [event["type"] for event in feed.events()] == ["opened", "opened", "returned"]
    judged = post_arrays(feed, "/environment", embeddings=draw_embeddings((3, 4, 5), 32, 9, dimension)[0])
    assert judged.json()["environment"] == 1
    assert feed.request("GET", "/frame").status_code == 404
    assert feed.get("/status")["training"]["idle"], "placeholder frames must train no model"


def test_labels_train_and_correct_the_classifier(server, feed):
    embeddings, labels = draw_embeddings((0, 1, 2), 120)
    queries, expected = draw_embeddings((0, 1, 2), 30, seed=1)
    with Client(str(server.http.base_url), feed.name) as client:
        client.send(embeddings=embeddings, labels=labels)
        client.wait_until_learned()
        assert client.classify(embeddings=queries).labels == expected.astype(str).tolist()
        moved = embeddings[labels == 2]
        reply = client.send_corrections(embeddings=moved, old_labels=["2"] * len(moved), labels=["two"] * len(moved))
        assert {learned.label for learned in reply.classes} == {"0", "1", "two"}
        client.wait_until_learned()
        assert set(client.classify(embeddings=queries[expected == 2]).labels) == {"two"}


def test_client_sends_image_files_with_model_outputs(server, feed):
    files = []
    for image in draw_images(0, 4):
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    with Client(str(server.http.base_url), feed.name) as client:
        embeddings = draw_embeddings((0,), 4)[0]
        reply = client.send(files, embeddings=embeddings, probabilities=[[0.5, 0.5]] * 4, ids=list("abcd"))
        assert [prediction.id for prediction in reply.predictions] == list("abcd")
        assert client.frame().size == (16, 16)
        assert len(client.send(embeddings=embeddings).predictions) == 4


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("field", "row", "problem"),
    [
        ("embeddings", [1, np.nan, 0], "NaN"),
        ("embeddings", [1, np.inf, 0], "NaN"),
        ("embeddings", [0, 0, 0], "all zeros"),
        ("probabilities", [0.5, 0.2, 0.1], "does not sum to 1"),
        ("probabilities", [2, -1, 0], "outside 0..1"),
    ],
)
def test_invalid_row_is_named(feed, as_json, field, row, problem):
    arrays = {"embeddings": np.eye(3), "probabilities": np.eye(3)}
    arrays[field][2] = row
    content = json.dumps({name: array.tolist() for name, array in arrays.items()})
    body = {"content": content, "headers": {"Content-Type": "application/json"}} if as_json else encode_npz(**arrays)
    reply = feed.request("POST", "/batches", **body)
    assert reply.status_code == 422
    assert f"row 2 of `{field}`" in reply.json()["detail"]
    assert problem in reply.json()["detail"]
    assert feed.request("GET", "/status").status_code == 404


def test_first_batch_fixes_the_widths(feed):
    post_arrays(feed, embeddings=np.eye(3), probabilities=np.eye(3)).raise_for_status()
    for arrays, message in [
        ({"embeddings": np.eye(4)}, "row 0 of `embeddings` has 4 values"),
        ({"embeddings": np.eye(3), "probabilities": np.full((3, 2), 0.5)}, "row 0 of `probabilities` has 2 values"),
        ({"images": draw_images(0, 3)}, "began with `embeddings`"),
        ({"embeddings": np.ones(3)}, "has shape"),
        ({"embeddings": np.eye(3), "ids": np.arange(2)}, "2 entries for 3 images"),
    ]:
        reply = post_arrays(feed, **arrays)
        assert (reply.status_code, message in reply.text) == (422, True), reply.text
    ragged = feed.request("POST", "/batches", json={"embeddings": [[1, 2, 3], [1, 2]]})
    assert "row 1 of `embeddings` has 2 values" in ragged.text
    assert post_arrays(feed, embeddings=np.ones((1, 4097))).status_code == 413
    assert post_arrays(feed, embeddings=np.eye(3), probabilities=np.ones((3, 1001))).status_code == 413
    assert post_arrays(feed, "/explain", embeddings=np.eye(3)[:1]).status_code == 409
    assert feed.configure(inspect=True).status_code == 409
    assert feed.get("/status")["image_count"] == 3


def test_stream_of_images_rejects_embeddings(feed):
    feed.send(draw_images(0, 4))
    assert "began without `embeddings`" in post_arrays(feed, embeddings=np.eye(3)).text


def test_idempotency_key_covers_the_embeddings(feed):
    statuses = []
    for embeddings in (np.eye(3), np.eye(3), np.eye(3)[::-1]):
        body = encode_npz(embeddings=embeddings)
        body["headers"]["Idempotency-Key"] = "once"
        statuses.append(feed.request("POST", "/batches", **body).is_success)
    assert statuses == [True, True, False]
