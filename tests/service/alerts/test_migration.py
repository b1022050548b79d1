"""The troubles and notices of format 2 become alerts."""

import tarfile
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.feeds import Feed, draw_images, get_stream_keys
from tests.models.detection.streams import START_TIME, draw_background, render_frames
from tests.processes import Redis
from tests.service.alerts.simulation import SimulatedStream, create_transaction, list_notices
from tests.service.notifications.webhook import Webhook
from tests.service.stored import write
from typica_service.features.alerts.notifications.receivers import Receiver
from typica_service.features.timeline.bursts import update_burst_state
from typica_service.features.timeline.staleness import report_staleness
from typica_service.storage import keys
from typica_service.storage.migrations import format_2
from typica_service.storage.records.batches import StoredReply

HOME = draw_background(0)


def test_a_waiting_notice_is_sent_and_a_standing_trouble_is_resolved(start_server, enter_context, tmp_path):
    with tarfile.open(Path(write.__file__).with_name("format-2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    store, webhook = enter_context(Redis(tmp_path / "redis")), enter_context(Webhook())
    store.client.hset(keys.RECEIVERS, Receiver(1, webhook.url).id, 0)  # it was configured, and down, in format 2
    state_key = get_stream_keys(store.client, "auto").state
    assert list(msgspec.msgpack.decode(store.client.hget(state_key, "troubles"))["standing"]) == ["environment"]

    server = start_server("--redis-url", store.url, "--no-worker", env={"TYPICA_NOTIFY": webhook.url})
    feed = Feed(server.http, "auto", alerts={"stale": "off"})
    (sent,) = webhook.wait_for_alerts("auto", 1, "fault")
    assert (sent["state"], sent["environment"]) == ("firing", 1)
    feed.send(draw_images(1, 64, 1, side=write.SIDE))
    assert [(alert["id"], alert["kind"]) for alert in feed.get("/alerts", state="firing")["alerts"]] == [(1, "fault")]
    feed.send(draw_images(0, 256, 1, side=write.SIDE))
    assert [(alert["id"], alert["state"]) for alert in webhook.wait_for_alerts("auto", 2, "fault")] == [
        (1, "firing"),
        (1, "resolved"),
    ]
    assert store.client.hmget(state_key, "troubles", "format") == [None, b"3"]

    camera = Feed(server.http, "camera", alerts={"stale": "off"})  # returns to a view that opened as `moved`
    camera.send(np.load(tmp_path / "camera.npy"), times=START_TIME + 60.0 * np.arange(49, 51))
    assert [alert["kind"] for alert in camera.get("/alerts", state="firing")["alerts"]] == ["moved"]
    assert "Traceback" not in server.output


def migrate_trouble(transaction, subject, event_type, is_notified):
    """Replaces the alerts of `transaction` with the conversion of one standing trouble, as format 2 encodes it."""
    notice = [subject, False, 7, event_type, START_TIME, 0, "", ""] + [1, START_TIME] * is_notified
    troubles = msgspec.convert({"standing": {subject: notice}}, format_2.OldTroubles)
    outbox = msgspec.convert({"notices": [notice] * is_notified}, format_2.OldOutbox)
    format_2.convert_notices(transaction, troubles, outbox)


def assert_resolved(transaction, kind, is_notified):
    assert not transaction.stream.alerts.firing
    assert not transaction.stream.alerts.conditions
    assert list_notices(transaction) == [f"{kind} firing", f"{kind} resolved"] * is_notified


@pytest.mark.parametrize("is_notified", [True, False], ids=["notified", "archive"])
@pytest.mark.parametrize(("subject", "kind"), [("feed", "blank"), ("feed", "frozen"), ("silence", "stale")])
def test_a_trouble_of_the_feed_is_resolved_by_the_next_good_images(subject, kind, is_notified):
    camera = SimulatedStream()
    camera.send_view(HOME)
    if kind == "stale":
        report_staleness(camera.transaction, START_TIME + 1000)
    else:
        camera.send_images(render_frames(HOME, 1, camera.rng).repeat(8, 0) * (kind == "frozen"))
    migrate_trouble(camera.transaction, subject, kind, is_notified)
    assert camera.firing_kinds == {kind}
    camera.send_view(HOME, 4)
    assert_resolved(camera.transaction, kind, is_notified)


def test_a_burst_of_defects_is_resolved_by_good_parts():
    transaction = create_transaction(inspect=True)
    reply = StoredReply(1, 0, 40, np.float64(START_TIME).tobytes(), 0, "typical")
    update_burst_state(transaction, np.full(40, 2.0), reply)
    migrate_trouble(transaction, "burst", "burst", is_notified=True)
    assert set(transaction.stream.alerts.firing) == {"defects"}
    update_burst_state(transaction, np.zeros(40), reply)
    assert_resolved(transaction, "defects", is_notified=True)


def test_a_burst_under_expect_is_resolved_by_typical_images():
    population = SimulatedStream(interval=0.01, batch_size=64)
    population.send_images(draw_images(0, 320))
    population.set_options(expect=0)
    population.send_images(draw_images(1, 64))
    assert population.stream.burst.is_active
    migrate_trouble(population.transaction, "burst", "burst", is_notified=True)
    assert population.send_images(draw_images(1, 64, 1)) == {"drift"}
    population.send_images(draw_images(0, 384, 1))
    assert_resolved(population.transaction, "drift", is_notified=True)
