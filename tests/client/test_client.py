"""The client against a real server."""

import re
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from PIL import Image

from tests.client.media import encode_jpeg, forward_request, send_response, serve_http
from tests.client.street_frames import DAY, NIGHT
from typica_client import Client, Refused, TypicaError, Unreachable


@pytest.fixture
def client(client):
    client.configure(learn="off")
    return client


def test_every_input_type_gets_the_same_score(client, tmp_path):
    client.send(DAY)
    frame, other_image = NIGHT[0], Image.new("L", (9, 9))
    image, path = Image.fromarray(frame), tmp_path / "é.png"
    image.save(path)
    rotated = image.rotate(90, expand=True)
    rotated.getexif()[0x0112] = 6
    inputs = [
        *(frame[None], [frame], iter([frame]), frame[None] / 255, image, rotated, image.convert("CMYK")),
        *(
            path,
            str(path),
            path.read_bytes(),
            [frame, other_image],
            [frame / 255, path],
            [frame.astype("u2") * 257, other_image],
        ),
    ]
    scores = [client.judge(image_input).predictions[0].score for image_input in inputs]
    scores.append(client.judge(frame, layout="HWC").predictions[0].score)
    scores.append(client.judge([frame.transpose(2, 0, 1), other_image], layout="CHW").predictions[0].score)
    assert scores[0] > 1
    assert scores == pytest.approx([scores[0]] * len(scores), rel=1e-3)
    assert client.judge(path).predictions[0].id == "é.png"


@pytest.mark.parametrize("images", [DAY[:2], [Image.fromarray(frame) for frame in DAY[:2]]], ids=["npz", "multipart"])
def test_batch_resent_with_its_idempotency_key_counts_once(client, images):
    first, second = (client.send(images, ids=np.array([7, 8]), idempotency_key="k") for _ in range(2))
    assert first == second
    assert [prediction.id for prediction in first.predictions] == ["7", "8"]
    assert client.status().image_count == 2


@pytest.mark.parametrize("labels", [["chipped, dirty"] * 2, ["red, large", "blue"]])
def test_labels_keep_their_commas(client, labels):
    client.configure(learn="auto", image_size=8)
    client.send([encode_jpeg(frame) for frame in DAY[:2]], labels=labels)
    assert {learned_class.label for learned_class in client.classes()} == set(labels)


def test_batch_whose_reply_was_lost_counts_once(client, server):
    keys = []

    def drop_first_replies(request):
        keys.append(request.headers["Idempotency-Key"])
        response = forward_request(request, server.http)
        if len(keys) == 2:
            send_response(request, 502, b"<html>")
        elif len(keys) == 3:
            send_response(request, response.status_code, response.content)

    with serve_http(drop_first_replies) as address, Client(address, client.stream) as proxied_client:
        assert proxied_client.send(DAY[:5]).count == 5
    assert keys == [keys[0]] * 3
    assert client.status().image_count == 5


def test_retry_after_is_honoured_within_retry_for(monkeypatch):
    delays, retry_after_values = [], ["2", "3", "600"]
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=delays.append))
    with (
        serve_http(
            lambda request: send_response(request, 429, b'{"detail": "full"}', Retry_After=retry_after_values.pop(0))
        ) as address,
        Client(address, retry_for=60) as client,
        pytest.raises(Refused) as error,
    ):
        client.status()
    assert delays == [2, 3]
    assert (error.value.status, error.value.detail, error.value.retry_after) == (429, "full", 600)


def test_errors_name_their_cause(client, unreachable_url):
    with pytest.raises(Refused, match=r"image 1 .*not an image.*422"):
        client.send([DAY[0], b"text"])
    with pytest.raises(TypicaError, match="strings or integers"):
        client.send(DAY[:1], labels=[0.5])
    with pytest.raises(TypicaError, match="`labels` has 1 entries for 2 images"):
        client.send([encode_jpeg(DAY[0])] * 2, labels="chipped, dirty")
    with pytest.raises(TypicaError, match="image 0 must be uint8"):
        client.send([DAY[0] * 1.0, DAY[0, :9]])
    with (
        Client(unreachable_url, retry_for=0.2) as unreachable_client,
        pytest.raises(Unreachable, match=unreachable_url),
    ):
        unreachable_client.status()
    with (
        serve_http(lambda request: send_response(request, 200, b"<html>")) as address,
        Client(address) as foreign_client,
        pytest.raises(TypicaError, match="not a Typica server"),
    ):
        foreign_client.status()


def test_settings_are_read_from_environment_variables(monkeypatch):
    requests = []

    def record_request(request):
        requests.append((httpx.URL(request.path), request.headers["Authorization"]))
        send_response(request, 200, b'{"environments": []}')

    with serve_http(record_request) as address:
        for name, value in {"URL": f"http://{address}/prefix/", "STREAM": "gate", "API_KEY": "secret\n"}.items():
            monkeypatch.setenv(f"TYPICA_{name}", value)
        with Client() as client:
            client.environments()
    assert requests == [("/prefix/environments?stream=gate", "Bearer secret")]


@pytest.mark.parametrize("name", ["a/b/../c", "50% & more?#", "北門 <b>"])
def test_any_stream_name_is_url_encoded(server, name):
    with Client(server.url, name) as client:
        assert client.configure(learn="off").stream == client.send(DAY[:1]).stream == name
        client.erase()
        assert name not in [summary.stream for summary in client.streams()]


def test_environments_can_be_named_marked_merged_and_listed(client):
    for start in range(0, 512, 64):
        client.send(np.concatenate([DAY, NIGHT])[start : start + 64])
    assert (client.environment().environment, client.environment().status) == (1, "unreviewed")
    assert client.name(1, "night").name == "night"
    assert client.mark(1, "fault").status == "fault"
    assert (client.merge(1, 0).merged_into, client.merge(1, None).merged_into) == (0, None)
    assert [environment.name for environment in client.environments()] == [None, "night"]
    assert [point.image_count for point in client.history(2)] == [448, 512]
    page = client.events(limit=1)
    assert page.events + client.events(after=page.next).events == client.events(order="newest").events[::-1]
    assert np.mean(client.explain(NIGHT[0], environment=0)) > np.mean(client.explain(DAY[0], environment=0))
    assert f'typica_images_total{{stream="{client.stream}"}} 512' in client.metrics()


def test_trained_model_embeds_reconstructs_classifies_and_samples(client):
    client.configure(learn="auto", image_size=(12, 16))
    sent = client.send(np.concatenate([DAY[:32], NIGHT[:32]]), labels=[0] * 32 + ["night"] * 32)
    version = client.wait_until_learned().model_version
    client.pin(version)
    assert [model.version for model in client.models() if model.pinned] == [version]
    embedded = client.embed(DAY[:32], model_version=version)
    assert (embedded.model_version, embedded.embeddings.dtype, len(embedded.embeddings)) == (version, "float32", 32)
    assert (embedded.space, bool(embedded.space_version)) == ("latent", True)
    stored = client.embed_batch(sent.batch_id, model_version=version)
    assert stored.embeddings[:32] == pytest.approx(embedded.embeddings, abs=0.05)
    assert client.reconstruct(DAY[:2]).shape == (2, 12, 16, 3)
    assert client.classify([NIGHT[99], DAY[99]]).labels == ["night", "0"]
    assert client.samples(0, count=3).size == (48, 12)
    client.unpin(version)
    assert not any(model.pinned for model in client.models())


def test_documented_example_prints_its_commented_output(server, stream, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/client.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.setenv("TYPICA_URL", server.url)
    exec(example.replace('"street"', repr(stream)), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print.*# (.*)", example)
