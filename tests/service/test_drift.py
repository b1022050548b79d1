import csv

import numpy as np
import pytest
import redis
from typer.testing import CliRunner

from tests.embedding_sets import draw_embeddings, draw_textures, encode_npz, predict_probabilities
from tests.feeds import Feed, draw_images, get_stream_keys
from tests.models.backbones.tiny_models import build_resnet, save_model
from tests.processes import wait_until
from typica_client import Client
from typica_client.cli import app
from typica_service.storage.records.drift import ContentVector

KNOWN_CLASSES = (0, 1, 2, 3, 4)


@pytest.fixture
def client(server, stream):
    with Client(server.url, stream) as client:
        yield client


def enrol_reference(client):
    embeddings, labels = draw_embeddings(KNOWN_CLASSES, 300)
    probabilities = predict_probabilities(embeddings)
    environment = client.enrol(None, "reference", embeddings=embeddings, probabilities=probabilities, labels=labels)
    client.configure(expect=environment.id)


def send_mixture(client, count, novel_count=0, seed=1, time=None):
    """Sends batches of 50, in which the novel images are spread evenly and have ids that start with "=novel"."""
    embeddings, ids = draw_embeddings(KNOWN_CLASSES, count, seed)[0], [f"known-{index}" for index in range(count)]
    for index, embedding in enumerate(draw_embeddings((5,), novel_count, seed)[0]):
        embeddings[position := index * count // novel_count] = embedding
        ids[position] = f"=novel-{index}"
    for start in range(0, count, 50):
        batch = embeddings[start : start + 50]
        times = time and [time] * len(batch)
        client.send(
            embeddings=batch, probabilities=predict_probabilities(batch), ids=ids[start : start + 50], times=times
        )


def test_drift_names_the_novel_images_of_a_range(server, client, tmp_path):
    enrol_reference(client)
    send_mixture(client, 300, time=1000)
    send_mixture(client, 300, 30, seed=2, time=2000)
    before, after = client.get_drift(end=2000), client.get_drift(start=2000)
    assert (before.drifted, before.image_count, before.causes, before.clusters) == (False, 300, [], [])
    assert (before.reference_accuracy, before.estimated_accuracy) == pytest.approx((1, 1), abs=0.03)
    assert (after.drifted, after.causes, after.reference_count) == (True, ["content"], 300)
    assert set(after.clusters[0].ids) == {f"=novel-{index}" for index in range(30)}
    assert client.get_drift().image_count == 600

    options = ["--url", server.url, "--stream", client.stream]
    result = CliRunner().invoke(app, ["drift", *options])
    assert (result.exit_code, "Drift: content" in result.output) == (3, True)
    assert CliRunner().invoke(app, ["select", "--count", "20", "-o", str(tmp_path / "a.csv"), *options]).exit_code == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["id"].partition("-")[0] for row in rows] == ["'=novel"] * 20


def test_rare_content_raises_the_alert_until_it_leaves_the_window(client, feed):
    def list_alert_states():
        return [alert["state"] for alert in feed.get("/alerts")["alerts"] if alert["kind"] == "drift"]

    enrol_reference(client)
    send_mixture(client, 400)
    assert wait_until(lambda: feed.read_metric("typica_estimated_accuracy")) == pytest.approx(1, abs=0.05)
    assert feed.read_metric("typica_reference_accuracy") == 1
    assert list_alert_states() == []
    send_mixture(client, 1000, 150, seed=2)
    wait_until(lambda: feed.read_metric("typica_drift_p_value") < 1e-5)
    assert list_alert_states()[0] == "firing"
    send_mixture(client, 1100, seed=3)
    wait_until(lambda: set(list_alert_states()) == {"resolved"})


def test_reference_is_a_bounded_sample_of_all_its_enrolments(client):
    client.enrol(None, "reference", embeddings=draw_embeddings((0,), 2000)[0])
    client.add_images(0, embeddings=draw_embeddings((1,), 2000)[0])
    client.send(embeddings=draw_embeddings((0, 1), 200, 1)[0])
    drift = client.get_drift()
    assert (drift.drifted, drift.reference_count, drift.estimated_accuracy) == (False, 2000, None)


def test_missing_reference_and_invalid_label_are_explained(client, feed):
    embeddings = draw_embeddings(KNOWN_CLASSES, 20)[0]
    labels = np.where(np.arange(20) == 7, 6, 0)
    body = encode_npz(embeddings=embeddings, probabilities=predict_probabilities(embeddings), labels=labels)
    reply = feed.request("POST", "/environments", **body)
    assert (reply.status_code, "row 7 of `labels`" in reply.text) == (422, True)

    def get_problem():
        reply = feed.request("GET", "/drift")
        assert reply.status_code == 409
        return reply.json()["detail"]

    client.configure(learn="auto")
    assert "enrol one" in get_problem()
    enrol_reference(client)
    assert "vectors of 0 images" in get_problem()
    send_mixture(client, 50)
    client.configure(learn="off")
    assert "learn: off" in get_problem()
    client.configure(learn="auto")
    assert "no reference set" in get_problem()


def test_fixed_camera_gets_no_reference_set(client, feed):
    client.enrol(draw_images(0, 32), "view")
    assert feed.request("GET", "/drift", {"expect": 0}).status_code == 409


@pytest.mark.parametrize("has_model", [True, False])
def test_content_backbone_samples_in_the_background(start_server, tmp_path, has_model):
    name = save_model(build_resnet(), tmp_path) if has_model else str(tmp_path / "absent")
    server = start_server("--no-worker", env={"TYPICA_CONTENT_BACKBONE": name, "TYPICA_CONTENT_DELAY": 0})
    with Client(server.url) as client:
        client.configure(expect=client.enrol(draw_textures(64), "reference").id)
        for seed in range(1, 6):
            client.send(draw_textures(32, seed) // 2, ids=[f"{seed}-{index}" for index in range(32)])
        expected = "has seen 64 reference images and 40 current ones." if has_model else "does not exist"
        drift = wait_until(lambda: (reply := client.get_drift()).notes[0].endswith(expected) and reply, interval=0.5)
        assert (drift.drifted, drift.causes[0], drift.image_count) == (True, "darker", 160)
        if has_model:
            with redis.Redis.from_url(server.redis_url) as database:
                entries = database.lrange(get_stream_keys(database, "default").content_vectors, 0, -1)
            position = ContentVector.from_bytes(entries[0]).position
            image_id = f"{position // 32 + 1}-{position % 32}"
            Feed(server.http).request("DELETE", "/images", {"id": image_id}).raise_for_status()
            with redis.Redis.from_url(server.redis_url) as database:
                assert database.lrange(get_stream_keys(database, "default").content_vectors, 0, -1) == entries[1:]
        assert len(client.send(draw_textures(4, 9)).predictions) == 4
    assert "Traceback" not in server.output
