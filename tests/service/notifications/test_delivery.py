"""Messages from a real server to a real webhook."""

import subprocess
import time
import uuid

import numpy as np
import pytest
import redis

from tests.feeds import Feed, draw_images, read_metric
from tests.processes import TYPICA, Server, build_environment, find_free_port, wait_until
from tests.service.notifications.webhook import Webhook, decode_picture
from typica_service.imaging import panels

BLANK_IMAGES = np.zeros((320, 16, 16, 3), np.uint8)
MAX_ENVIRONMENTS = 3


@pytest.fixture(scope="module")
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture(scope="module")
def filtered_webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture(scope="module")
def server(tmp_path_factory, webhook, filtered_webhook):
    """Two API processes and no worker."""
    env = {
        "TYPICA_NOTIFY": f"{webhook.url} {filtered_webhook.url}?typica_streams=gate-*,yard&typica_severity=critical",
        "TYPICA_PUBLIC_URL": "https://example.com/typica/",
        "TYPICA_MAX_ENVIRONMENTS": MAX_ENVIRONMENTS,
        "TZ": "Asia/Tokyo",
    }
    with Server(tmp_path_factory.mktemp("data"), "--no-worker", "--workers", 2, env=env) as server:
        yield server
        assert "Traceback" not in server.output
        assert "s3cret" not in server.output


@pytest.fixture
def create_feed(server):
    """A function that creates a stream which never goes stale, so that it cannot join a later test's message."""
    return lambda name, **options: Feed(server.http, name, stale_after=1e6, **options)


def send_environment(feed, index, seed=0, **arrays):
    feed.send(draw_images(index, 320, seed), **arrays)


def wait_for_delivery(create_feed, webhook):
    """Returns once every message that was due has been sent, since a later one has arrived."""
    marker = create_feed(f"gate-marker-{uuid.uuid4().hex}")
    marker.send(BLANK_IMAGES)
    webhook.wait_for_messages(marker.name, 1)


def test_each_alert_and_its_resolution_is_sent_once(create_feed, webhook, feed):
    send_environment(feed, 0)
    send_environment(feed, 1)
    (message,) = webhook.wait_for_messages(feed.name, 1)
    (alert,) = feed.get("/alerts")["alerts"]
    assert message["title"] == f"{feed.name}: the images have drifted, in environment 1"
    assert " JST." in message["message"]
    assert message["message"].endswith(f"https://example.com/typica/#stream={feed.name}&event={alert['event']}")
    assert message["alerts"] == [alert] == [{name: message[name] for name in alert}]
    assert decode_picture(message).width > 640

    send_environment(feed, 0, seed=1)
    assert webhook.wait_for_messages(feed.name, 2)[-1]["type"] == "success"
    feed.patch(1, status="fault", name="lamp out")
    send_environment(feed, 1, seed=1)
    message = webhook.wait_for_messages(feed.name, 3)[-1]
    assert (message["type"], message["kind"]) == ("failure", "fault")
    assert "in environment 1 (lamp out)" in message["title"]

    feed.patch(1, status="normal")
    assert webhook.wait_for_messages(feed.name, 4)[-1]["state"] == "resolved"
    send_environment(feed, 0, seed=2)
    send_environment(feed, 1, seed=2)
    assert len(feed.events("returned")) == 4
    wait_for_delivery(create_feed, webhook)
    assert len(webhook.wait_for_messages(feed.name)) == 4


