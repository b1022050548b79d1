"""Capture times, and the agreement of events, counts, `last_seen`, `since` and the chart."""

from datetime import UTC, datetime

import numpy as np
import pytest
import redis

from tests.feeds import Feed, draw_images, get_stream_keys
from tests.processes import wait_until

START_TIME = datetime(2015, 6, 1, tzinfo=UTC).timestamp()
MINUTE, HOUR, DAY = 60, 3600, 86_400


@pytest.fixture
def feed(server, stream):
    return Feed(server.http, stream, learn="off")


def parse_timestamp(text):
    return datetime.fromisoformat(text).timestamp()


def send_visits(feed, distribution_indices, batch_size=64, interval=1.0, start_position=0):
    """Sends 512 images of each distribution. Ids are stream positions, and capture times are `interval` s apart."""
    images = np.concatenate(
        [draw_images(index, 512, start_position + visit) for visit, index in enumerate(distribution_indices)]
    )
    positions = start_position + np.arange(len(images))
    return feed.send(images, batch_size, times=START_TIME + interval * positions, ids=positions.astype(str))


@pytest.mark.parametrize("batch_size", [5, 64, 1536])
def test_events_environments_and_history_agree_on_the_change_point(feed, batch_size):
    send_visits(feed, [0, 1, 0], batch_size, interval=MINUTE)
    first, opened, returned = feed.events()
    start_times = [event["began"] for event in (first, opened, returned)]
    positions = [round((parse_timestamp(text) - START_TIME) / MINUTE) for text in start_times]
    assert positions == pytest.approx([0, 512, 1024], abs=32)

    first_environment, second_environment = feed.environments()
    assert second_environment["first_seen"] == start_times[1]
    assert second_environment["last_seen"] == feed.get("/environment")["since"] == start_times[2]
    assert second_environment["image_count"] == positions[2] - positions[1]
    assert first_environment["image_count"] + second_environment["image_count"] == 1536
    assert (
        parse_timestamp(first_environment["last_seen"])
        == parse_timestamp(feed.get(f"/streams/{feed.name}")["last_captured"])
        == START_TIME + 1535 * MINUTE
    )
    assert all(positions[1] <= int(image["id"]) < 1024 for image in opened["top_images"])

    history = feed.get("/history", start=START_TIME, limit=2000)
    assert [(visit["environment"], visit["start"]) for visit in history["visits"]] == list(
        zip([0, 1, 0], start_times, strict=True)
    )
    assert [visit["end"] for visit in history["visits"]] == [*start_times[1:], first_environment["last_seen"]]
    assert len(history["points"]) >= 768
    for point in history["points"]:
        assert point["environment"] == (positions[1] < point["image_count"] <= positions[2])


def test_atypical_images_do_not_update_last_seen(feed):
    send_visits(feed, [0])
    last_seen = feed.environments()[0]["last_seen"]
    reply = feed.post("/batches", draw_images(1, 8), times=START_TIME + 512 + np.arange(8) / 10).json()
    assert (reply["state"], feed.environments()[0]["last_seen"]) == ("atypical", last_seen)
    assert feed.get(f"/streams/{feed.name}")["reason"] == reply["reason"]


def test_undoing_a_merge_restores_suppressed_events_and_visits(feed):
    send_visits(feed, [0, 1, 0])
    feed.patch(1, status="fault")
    feed.patch(1, merged_into=0)
    send_visits(feed, [1], start_position=1536)
    assert [visit["environment"] for visit in feed.get("/history")["visits"]] == [0]
    assert len(feed.events("returned")) == 1

    feed.patch(1, merged_into=None)
    event, history, current = feed.events("returned")[-1], feed.get("/history"), feed.get("/environment")
    assert (event["environment"], current["environment"], current["status"]) == (1, 1, "fault")
    assert parse_timestamp(event["began"]) == pytest.approx(START_TIME + 1536, abs=32)
    assert event["began"] == current["since"] == history["visits"][-1]["start"]
    assert [visit["environment"] for visit in history["visits"]] == [0, 1, 0, 1]
    assert history["points"][-1]["environment"] == 1
    assert [environment["visits"] for environment in feed.environments()] == [2, 2]
    assert sum(environment["image_count"] for environment in feed.environments()) == 2048


def test_events_from_the_time_of_a_merge_get_their_own_environment_when_it_is_undone(feed):
    def get_event_environments():
        return [event["environment"] for event in feed.events("returned", "blank")]

    send_visits(feed, [0, 1, 2, 0])
    feed.patch(2, merged_into=1)
    send_visits(feed, [2], start_position=2048)
    feed.send(np.zeros((256, 16, 16, 3), np.uint8))
    assert get_event_environments() == [0, 1, 1]
    feed.patch(2, merged_into=None)
    assert get_event_environments() == [0, 2, 2]
    assert feed.get("/history")["visits"][-1]["environment"] == 2
    feed.patch(2, merged_into=1)
    assert get_event_environments() == [0, 1, 1]


