"""The commands read the `embeddings` and `probabilities` of an npz file."""

import functools
import json

import numpy as np
import pytest

from tests.client.media import forward_request, open_source, send_response, serve_http
from tests.feeds import draw_images
from tests.processes import wait_until
from typica_client import Client, Refused, TypicaError
from typica_client.batch_sender import BatchSender
from typica_client.commands import enrol

CLASS_CENTRES = 4 * np.eye(3, 16)


def save_outputs(path, count, seed=0, **arrays):
    """Writes the outputs of a three-class model that is wrong for every fourth image, and returns `path`."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    predictions = (labels + (np.arange(count) % 4 == 0)) % 3
    embeddings = CLASS_CENTRES[labels] + rng.normal(0, 0.3, (count, 16))
    outputs = {"embeddings": embeddings, "probabilities": 0.1 + 0.7 * np.eye(3)[predictions], "labels": labels}
    np.savez(path, **{name: array for name, array in (outputs | arrays).items() if array is not None})
    return path


@pytest.mark.parametrize("omitted_name", [None, "images", "embeddings"])
def test_enrol_and_send_pass_model_outputs(run_typica, client, tmp_path, monkeypatch, omitted_name):
    monkeypatch.setattr(enrol, "BATCH_SIZE", 48)  # the second request adds to the environment
    for seed, name in enumerate(("reference", "current")):
        arrays = {"images": draw_images(0, 160)[seed::2]} | ({omitted_name: None} if omitted_name else {})
        save_outputs(tmp_path / f"{name}.npz", 80, seed, **arrays)
    assert "Enrolled 80 images" in run_typica("enrol", tmp_path / "reference.npz", "--name", "validation", "--expect")
    assert not client.summary().options.inspect
    assert "Sent 80 images" in run_typica("send", tmp_path / "current.npz")
    wait_until(lambda: len(client.list_images(limit=100).images) == 80)
    drift = client.get_drift()
    assert (drift.reference_count, drift.reference_accuracy) == (80, 0.75)
    assert drift.estimated_accuracy == pytest.approx(0.75, abs=0.15)


def test_query_commands_read_embeddings(run_typica, client, tmp_path):
    reference, queries = save_outputs(tmp_path / "a.npz", 120), save_outputs(tmp_path / "b.npz", 24, seed=1)
    run_typica("enrol", reference, "--name", "validation", "--expect")
    run_typica("send", reference)
    assert "Verdict on the set: pass" in run_typica("check", queries)
    assert "heat maps" in run_typica("check", queries, "--overlays", tmp_path, status=1)
    client.wait_until_learned(120)
    results = json.loads(run_typica("classify", queries, "--json"))
    assert [result["top"][0]["label"] for result in results] == ["0", "1", "2"] * 8
    wait_until(lambda: len(client.list_images(limit=200).images) == 120)
    results = json.loads(run_typica("similar", reference, "--limit", 1, "--json"))
    assert [result["similar"][0]["id"] for result in results] == [f"a.npz#{index}" for index in range(120)]


def test_interrupted_enrolment_of_embeddings_resumes(run_typica, client, server, tmp_path, monkeypatch):
    monkeypatch.setattr(enrol, "BATCH_SIZE", 16)
    monkeypatch.setattr(enrol, "Client", functools.partial(Client, retry_for=0))

    def drop_post_replies(request):
        response = forward_request(request, server.http)
        if request.command != "POST":
            send_response(request, response.status_code, response.content)

    arguments = ("enrol", save_outputs(tmp_path / "a.npz", 40), "--name", "validation")
    with serve_http(drop_post_replies) as address:
        run_typica(*arguments, "--url", address, status=1)
    assert "Enrolled 40 images" in run_typica(*arguments)
    assert client.environments()[0].image_count == 40


def test_invalid_row_is_reported_by_its_id(run_typica, tmp_path):
    embeddings = np.random.default_rng(0).normal(size=(100, 16))
    embeddings[70, 3] = np.nan
    np.savez(tmp_path / "a.npz", embeddings=embeddings)
    output = run_typica("send", tmp_path / "a.npz", status=1)
    assert "a.npz#70" in output
    assert "NaN" in output


def test_batch_of_embeddings_is_split_to_fit_a_size_limit(tmp_path):
    def send_request(part):
        if len(part.ids) > 10:
            raise Refused(413, "too large")

    (batch,) = open_source(save_outputs(tmp_path / "a.npz", 50)).read_batches()
    parts = [part for part, _ in BatchSender(send_request).send_batch(batch)]
    for name in ("embeddings", "probabilities", "labels", "ids"):
        assert np.array_equal(np.concatenate([getattr(part, name) for part in parts]), getattr(batch, name))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"embeddings": np.zeros(5)}, r"embeddings of shape \(5,\)"),
        ({"probabilities": np.ones((4, 2))}, r"5 embeddings, but probabilities of shape \(4, 2\)"),
        ({"images": np.zeros((6, 8, 8))}, r"6 images, but embeddings of shape \(5, 16\)"),
        ({"embeddings": None}, "no array named images"),
    ],
)
def test_mismatched_model_outputs_are_refused_before_sending(tmp_path, arrays, message):
    with pytest.raises(TypicaError, match=message):
        open_source(save_outputs(tmp_path / "a.npz", 5, **arrays))