def test_ignore_regions_are_masked_in_both_frames_of_a_sent_picture(webhook, feed):
    feed.configure(ignore=[[[0, 0], [0.5, 0], [0.5, 0.5], [0, 0.5]]], learn="off", pictures=True)
    send_environment(feed, 0)
    send_environment(feed, 1)
    sent = np.asarray(decode_picture(webhook.wait_for_messages(feed.name, 1)[0]), int)
    response = feed.request("GET", f"/events/{feed.events('opened')[-1]['id']}/picture")
    stored = panels.decode_jpeg(response.content).astype(int)
    top = panels.CAPTION_HEIGHT
    for left in (0, 320 + panels.PANEL_GAP):
        masked, unmasked = np.s_[top + 8 : top + 152, left + 8 : left + 152], np.s_[top + 170 :, left : left + 320]
        assert np.abs(sent[masked] - panels.MASK_COLOR).mean() < 1 < 20 < stored[masked].std()
        assert np.abs(sent[unmasked] - stored[unmasked]).mean() < 3


def test_a_stale_feed_is_sent_with_its_last_frame(webhook, feed):
    send_environment(feed, 0)
    feed.configure(stale_after=0.5)
    (message,) = webhook.wait_for_messages(feed.name, 1)
    assert message["title"] == f"{feed.name}: no images are arriving"
    assert decode_picture(message).width == 320
    feed.configure(stale_after=300)
    send_environment(feed, 0, seed=1)
    assert webhook.wait_for_messages(feed.name, 2)[-1]["title"] == f"{feed.name}: resolved: no images are arriving"


def test_a_burst_of_unexpected_images_is_sent_with_one_of_them(webhook, feed):
    product = feed.post("/environments", draw_images(0, 256), {"name": "bottle"}).raise_for_status().json()
    feed.configure(expect=product["id"]).raise_for_status()
    send_environment(feed, 0, seed=1)
    feed.send(draw_images(1, 12))
    (message,) = webhook.wait_for_messages(feed.name, 1)
    assert "5 of the last 20 images were flagged" in message["message"]
    assert decode_picture(message).width == 320
    feed.send(draw_images(0, 512, 2))
    assert webhook.wait_for_messages(feed.name, 2)[-1]["state"] == "resolved"


def test_an_archive_is_not_notified_until_live_images_show_its_alert(create_feed, webhook, feed):
    for visit, index in enumerate([0, 1, 0, 2]):
        send_environment(feed, index, visit, times=time.time() - 86_400 * (9 - visit) + np.arange(320))
    feed.configure(stale_after=0.5)
    wait_until(lambda: feed.events("stale"))
    wait_for_delivery(create_feed, webhook)
    assert [alert["kind"] for alert in feed.get("/alerts")["alerts"]] == ["stale", "drift", "drift"]
    assert webhook.wait_for_messages(feed.name) == []

    feed.configure(stale_after=300)
    send_environment(feed, 2, seed=9)
    (message,) = webhook.wait_for_messages(feed.name, 1)
    assert message["title"].endswith("in environment 2")


def test_a_change_at_the_limit_on_environments_is_sent_with_its_resolution(webhook, feed):
    for index in range(MAX_ENVIRONMENTS):
        feed.post("/environments", draw_images(index, 256)).raise_for_status()
    send_environment(feed, 0, seed=1)
    send_environment(feed, MAX_ENVIRONMENTS)
    (message,) = webhook.wait_for_messages(feed.name, 1)
    assert "the limit on environments is reached" in message["message"]
    assert (message["kind"], decode_picture(message).format) == ("drift", "JPEG")
    send_environment(feed, 0, seed=2)
    assert webhook.wait_for_messages(feed.name, 2)[1]["type"] == "success"
    assert len(feed.environments()) == MAX_ENVIRONMENTS


def test_learn_off_sends_no_picture_and_a_name_stays_text(create_feed, webhook):
    feed = create_feed('<b>"gate" & 猫=1', learn="off")
    feed.send(BLANK_IMAGES)
    (message,) = webhook.wait_for_messages(feed.name, 1)
    assert not message["attachments"]
    assert "#stream=%3Cb%3E%22gate%22%20%26%20%E7%8C%AB%3D1&event=" in message["message"]


