"""Alerts and silences through the API, the client and the commands."""

import json

import numpy as np
import pytest
import redis
from typer.testing import CliRunner

from tests.feeds import Feed, draw_images, get_stream_keys
from typica_client import Client, Refused
from typica_client.camera_config import read_camera_configs
from typica_client.cli import app
from typica_service.storage.records.alerts import AlertRecord
from typica_service.storage.repositories.alert_history import MAX_RESOLVED_ALERTS

BLANK_IMAGES = np.zeros((320, 16, 16, 3), np.uint8)


@pytest.fixture
def client(server, stream):
    with Client(server.url, stream, retry_for=0) as client:
        yield client


@pytest.fixture
def run_typica(server):
    def run_command(*arguments, status=0):
        env = {"TYPICA_URL": server.url, "TYPICA_STREAM": None, "TYPICA_API_KEY": None}
        result = CliRunner().invoke(app, list(arguments), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run_command


def test_an_archive_has_alerts_that_can_be_filtered(client, feed, run_typica):
    feed.configure(learn="off")
    for visit, index in enumerate([0, 1, 0, 1]):
        feed.send(draw_images(index, 320, visit), times=1e9 + 320 * visit + np.arange(320))
    firing, resolved = client.list_alerts()
    assert [(alert.id, alert.kind, alert.state) for alert in (firing, resolved)] == [
        (2, "drift", "firing"),
        (1, "drift", "resolved"),
    ]
    assert [resolved.started.timestamp() - 1e9, resolved.ended.timestamp() - 1e9] == pytest.approx([320, 640], abs=16)
    assert (
        client.list_alerts(state="firing")
        == client.list_alerts(start=1e9 + 700)
        == client.list_alerts(limit=1)
        == [firing]
    )
    assert client.list_alerts(state="resolved") == client.list_alerts(end=1e9 + 700) == [resolved]
    assert client.summary().alerts == [firing]
    assert firing in client.list_alerts(all_streams=True)
    assert feed.read_metric("typica_alert", kind="drift", severity="warning", silenced="false") == 1
    assert feed.read_metric("typica_alert", kind="moved", severity="critical", silenced="false") == 0
    assert f"{feed.name} drift warning firing" in " ".join(run_typica("alerts").split())
    assert len(json.loads(run_typica("alerts", "--stream", feed.name, "--all", "--json"))) == 2

    client.mark(firing.environment, "normal")
    assert run_typica("alerts", "--stream", feed.name).strip() == "No alerts."


def test_the_history_is_bounded_and_info_alerts_evict_no_fault(server, client, feed):
    feed.configure(learn="off")
    feed.send(BLANK_IMAGES)
    with redis.Redis.from_url(server.redis_url) as store:
        keys = get_stream_keys(store, feed.name)
        old_alert = AlertRecord(0, "blank", "info", 0, end_time=0).to_bytes()
        store.rpush(keys.info_alerts, *[old_alert] * MAX_RESOLVED_ALERTS)
        for severity in ("off", "info", "off"):
            client.configure(alerts={"blank": severity})
        assert store.llen(keys.info_alerts) == MAX_RESOLVED_ALERTS
        assert [(alert.id, alert.severity) for alert in client.list_alerts(start=1)] == [(2, "info"), (1, "critical")]
        client.erase()
        assert not store.exists(keys.alerts, keys.info_alerts)


def test_a_silence_marks_the_alerts_that_it_covers(client, feed, run_typica):
    feed.configure(learn="off")
    feed.send(BLANK_IMAGES)
    arguments = "silence", "add", f"{feed.name[:-1]}*", "--for", "2h", "--kind", "blank", "--comment", "[red]lens"
    (created,) = json.loads(run_typica(*arguments, "--json"))
    (silence,) = [silence for silence in client.list_silences() if silence.id == created["id"]]
    assert (silence.end - silence.start).total_seconds() == pytest.approx(7200)
    assert "[red]lens" in run_typica("silence", "list")
    assert client.list_alerts()[0].silenced
    assert feed.read_metric("typica_alert", kind="blank", severity="critical", silenced="true") == 1

    feed.send(draw_images(0, 64))
    run_typica("silence", "delete", silence.id)
    assert [(alert.state, alert.silenced) for alert in client.list_alerts()] == [("resolved", True)]
    assert silence.id not in [other.id for other in client.list_silences()]
    assert "there is no silence" in run_typica("silence", "delete", silence.id, status=1)


def test_a_daily_silence_has_no_end_and_needs_a_time_zone(client, stream, run_typica):
    assert "--timezone" in run_typica("silence", "add", stream, "--daily", "22:00-6:00", status=1)
    output = run_typica("silence", "add", stream, "--daily", "22:00-6:00", "--timezone", "Asia/Tokyo", "--json")
    (silence,) = json.loads(output)
    assert (silence["end"], silence["daily"]) == (None, {"start": "22:00", "end": "06:00", "timezone": "Asia/Tokyo"})
    client.delete_silence(silence["id"])


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"duration": 0},
        {"duration": 1e12},
        {"duration": 60, "streams": []},
        {"duration": 60, "kinds": ["unknown"]},
        {"duration": 60, "kind": "stale"},
        {"daily": {"start": "22:00", "end": "24:00", "timezone": "UTC"}},
        {"daily": {"start": "22:00", "end": "22:00", "timezone": "UTC"}},
        {"daily": {"start": "22:00", "end": "06:00", "timezone": "Europe"}},
    ],
    ids=str,
)
def test_an_invalid_silence_is_rejected(server, fields):
    assert server.http.post("/silences", json={"streams": ["gate"]} | fields).status_code == 422


def test_overrides_come_from_the_command_and_the_camera_file(client, stream, run_typica, tmp_path):
    run_typica("stream", "options", "--stream", stream, "--alert", "blank=off", "--alert", "conditions=warning")
    assert client.summary().options.alerts == {"blank": "off", "conditions": "warning"}
    (tmp_path / "cameras.toml").write_text(
        '[cameras.gate]\nurl = "inbox"\nalerts = { stale = "info" }\npictures = true'
    )
    (camera,) = read_camera_configs(tmp_path / "cameras.toml")
    assert client.configure(**camera.stream_options).options.alerts == {"stale": "info"}
    for overrides in ({"blank": "loud"}, {"unknown": "off"}):
        with pytest.raises(Refused):
            client.configure(alerts=overrides)


def test_pictures_are_independent_of_learning(server, stream):
    feed = Feed(server.http, stream, learn="off", pictures=True)
    feed.send(np.concatenate([draw_images(0, 320), draw_images(1, 320)]))
    feed.patch(1, name="A review keeps the pictures")
    paths = "/frame", f"/events/{feed.events('opened')[-1]['id']}/picture"
    assert [feed.request("GET", path).status_code for path in paths] == [200, 200]
    assert (feed.read_metric("typica_reservoir_images"), feed.wait_until_trained()["model_version"]) == (0, None)

    for changes in ({"pictures": None}, {"learn": "auto", "pictures": False}):
        feed.configure(**changes)
        feed.send(draw_images(1, 8, 1))
        assert [feed.request("GET", path).status_code for path in paths] == [409, 409]
    feed.configure(learn="off", pictures=True)
    assert [feed.request("GET", path).status_code for path in paths] == [404, 404]
