"""`POST /batches`: replies, idempotency, stream names and options."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import pytest

from tests.feeds import Feed, build_request, draw_images, read_metric
from tests.processes import wait_until
from tests.schemas import assert_matches_schema
from typica_client.replies import BatchReply, CurrentEnvironment, History, JudgementReply


def test_environments_open_and_are_recognised(feed):
    visits = [feed.send(draw_images(index, 512, seed)) for seed, index in enumerate([0, 1, 0])]

    assert [replies[-1]["environment"] for replies in visits] == [0, 1, 0]
    assert visits[0][0]["atypicality"] is None
    assert visits[1][0]["atypicality"] > 1 > visits[1][-1]["atypicality"]
    transitions = [(event["type"], event["environment"]) for event in feed.events()]
    assert transitions == [("opened", 0), ("opened", 1), ("returned", 0)]
    first, second = feed.environments()
    assert (first["status"], first["visits"], second["status"], second["visits"]) == ("normal", 2, "unreviewed", 1)
    assert first["image_count"] + second["image_count"] == 1536
    assert second["image_count"] == pytest.approx(512, abs=32)


def test_replies_match_their_schemas(feed):
    replies = feed.send(draw_images(0, 256), ids=np.arange(256).astype(str))
    reply_by_schema = {
        BatchReply: replies[-1],
        CurrentEnvironment: feed.get("/environment"),
        JudgementReply: feed.post("/environment", draw_images(0, 3, 1)).json(),
        History: feed.get("/history"),
    }
    for schema, reply in reply_by_schema.items():
        assert_matches_schema(reply, schema)
    assert [prediction["id"] for prediction in replies[-1]["predictions"]] == [str(i) for i in range(192, 256)]
    assert [point["image_count"] for point in reply_by_schema[History]["points"]] == [64, 128, 192, 256]


def test_post_environment_changes_no_state(feed):
    feed.send(draw_images(0, 512))
    before = feed.get("/environment")
    assert feed.post("/environment", draw_images(0, 16, 1)).json()["environment"] == 0
    assert feed.post("/environment", draw_images(1, 512)).json()["environment"] is None
    assert feed.get("/environment") | {"learning": None} == before | {"learning": None}


def test_a_retry_gets_the_first_reply_and_counts_once(feed):
    first_response = feed.post("/batches", draw_images(0, 64), key="k")
    feed.send(draw_images(0, 64, 1))
    assert feed.post("/batches", draw_images(0, 64), key="k").content == first_response.content
    assert feed.post("/batches", draw_images(0, 64, 2), key="k").status_code == 409
    assert feed.get("/status")["image_count"] == 128


def test_a_reused_key_is_detected_from_one_full_resolution_pixel(feed):
    feed.configure(image_size=4)
    images = np.full((1, 16, 16, 3), 100, np.uint8)
    feed.post("/batches", images, key="k")
    images[0, 0, 0, 0] = 101
    assert feed.post("/batches", images, key="k").status_code == 409


def test_concurrent_retries_count_once(feed):
    with ThreadPoolExecutor(8) as pool:
        replies = list(
            pool.map(lambda i: feed.post("/batches", draw_images(0, 8, i // 4), key=f"k{i // 4}"), range(40))
        )
    assert all(reply.status_code == 200 for reply in replies)
    assert len({reply.content for reply in replies}) == 10
    assert feed.get("/status")["image_count"] == 80


def test_a_retry_gets_410_after_its_reply_is_evicted(feed):
    feed.post("/batches", draw_images(0, 8), key="old")
    ids = np.array(["x" * 1000] * 2048)
    for seed in range(10):
        feed.post("/batches", draw_images(0, 2048, seed), key=f"k{seed}", ids=ids).raise_for_status()
    retry_response = feed.post("/batches", draw_images(0, 8), key="old")
    assert retry_response.status_code == 410
    assert "accepted as batch 1" in retry_response.json()["detail"]
    assert feed.get("/status")["image_count"] == 8 + 20480


def test_a_rejected_first_batch_creates_no_stream(feed):
    assert feed.request("POST", "/batches", content=b"x", headers={"Content-Type": "image/png"}).status_code == 422
    assert feed.request("GET", "/status").status_code == 404


def test_a_recreated_stream_has_no_state_of_the_erased_one(feed):
    feed.post("/batches", draw_images(0, 256), key="k")
    feed.wait_until_trained()
    assert feed.http.delete(f"/streams/{feed.name}").status_code in (202, 204)
    assert feed.http.delete(f"/streams/{feed.name}").status_code == 404
    reply = feed.post("/batches", draw_images(1, 8, side=32), key="k").json()
    assert (reply["batch_id"], reply["model_version"], reply["atypicality"]) == ("1", None, None)


@pytest.mark.parametrize("name", ['a "b"\\{c}', "gate/north", "камера 1", "<b>*</b>", "100%", ".hidden"])
def test_a_stream_name_may_contain_special_characters(server, name):
    feed = Feed(server.http, name)
    assert feed.send(draw_images(0, 4))[0]["stream"] == name
    assert feed.read_metric("typica_images_total") == 4
    assert server.http.delete(f"/streams/{quote(name, safe='')}").status_code in (202, 204)


@pytest.mark.parametrize("name", ["", "..", "a\nb", "x" * 129])
def test_an_invalid_stream_name_is_rejected(server, name):
    reply = server.http.post("/batches", params={"stream": name}, **build_request(draw_images(0, 4)))
    assert reply.status_code == 422
    assert "stream" in reply.json()["detail"]


def test_the_first_batch_makes_method_and_image_size_immutable(feed):
    feed.send(draw_images(0, 1, side=160)[:, :90])
    assert feed.configure(false_alarm_rate=0.01).json()["options"]["image_size"] == [36, 64]
    assert feed.configure(method="auto", image_size=[36, 64]).json()["options"]["false_alarm_rate"] == 0.01
    assert feed.configure(method="cult").status_code == 409
    assert feed.configure(image_size=32).status_code == 409
    for invalid_value in ({"backbone": "someone/model"}, {"metod": "auto"}, {"lambda0": 2}, {"false_alarm_rate": 0}):
        assert feed.configure(**invalid_value).status_code == 422


def test_events_are_paginated(feed):
    feed.send(draw_images(0, 64))
    for status in ("fault", "normal") * 2:
        feed.patch(0, status=status)
    page = feed.get("/events", limit=3)
    assert ([event["id"] for event in page["events"]], page["next"]) == ([1, 2, 3], 3)
    page = feed.get("/events", after=3, limit=3)
    assert ([event["id"] for event in page["events"]], page["next"]) == ([4, 5], None)
    assert [event["id"] for event in feed.get("/events", before=3, order="newest")["events"]] == [2, 1]


def test_an_idle_feed_becomes_stale(feed):
    feed.send(draw_images(0, 64))
    assert feed.get("/environment")["health"] == "ok"
    feed.configure(stale_after=0.1)
    wait_until(lambda: feed.get("/environment")["health"] == "stale")
    assert feed.read_metric("typica_feed_health", health="stale") == 1


def test_every_route_rejects_an_unknown_parameter(server, feed):
    feed.send(draw_images(0, 1))
    paths = server.http.get("/openapi.json").json()["paths"]
    for path, method in [(route, verb) for route, verbs in paths.items() for verb in verbs]:
        reply = feed.request(method, re.sub(r"{\w+}", "1", path), {"strem": "x"})
        assert (reply.status_code, "'strem'" in reply.json()["detail"]) == (422, True), (method, path)
    assert feed.request("GET", "/streams").status_code == 200


@pytest.mark.parametrize(
    "placeholder", [np.full((1, 1, 1, 3), 7), np.zeros((4, 120, 30, 1))], ids=["one pixel", "blank"]
)
def test_a_placeholder_image_does_not_set_image_size(feed, placeholder):
    feed.post("/batches", placeholder.astype(np.uint8), {"layout": "nhwc"}).raise_for_status()
    assert feed.configure().json()["options"]["image_size"] is None
    feed.send(draw_images(0, 1, side=160)[:, :90])
    assert feed.configure().json()["options"]["image_size"] == [36, 64]


def test_a_line_scan_image_keeps_a_usable_width(feed):
    feed.send(draw_images(0, 1, side=200).repeat(25, 1))
    assert feed.configure().json()["options"]["image_size"] == [128, 16]


def test_levels_are_inferred_from_16_bit_images_unless_configured(feed):
    feed.send(draw_images(0, 256, channels=1).astype(np.uint16) * 4)
    assert (feed.configure().json()["options"]["levels"], feed.get("/environment")["health"]) == ([0, 1023], "ok")
    assert feed.configure(levels=[0, 500]).json()["options"]["levels"] == [0, 500]
    feed.send(draw_images(0, 4, 1, channels=1).astype(np.uint16) * 4)
    assert feed.configure().json()["options"]["levels"] == [0, 500]
    assert feed.configure(levels=[9, 9]).status_code == 422


def test_a_change_in_an_ignored_region_is_not_detected(feed):
    feed.configure(learn="off", ignore=[[[0.5, 0], [1, 0], [1, 1], [0.5, 1]]]).raise_for_status()
    images = draw_images(0, 1024, side=64)
    images[512:, :, 32:] = draw_images(1, 512, side=64)[:, :, 32:]
    assert {reply["state"] for reply in feed.send(images)[1:]} == {"typical"}
    for invalid_value in ([[[0, 0], [1, 1]]], [[[0, 0], [2, 0], [0, 1]]], [[0, 0], [1, 0], [0, 1]]):
        assert feed.configure(ignore=invalid_value).status_code == 422


def test_batches_are_counted_under_their_route(server, feed):
    feed.send(draw_images(0, 1))
    assert read_metric(server.http, "typica_http_requests_total", method="POST", route="/batches", status="200")


def test_an_error_gives_the_index_of_the_invalid_image(feed):
    reply = feed.post("/batches", draw_images(0, 3), labels=["a", "", "c"])
    assert (reply.status_code, reply.json()["image"]) == (422, 1)