def test_alerts_that_outlast_a_silence_share_one_message(server, create_feed, webhook):
    silence = server.http.post("/silences", json={"streams": ["site-*"], "duration": 3600}).raise_for_status().json()
    recovered, *feeds = (create_feed(f"site-{index:02}", learn="off") for index in range(12))
    for feed in (recovered, *feeds):
        feed.send(BLANK_IMAGES, batch=320)
    recovered.send(draw_images(0, 64))
    wait_for_delivery(create_feed, webhook)
    assert not any(webhook.wait_for_messages(feed.name) for feed in feeds)

    server.http.delete(f"/silences/{silence['id']}").raise_for_status()
    (message,) = webhook.wait_for_messages(feeds[0].name, 1)
    assert message["title"] == "11 streams: the feed shows nothing"
    assert [alert["stream"] for alert in message["alerts"]] == [feed.name for feed in feeds]
    assert all(feed.name in message["message"] for feed in feeds)
    assert webhook.wait_for_messages(recovered.name) == []


def test_a_receiver_gets_only_its_streams_and_severities(create_feed, webhook, filtered_webhook):
    feeds = create_feed("gate-1"), create_feed("gate-2", alerts={"blank": "warning"}), create_feed("yard-1")
    for feed in feeds:
        feed.send(BLANK_IMAGES, batch=320)
    for feed in feeds:
        webhook.wait_for_messages(feed.name, 1)
    wait_for_delivery(create_feed, filtered_webhook)
    assert [len(filtered_webhook.wait_for_messages(feed.name)) for feed in feeds] == [1, 0, 0]


def test_nothing_is_lost_to_a_failing_receiver_or_to_kills(start_server, enter_context):
    failing, working = enter_context(Webhook()), enter_context(Webhook())
    failing.status = 500
    server = start_server("--no-worker", env={"TYPICA_NOTIFY": f"{failing.url}, {working.url}"})
    first, second = (Feed(server.http, name, stale_after=1e6) for name in ("first", "second"))
    first.send(BLANK_IMAGES)
    assert f"{server.url}/#" in working.wait_for_messages("first", 1)[0]["message"]
    server.wait_for_output(r"Could not notify receiver 1 \(JSON\)")
    wait_until(lambda: read_metric(server.http, "typica_receiver_failures", receiver="1", service="JSON") >= 1)
    assert read_metric(server.http, "typica_receiver_failures", receiver="2", service="JSON") == 0
    with redis.Redis.from_url(server.redis_url) as client:
        assert not any(b"s3cret" in client.dump(key) for key in client.scan_iter())

    failing.may_respond.clear()
    request_count = failing.request_count
    wait_until(lambda: failing.request_count > request_count)
    second.send(BLANK_IMAGES, batch=320)  # is answered while the receiver hangs
    server.kill()  # with one message in flight, and another that has just been committed
    failing.status = 200
    failing.may_respond.set()
    server.start()
    for webhook in (failing, working):
        assert [len(webhook.wait_for_alerts(name, 1, "blank")) for name in ("first", "second")] == [1, 1]
    wait_until(lambda: read_metric(server.http, "typica_receiver_failures", receiver="1", service="JSON") == 0)


def test_the_notify_command_reports_which_receivers_work(enter_context):
    def run_notify(urls):
        env = build_environment({"TYPICA_NOTIFY": urls})
        result = subprocess.run([*TYPICA, "notify", "--test"], capture_output=True, text=True, env=env)
        assert "s3cret" not in result.stdout + result.stderr
        return result.returncode, result.stdout + result.stderr

    webhook = enter_context(Webhook())
    assert run_notify(webhook.url) == (0, "receiver 1 (JSON): sent\n")
    assert decode_picture(webhook.messages[0]).format == "JPEG"
    status, output = run_notify(f"{webhook.url} json://user:s3cret@127.0.0.1:{find_free_port()}/s3cret")
    assert status == 1
    assert "receiver 2 (JSON): failed" in output
    assert "cannot use URL 2" in run_notify(f"{webhook.url} nonesuch://s3cret")[1]
    assert "set TYPICA_NOTIFY" in run_notify("")[1]
