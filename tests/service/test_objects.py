"""Zones, `object` events, their alert and their pictures, on a real server."""

import io

import numpy as np
import pytest
import redis
from PIL import Image

from tests.feeds import Feed, get_stream_keys
from tests.models.detection.streams import START_TIME, draw_background, occlude_image, render_frames, transform_image
from tests.models.objects.scenes import FULL_FRAME, add_object, assert_box_fits
from tests.service.alerts.simulation import create_transaction, list_notices
from tests.service.helpers import assert_rejected, run_typica
from typica_client import Client
from typica_service.features.alerts.state import retarget_alert, set_condition
from typica_service.imaging import panels
from typica_service.storage.records.alerts import Condition

EMPTY = draw_background(0)
OCCUPIED = add_object(EMPTY)
ZONE = {"name": "bay <1>", "polygon": FULL_FRAME}


class Camera:
    """Sends a frame for every `interval` seconds of capture time."""

    def __init__(self, feed, interval=6.0, batch_size=4, **options):
        self.feed, self.interval, self.batch_size = feed, interval, batch_size
        self.time, self.rng = START_TIME, np.random.default_rng(0)
        feed.configure(**{"learn": "off", "zones": [ZONE]} | options).raise_for_status()

    def render_frames(self, background, count):
        return render_frames(background, count, self.rng, has_people=False)

    def send_views(self, *backgrounds, count=20):
        """Returns the kinds of the alerts that are firing afterwards."""
        frames = np.concatenate([self.render_frames(background, count) for background in backgrounds])
        times = self.time + self.interval * np.arange(len(frames))
        self.time += self.interval * len(frames)
        self.feed.send(frames, self.batch_size, times=times)
        return [alert["kind"] for alert in self.feed.get("/alerts", state="firing")["alerts"]]

    def list_objects(self):
        return self.feed.get("/objects")["objects"]

    def accept_object(self, object_id):
        return self.feed.request("POST", f"/objects/{object_id}/accept")

    def measure_heat(self, background):
        """Returns the red level of `/explain` at the position of the object."""
        png = self.feed.post("/explain", self.render_frames(background, 1)).raise_for_status().content
        image = Image.open(io.BytesIO(png))
        return image.getpixel((round(0.2 * image.width), image.height // 2))[0]


@pytest.mark.parametrize("batch_size", [1, 64], ids=["across batches", "within one"])
def test_an_object_has_an_event_with_pictures_and_alerts_until_it_is_gone(feed, batch_size):
    camera = Camera(feed, batch_size=batch_size, pictures=True)
    assert camera.send_views(EMPTY, OCCUPIED, OCCUPIED) == ["object"]
    (event,) = feed.events("object")
    assert (event["zone"], event["reason"], event["picture"]) == ("bay <1>", "appeared", True)
    assert_box_fits(event["box"])
    expected = {"id": event["id"], "zone": "bay <1>", "view": None, "change": "appeared"}
    assert camera.list_objects() == [expected | {"box": event["box"], "since": event["began"]}]

    picture = Image.open(io.BytesIO(feed.request("GET", f"/events/{event['id']}/picture").content))
    y = (picture.height + panels.CAPTION_HEIGHT) // 2
    before, after = (picture.getpixel((round(x * picture.width), y)) for x in (0.1, 0.6))
    assert before[0] - before[1] < 100 < after[0] - after[1]

    assert camera.send_views(EMPTY) == []
    assert [(item["type"], item["zone"]) for item in feed.events("object", "recovered")] == [
        ("object", "bay <1>"),
        ("recovered", "bay <1>"),
    ]
    (alert,) = feed.get("/alerts")["alerts"]
    assert (alert["severity"], alert["started"], alert["event"]) == ("warning", event["began"], event["id"])
    assert "appeared in zone bay <1>" in alert["detail"]


def test_an_object_that_comes_and_goes_within_one_batch_is_recorded(feed):
    assert Camera(feed, batch_size=64).send_views(EMPTY, OCCUPIED, EMPTY) == []
    assert [(event["type"], event["picture"]) for event in feed.events()[1:]] == [
        ("object", False),  # `learn: off`
        ("recovered", False),
    ]


def test_accepted_objects_become_the_background(feed):
    camera, both = Camera(feed), add_object(OCCUPIED, 0.8)
    camera.send_views(EMPTY, OCCUPIED, both)
    first, second = camera.list_objects()
    assert [alert["event"] for alert in feed.get("/alerts")["alerts"]] == [second["id"]]
    assert camera.measure_heat(both) > 200 > 60 > camera.measure_heat(EMPTY)

    assert camera.accept_object(second["id"]).status_code == 204
    assert [(alert["event"], alert["state"]) for alert in feed.get("/alerts")["alerts"]] == [(first["id"], "firing")]
    camera.accept_object(first["id"]).raise_for_status()
    assert_rejected(camera.accept_object(first["id"]), 404, "put right or accepted")
    assert camera.measure_heat(both) < 120
    assert camera.send_views(both) == []
    assert camera.send_views(add_object(EMPTY, 0.8)) == ["object"]
    assert [item["change"] for item in camera.list_objects()] == ["removed"]


def test_the_heat_map_shows_an_object_before_it_is_reported(feed):
    camera = Camera(feed)
    camera.send_views(EMPTY)
    assert camera.send_views(OCCUPIED, count=6) == []
    assert camera.measure_heat(OCCUPIED) > 200


def test_the_commands_list_and_accept_objects(server, feed):
    Camera(feed).send_views(EMPTY, OCCUPIED)
    target = "--url", server.url, "--stream", feed.name
    assert "bay <1>" in run_typica("objects", "list", *target).stdout
    assert "part of the background" in run_typica("objects", "accept", "--all", *target).stdout
    with Client(server.url, feed.name) as client:
        assert client.list_objects() == client.list_alerts(state="firing") == []


@pytest.mark.parametrize(
    ("faulty", "kind"), [(transform_image(EMPTY, 0.08), "moved"), (occlude_image(EMPTY, 0, 0.5), "blocked")]
)
def test_a_camera_fault_is_no_object_and_a_change_during_it_is_found(feed, faulty, kind):
    camera = Camera(feed)
    assert camera.send_views(EMPTY, EMPTY, faulty) == [kind]
    assert camera.send_views(OCCUPIED, OCCUPIED) == ["object"]
    assert len(feed.events("object")) == 1


def test_a_zone_can_belong_to_one_preset(feed):
    presets = [EMPTY, draw_background(1)]
    camera = Camera(feed, interval=2, batch_size=2, patrol=True, zones=[ZONE | {"view": 1}])
    camera.send_views(*presets * 8, count=10)
    assert camera.send_views(*[add_object(preset) for preset in presets] * 4, count=10) == ["object"]
    assert [item["view"] for item in camera.list_objects()] == [1]


def test_removing_zones_resolves_their_objects_and_deletes_the_background(server, feed):
    camera = Camera(feed)
    camera.send_views(EMPTY, OCCUPIED)
    feed.configure(zones=[ZONE | {"min_seconds": 90}])
    assert len(camera.list_objects()) == 1
    feed.configure(zones=[ZONE | {"polygon": [[0.5, 0], [1, 0], [1, 1]]}])
    assert camera.send_views(OCCUPIED) == camera.list_objects() == []
    with redis.Redis.from_url(server.redis_url) as client:
        keys = get_stream_keys(client, feed.name)
        assert client.exists(keys.object_models) and 0 < client.ttl(keys.object_windows) <= 600
        feed.configure(zones=[])
        camera.send_views(OCCUPIED)
        assert not client.exists(keys.object_models, keys.object_windows)


def test_objects_survive_a_restart_and_cost_few_disk_writes(start_server):
    server = start_server("--no-worker")
    camera = Camera(Feed(server.http), interval=1, batch_size=8)
    camera.send_views(EMPTY, count=128)
    with redis.Redis.from_url(server.redis_url) as client:
        initial_size = client.info("persistence")["aof_current_size"]
        camera.send_views(EMPTY, count=640)
        assert (client.info("persistence")["aof_current_size"] - initial_size) / 640 < 1000
    assert camera.send_views(OCCUPIED, count=80) == ["object"]
    server.stop()

    camera.feed = Feed(start_server("--no-worker", data_dir=server.data_dir).http)
    assert camera.send_views(add_object(OCCUPIED, 0.8), count=80) == ["object"]
    assert len(camera.list_objects()) == 2
    assert camera.send_views(EMPTY, count=80) == []


def test_each_further_object_is_notified():
    transaction = create_transaction()
    for event_id in (1, 2):
        condition = Condition("object", 0, event_id=event_id)
        set_condition(transaction, f"object {event_id}", condition)
        retarget_alert(transaction, condition, notifies=True)
        assert list_notices(transaction) == ["object firing"] * event_id


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"zones": [ZONE, ZONE]}, "name of its own"),
        ({"zones": [ZONE | {"name": "a\nb"}]}, "control characters"),
        ({"zones": [ZONE | {"seconds": 5}]}, "seconds"),
        ({"zones": [ZONE | {"min_seconds": 0}]}, "min_seconds"),
        ({"zones": [ZONE | {"polygon": [[0, 0], [640, 0], [640, 480]]}]}, "polygon"),
        ({"zones": [ZONE | {"polygon": [[0, 0], [0.01, 0], [0, 0.01]]}]}, "too little"),
        ({"zones": [ZONE | {"view": 1}]}, "needs `patrol`"),
        ({"zones": [ZONE], "method": "cult"}, "cult"),
        ({"ignore": [FULL_FRAME]}, "visible"),
        ({"ignore": [[[0, 0.1], [1, 0.1], [1, 0.9], [0, 0.9]]]}, "visible"),
        ({"ignore": [{"polygon": FULL_FRAME, "view": 1}], "patrol": True}, "visible"),
    ],
)
def test_unusable_regions_are_refused(feed, options, cause):
    assert_rejected(feed.configure(**options), 422, cause)