def test_events_are_filtered_by_time_and_type(feed):
    send_visits(feed, [0, 1, 0, 1])

    def list_event_ids(**params):
        return [event["id"] for event in feed.get("/events", **params)["events"]]

    assert list_event_ids(type="returned") == [3, 4]
    assert list_event_ids(start=START_TIME + 400, end="2015-06-01T00:20:00Z") == [2, 3]
    assert list_event_ids(start=START_TIME + 400, type="opened,returned", order="newest", before=4) == [3, 2]
    assert feed.get("/events", type="returned", limit=1)["next"] == 3
    for invalid_params in ({"type": "opend"}, {"start": "yesterday"}, {"end": "nan"}):
        assert feed.request("GET", "/events", invalid_params).status_code == 422


def test_history_covers_90_days_and_keeps_its_peaks(server, feed):
    images = draw_images(0, 4800)
    images[2400] = draw_images(1, 1)[0]
    times = START_TIME + HOUR / 2 * np.arange(4800)
    feed.send(images, 400, times=times)

    points = feed.get("/history", start=START_TIME, limit=100)["points"]
    assert len(points) == 100
    assert times[-1] - parse_timestamp(points[0]["time"]) == pytest.approx(90 * DAY, abs=DAY)
    assert parse_timestamp(max(points, key=lambda point: point["atypicality"])["time"]) == times[2400]
    zoomed_points = feed.get("/history", start=times[1000], end=times[1020])["points"]
    assert [parse_timestamp(point["time"]) for point in zoomed_points] == times[1000:1021].tolist()
    with redis.Redis.from_url(server.redis_url) as client:
        keys = get_stream_keys(client, feed.name)
        assert client.xlen(keys.points) <= 2100
        assert client.hlen(keys.get_peaks_key(7200)) <= 90 * 12 + 1


@pytest.mark.parametrize("seed", range(3))
def test_clock_jumps_cause_no_error_and_no_event(feed, seed):
    rng = np.random.default_rng(seed)
    time_steps = rng.choice([0, 0.1, 1, -HOUR, 400 * DAY, -400 * DAY], 600, p=[0.2, 0.4, 0.37, 0.01, 0.01, 0.01])
    times = START_TIME + np.cumsum(time_steps)
    feed.send(draw_images(0, 600, seed), 24, times=times)
    assert [event["type"] for event in feed.events()] == ["opened"]
    for params in ({}, {"start": times.min()}, {"start": times[-1] - 1, "end": times[-1] + 1}):
        assert feed.get("/history", **params)["points"]


def test_a_clock_may_start_at_zero(feed):
    feed.send(draw_images(0, 256), times=np.arange(256) / 10)
    assert (
        parse_timestamp(feed.get("/environment")["since"]) == parse_timestamp(feed.environments()[0]["first_seen"]) == 0
    )


def test_the_time_parameter_sets_the_capture_time_of_one_image(feed):
    feed.post("/batches", draw_images(0, 1), {"time": "2015-06-01T02:00:00+02:00"}).raise_for_status()
    assert parse_timestamp(feed.get("/environment")["since"]) == START_TIME


def test_a_slow_cameras_event_has_times_and_image_ids_without_stored_pixels(feed):
    send_visits(feed, [0], interval=HOUR)
    for position, image in enumerate(draw_images(1, 200), 512):  # under `learn: off`, no pixels are stored
        response = feed.post("/batches", image[None], times=[START_TIME + HOUR * position], ids=[str(position)])
        if response.json()["environment"]:
            break
    opened = feed.events("opened")[-1]
    assert parse_timestamp(opened["began"]) == pytest.approx(START_TIME + 512 * HOUR, abs=16 * HOUR)
    assert opened["began"] < opened["time"]
    assert opened["top_images"]
    assert all(int(image["id"]) - 512 == int(image["batch_id"]) - 9 for image in opened["top_images"])


def test_replicas_without_a_worker_report_staleness_and_recovery_once(start_server):
    server = start_server("--workers", 2, "--no-worker")
    feed, empty_feed = Feed(server.http), Feed(server.http, "without any batch", stale_after=1)
    for outage in (1, 2):
        feed.send(draw_images(0, 64, outage))
        feed.configure(stale_after=1)
        wait_until(lambda outage=outage: len(feed.events("stale")) >= outage)
        feed.configure(stale_after=1000)
    feed.send(draw_images(0, 64))
    wait_until(empty_feed.events)
    assert [event["type"] for event in feed.events()] == ["opened", "stale", "recovered", "stale", "recovered"]
    assert feed.get("/environment")["health"] == "ok"
    assert [event["type"] for event in empty_feed.events()] == ["stale"]
    assert empty_feed.read_metric("typica_feed_health", health="stale") == 1
