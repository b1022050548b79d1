"""The routes for image records, on both databases."""

import io
from datetime import datetime

import numpy as np
import pytest
from PIL import Image

from tests.feeds import Feed, draw_images
from tests.parts import add_crack, contains_point, draw_parts
from tests.processes import wait_until
from tests.service.helpers import assert_rejected
from tests.service.records.helpers import add_noise, create_ids, draw_distinct_images, list_ids, list_records
from typica_client import scenes
from typica_models.detection import BuiltinDescriptor
from typica_service.features.records.thumbnail_selection import SAMPLE_SIZE
from typica_service.features.records.vectors import select_vectors

START_TIME = 1_600_000_000  # years before the tests run, since retention must go by arrival


def send_images(feed, images, **arrays):
    return [prediction for reply in feed.send(images, **arrays) for prediction in reply["predictions"]]


def get_stored_vector(image):
    return select_vectors(BuiltinDescriptor().describe_images(image[None])).vectors.tobytes()


@pytest.mark.parametrize("method", ["auto", "cult"])
def test_each_acknowledged_image_has_one_record_at_once(feed, method):
    feed.configure(method=method, image_size=8)
    images, ids, times = draw_images(0, 192), create_ids(192), START_TIME + np.arange(192) / 4
    predictions = []
    for start in (0, 64, 64, 128, 0):
        rows = slice(start, start + 64)
        reply = feed.post("/batches", images[rows], key=str(start), ids=ids[rows], times=times[rows])
        predictions[rows] = reply.raise_for_status().json()["predictions"]
        assert len(list_records(feed, limit=50)) == len(predictions)

    for position, record in enumerate(reversed(list_records(feed))):
        assert (record["record_id"], record["batch_id"]) == (str(position), str(1 + position // 64))
        assert datetime.fromisoformat(record["time"]).timestamp() == times[position]
        assert all(record[name] == predictions[position][name] for name in ("id", "environment", "score"))
        assert (record["flagged"], record["verdict"]) == (record["score"] >= 1, None)
    assert feed.post("/similar", images[100:101]).json()["results"][0][0]["id"] == ids[100]
    assert list_records(feed, thumbnail=True)


def test_filters_statistics_and_merges(feed):
    images = np.concatenate([draw_images(0, 512), draw_images(1, 512)])
    ids = np.array([f"SN/{index} 100%_'é" for index in range(1023)] + ["長" * 1024])
    predictions = send_images(feed, images, ids=ids, times=START_TIME + np.arange(1024))
    flags = np.array([prediction["score"] >= 1 for prediction in predictions])
    assert 0 < flags.sum() < 1024

    assert [list_ids(feed, id=image_id) for image_id in (ids[7], ids[-1], "SN/7%", "長" * 1023)] == [
        [ids[7]],
        [ids[-1]],
        [],
        [],
    ]
    assert list_ids(feed, start=START_TIME + 10, end=START_TIME + 20) == ids[19:9:-1].tolist()
    assert list_ids(feed, flagged=True) == ids[flags][::-1].tolist()
    assert list_ids(feed, flagged=False) == ids[~flags][::-1].tolist()
    scores = [record["score"] for record in list_records(feed, limit=300, order="score")]
    assert scores == sorted((prediction["score"] for prediction in predictions), reverse=True)

    buckets = feed.get("/statistics", start=START_TIME + 1, end=START_TIME + 1300, interval=400)["buckets"]
    expected = [(len(chunk), chunk.sum()) for chunk in np.split(flags[1:], [400, 800, 1200])]
    assert [(bucket["image_count"], bucket["flagged_count"]) for bucket in buckets] == expected
    assert datetime.fromisoformat(buckets[1]["start"]).timestamp() == START_TIME + 401
    buckets = feed.get("/statistics")["buckets"]
    assert (len(buckets), sum(bucket["image_count"] for bucket in buckets)) == (24, 1024)

    second_ids = [prediction["id"] for prediction in predictions if prediction["environment"] == 1][::-1]
    assert second_ids
    feed.patch(1, merged_into=0).raise_for_status()
    assert [record["environment"] for record in list_records(feed, environment=0)] == [0] * 1024
    feed.patch(1, merged_into=None).raise_for_status()
    assert (list_ids(feed, environment=1), list_ids(feed, environment=9)) == (second_ids, [])


def test_invalid_queries_are_rejected(feed):
    feed.configure()
    assert (list_records(feed), feed.get("/statistics")["buckets"], feed.get("/duplicates")["groups"]) == ([], [], [])
    assert feed.post("/similar", draw_images(0, 1)).json()["results"] == [[]]
    for path, params, cause in [
        ("/images", {"cursor": "score.1.1"}, "order=newest"),
        ("/images", {"cursor": f"newest.{2**63}.1"}, "cursor"),
        ("/images", {"id": "a\0"}, "id"),
        ("/images", {"limit": 1001}, "limit"),
        ("/statistics", {"start": 0, "end": START_TIME, "interval": 1}, "10,000"),
        ("/statistics", {"start": 2, "end": 1}, "before"),
        ("/statistics", {"interval": "nan"}, "interval"),
    ]:
        assert_rejected(feed.request("GET", path, params), 422, cause)
    assert_rejected(feed.request("DELETE", "/images"), 422, "id")
    assert_rejected(feed.post("/similar", draw_images(0, 257)), 413, "256")
    assert_rejected(feed.request("GET", "/images/0/similar"), 404, "no vector")


def test_thumbnails_cover_flagged_images_and_a_bounded_sample(feed):
    images = draw_images(0, 1024)
    images[[600, 900]] = draw_images(1, 2)
    feed.send(images)
    records = list_records(feed, order="score")
    assert {"600", "900"} <= {record["record_id"] for record in records if record["flagged"]}
    assert all(record["thumbnail"] for record in records if record["flagged"])
    sample = [record for record in records if record["thumbnail"] and not record["flagged"]]
    assert SAMPLE_SIZE <= len(sample) <= 2 * SAMPLE_SIZE  # twice if the deadline changed between two batches
    assert sample[0]["score"] >= 0.99 * max(record["score"] for record in records if not record["flagged"])
    for has_thumbnail in (True, False):
        expected = [record for record in records if record["thumbnail"] == has_thumbnail]
        assert list_records(feed, order="score", thumbnail=has_thumbnail) == expected
    thumbnail = Image.open(io.BytesIO(feed.request("GET", "/images/600/thumbnail").content))
    assert np.abs(np.asarray(thumbnail, float) - images[600]).mean() < 25
    assert_rejected(feed.request("GET", f"/images/{expected[0]['record_id']}/thumbnail"), 404, "no thumbnail")


def test_similar_images_and_near_copies(feed):
    originals = draw_distinct_images(300)
    images = np.concatenate([originals, add_noise(originals[:3]), originals[[2] * 30]])
    feed.send(images, ids=np.arange(333).astype(str), times=START_TIME + np.arange(333))
    results = feed.post("/similar", add_noise(originals[100:120], 1), {"limit": 3}).json()["results"]
    assert [matches[0]["id"] for matches in results] == [str(index) for index in range(100, 120)]
    assert all(first["distance"] < 0.02 < second["distance"] <= third["distance"] for first, second, third in results)
    assert [match["id"] for match in feed.get("/images/0/similar", limit=1)["results"][0]] == ["300"]
    assert feed.get("/duplicates")["groups"] == [["0", "300"], ["1", "301"], ["2", *map(str, range(302, 333))]]
    reply = feed.get("/duplicates", start=START_TIME + 1, end=START_TIME + 302)
    assert (reply["record_ids"], reply["image_count"]) == ([["1", "301"]], 301)


def test_a_fixed_camera_has_few_vectors(feed):
    for batch_index in range(12):
        feed.send(scenes.draw("day", 64, batch_index), times=START_TIME + (64 * batch_index + np.arange(64)) / 10)
    assert len(list_records(feed)) == 768
    assert 2 <= feed.get("/duplicates", start=START_TIME + 51.2)["image_count"] < 256 / 5


def test_records_of_parts_have_verdicts_and_regions(feed):
    feed.configure(inspect=True, resolution=168)
    feed.post("/environments", draw_parts("bracket", 12)).raise_for_status()
    feed.wait_until_trained()
    good_parts, ids = draw_parts("bracket", 3, seed=1), create_ids(3)
    predictions = send_images(feed, np.stack([*good_parts[:2], add_crack(good_parts[2])]), ids=ids)
    for record, prediction in zip(reversed(list_records(feed)), predictions, strict=True):
        assert all(record[name] == prediction[name] for name in ("verdict", "regions", "defect_type"))
    failed = list_records(feed, verdict="fail")
    assert failed[0]["id"] == ids[2]
    assert contains_point(failed[0]["regions"][0]["box"])
    (bucket,) = feed.get("/statistics", start=0, interval=1e10)["buckets"]
    assert (bucket["passed_count"], bucket["failed_count"]) == (3 - len(failed), len(failed))

    assert feed.request("DELETE", "/images", {"id": ids[2]}).is_success
    assert ids[2] not in [part["image_id"] for part in feed.get("/flagged")["parts"]]
    assert feed.request("GET", "/flagged/2/picture").status_code == 410


def test_erased_records_leave_the_disk(start_server, database_variables, is_stored):
    server = start_server("--no-worker", env=database_variables)  # its own, since rewrites are rate limited
    feed, ids = Feed(server.http), create_ids(1024)
    images = np.concatenate([draw_images(0, 512, seed=7), draw_images(1, 512, seed=7)])
    feed.send(images, ids=ids)
    image_id = feed.events("opened")[1]["top_images"][0]["id"]
    position = ids.tolist().index(image_id)
    thumbnail_path = f"/images/{position}/thumbnail"
    traces = (
        image_id.encode(),
        get_stored_vector(images[position]),
        feed.request("GET", thumbnail_path).raise_for_status().content,
    )
    assert all(is_stored(server, content) for content in traces)

    assert feed.request("DELETE", "/images", {"id": image_id}).status_code == 204
    assert [is_stored(server, content) for content in traces] == [False] * 3
    assert sorted(list_ids(feed)) == sorted(set(ids) - {image_id})
    assert feed.request("GET", thumbnail_path).status_code == 404
    assert image_id not in [match["id"] for match in feed.post("/similar", images[position, None]).json()["results"][0]]
    assert len(feed.events("opened")) == 2

    feed.send(queued_images := draw_images(1, 8, seed=8), ids=(queued_ids := create_ids(8)))
    vectors = get_stored_vector(images[0]), get_stored_vector(queued_images[0])
    assert all(is_stored(server, vector) for vector in vectors)
    feed.configure(learn="off").raise_for_status()
    feed.send(images[:1])
    assert not any(is_stored(server, vector) for vector in vectors)
    assert (len(list_records(feed)), list_records(feed, thumbnail=True)) == (1032, [])
    assert_rejected(feed.post("/similar", images[:1]), 409, "learn: off")
    feed.configure(learn="auto").raise_for_status()
    assert feed.get("/duplicates")["image_count"] == 0

    assert server.http.delete("/streams/default").status_code == 204
    # The smallest id is in every histogram that PostgreSQL's ANALYZE could make.
    assert [is_stored(server, image_id.encode()) for image_id in (ids[0], min(ids), queued_ids[0])] == [False] * 3
    feed.send(images[:1])
    assert len(list_records(feed)) == 1


def test_records_and_thumbnails_expire_without_a_request(start_server, database_variables, is_stored):
    limits = {"TYPICA_RECORD_TTL": 8, "TYPICA_IMAGE_TTL": 8, "TYPICA_PURGE_INTERVAL": 1}
    server = start_server("--no-worker", env=database_variables | limits)
    feed = Feed(server.http)
    feed.send(draw_images(0, 4))
    thumbnail = feed.request("GET", "/images/0/thumbnail").raise_for_status().content
    wait_until(lambda: feed.read_metric("typica_record_backlog_images") == 0)
    wait_until(lambda: not list_records(feed) and not is_stored(server, thumbnail), interval=0.5)
    assert feed.get("/duplicates")["image_count"] == 0
