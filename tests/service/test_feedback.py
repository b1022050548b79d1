"""The threshold, feedback, and product files through HTTP, with the real backbone at a low resolution."""

import hashlib
import io
import pickle

import numpy as np
import pytest
import redis
from PIL import Image

from tests.feeds import Feed, get_stream_keys
from tests.parts import add_crack, add_stain, contains_point, draw_parts
from typica_service.domain.structs import replace
from typica_service.features.inspection.feedback import MAX_FEEDBACK_BYTES
from typica_service.features.products import file_format

OPTIONS = {"inspect": True, "resolution": 168}
GOOD = draw_parts("bracket", 8, 1)
CRACKS = np.stack([add_crack(image, (0.35, 0.4 + 0.07 * index), index) for index, image in enumerate(GOOD[:5])])
STAIN = add_stain(GOOD[5])[None]
PROBES = np.concatenate([GOOD[6:], CRACKS[3:], STAIN])


def get_predictions(feed, images, route="/environment"):
    return feed.post(route, images).raise_for_status().json()["predictions"]


def get_values(feed, images, field):
    return [prediction[field] for prediction in get_predictions(feed, images)]


def teach_defects(feed, images, label, **fields):
    return feed.post("/environments/0/defects", images, {"label": label}, **fields)


def import_product(feed, data, key=None, **params):
    headers = {"Idempotency-Key": key} if key else {}
    return feed.request("POST", "/environments/import", params, content=data, headers=headers)


def export_product(feed, environment=0):
    return feed.request("GET", f"/environments/{environment}/export").raise_for_status().content


def assert_refused(reply, status, expected_text):
    assert reply.status_code == status, reply.text
    assert expected_text in reply.json()["detail"]


@pytest.fixture(scope="module")
def source(server):
    """A stream with enrolled brackets, whose training images are still stored. Tests leave it without feedback."""
    feed = Feed(server.http, "feedback-source", **OPTIONS)
    feed.post("/environments", draw_parts("bracket", 24), {"name": "bracket"}).raise_for_status()
    feed.wait_until_trained()
    yield feed
    server.http.delete(f"/streams/{feed.name}")


@pytest.fixture(scope="module")
def product_file(source):
    return export_product(source)


@pytest.fixture
def line(feed, product_file):
    """A new stream with imported brackets, which has a memory bank and no training images."""
    import_product(feed, product_file).raise_for_status()
    return feed


@pytest.fixture
def second_line(server, stream):
    yield Feed(server.http, f"{stream}-second")
    server.http.delete(f"/streams/{stream}-second")


def test_the_threshold_decides_every_flag_and_changes_no_score(line):
    images = np.concatenate([GOOD[:3], CRACKS[:3]])
    scores = get_values(line, images, "score")
    heat_maps, flagged_count = [], 0
    for threshold in (2 * max(scores), max(scores), sorted(scores)[1]):
        line.configure(threshold=threshold).raise_for_status()
        predictions, expected = get_predictions(line, images, "/batches"), [score >= threshold for score in scores]
        assert [prediction["score"] for prediction in predictions] == scores
        assert [prediction["verdict"] == "fail" for prediction in predictions] == expected
        assert [bool(prediction["regions"]) for prediction in predictions] == expected
        flagged_count += sum(expected)
        assert len(line.get("/flagged")["parts"]) == line.read_metric("typica_outliers_total") == flagged_count
        heat_maps.append(np.mean(Image.open(io.BytesIO(line.post("/explain", CRACKS[:1]).content))))
    assert flagged_count == 6
    assert heat_maps[0] < heat_maps[1] < heat_maps[2]
    assert [line.configure(threshold=value).status_code for value in (0, -1, None, "nan")] == [422] * 4


def test_bursts_follow_the_threshold(line):
    line.configure(threshold=1000).raise_for_status()
    line.send(np.concatenate([CRACKS, STAIN]))
    assert line.events("burst") == []
    line.configure(threshold=1).raise_for_status()
    line.send(np.concatenate([CRACKS, STAIN]))
    assert len(line.events("burst")) == 1


def test_an_uninspected_part_scores_at_least_the_threshold(feed):
    feed.configure(**OPTIONS, threshold=16.3).raise_for_status()
    assert all(prediction["score"] >= 16.3 for prediction in get_predictions(feed, GOOD[:2], "/batches"))


def test_taught_defects_name_their_type(line):
    assert get_values(line, CRACKS[:1], "defect_type") == [None]
    teach_defects(line, CRACKS[:3], " <b>crack</b> ").raise_for_status()
    assert get_values(line, PROBES, "defect_type") == [None, None, "<b>crack</b>", "<b>crack</b>", None]
    teach_defects(line, add_stain(GOOD[0], (0.35, 0.7))[None], "stain").raise_for_status()
    predictions = get_predictions(line, PROBES, "/batches")
    expected_types = ["<b>crack</b>", "<b>crack</b>", "stain"]
    assert [prediction["defect_type"] for prediction in predictions] == [None, None, *expected_types]
    assert [prediction["verdict"] for prediction in predictions] == ["pass"] * 2 + ["fail"] * 3
    assert contains_point(predictions[3]["regions"][0]["box"])
    assert line.get("/environment")["predictions"] == predictions
    assert [part["defect_type"] for part in line.get("/flagged")["parts"]] == expected_types[::-1]


def test_each_piece_of_feedback_is_listed_and_undone_exactly(source):
    baseline = get_predictions(source, PROBES)
    teach_defects(source, CRACKS[:2], "crack", ids=np.array(["a", "b"])).raise_for_status()
    with_defects = get_predictions(source, PROBES)
    source.post("/environments/0/images", STAIN).raise_for_status()
    assert [with_defects[-1]["verdict"], *get_values(source, STAIN, "verdict")] == ["fail", "pass"]
    entries = source.get("/feedback")["feedback"]
    assert [(entry["kind"], entry["label"], entry["image_id"]) for entry in entries] == [
        ("defect", "crack", "a"),
        ("defect", "crack", "b"),
        ("good", None, None),
    ]
    source.request("DELETE", f"/feedback/{entries[2]['id']}").raise_for_status()
    assert get_predictions(source, PROBES) == with_defects != baseline
    for entry in entries[:2]:
        source.request("DELETE", f"/feedback/{entry['id']}").raise_for_status()
    source.wait_until_trained()
    assert (get_predictions(source, PROBES), source.get("/feedback")["feedback"]) == (baseline, [])
    assert [source.request("DELETE", f"/feedback/{id}").status_code for id in (entries[0]["id"], 999)] == [410, 404]


def test_a_flagged_part_is_accepted_or_taught_and_returns_when_that_is_undone(line):
    line.send(np.concatenate([CRACKS[:1], STAIN]))
    flagged_parts = line.get("/flagged")["parts"]
    line.request("POST", "/flagged/0/good").raise_for_status()
    line.request("POST", "/flagged/1/defect", {"label": "stain"}).raise_for_status()
    assert [(part["id"], part["defect_type"]) for part in line.get("/flagged")["parts"]] == [("1", "stain")]
    assert_refused(line.request("POST", "/flagged/1/good"), 409, "taught as 'stain'; delete feedback 2")
    for id in (1, 2):
        line.request("DELETE", f"/feedback/{id}").raise_for_status()
    assert line.get("/flagged")["parts"] == flagged_parts


def test_feedback_stores_no_image_and_is_erased_with_its_stream(line, server):
    teach_defects(line, CRACKS[:2], "crack").raise_for_status()
    line.post("/environments/0/images", STAIN).raise_for_status()
    with redis.Redis.from_url(server.redis_url) as client:
        keys = get_stream_keys(client, line.name)
        names = {key.decode().removeprefix(keys.prefix) for key in client.keys(keys.prefix + "*")}
        assert names == {"state", "changed", "feedback", "blob:patches:0"}

        line.configure(learn="off").raise_for_status()
        assert get_values(line, STAIN, "verdict") == ["pass"]
        assert_refused(teach_defects(line, CRACKS[2:3], "crack"), 409, "learn: off")
        line.request("DELETE", "/feedback/3").raise_for_status()
        assert get_values(line, STAIN, "verdict") == ["fail"]
        server.http.delete(f"/streams/{line.name}").raise_for_status()
        assert not client.exists(keys.feedback)


def test_a_bank_that_still_learns_does_not_absorb_an_accepted_flaw(feed):
    feed.configure(**OPTIONS).raise_for_status()
    feed.send(draw_parts("bracket", 32))
    feed.wait_until_trained()
    flawed = np.stack([add_stain(image) for image in GOOD])
    feed.post("/environments/0/images", flawed[:2]).raise_for_status()
    assert {prediction["verdict"] for prediction in get_predictions(feed, flawed, "/batches")} == {"pass"}
    feed.wait_until_trained()
    for id in (1, 2):
        feed.request("DELETE", f"/feedback/{id}").raise_for_status()
    assert set(get_values(feed, flawed, "verdict")) == {"fail"}


def test_invalid_feedback_is_refused_and_repeated_feedback_counts_once(line, second_line):
    first_reply = teach_defects(line, CRACKS[:1], "crack", key="first").json()
    assert teach_defects(line, CRACKS[:1], "crack", key="first").json() == first_reply
    assert teach_defects(line, CRACKS[:1], "crack").json() == first_reply
    assert_refused(teach_defects(line, CRACKS[1::-1], "dent"), 409, "taught as 'crack'")
    assert_refused(line.post("/environments/0/images", CRACKS[:1]), 409, "taught as 'crack'")
    assert_refused(teach_defects(line, STAIN, "\u200b "), 422, "visible characters")
    assert_refused(teach_defects(line, STAIN[:, :16, :16].repeat(65, 0), "stain"), 413, "at most 64")
    assert_refused(line.post("/environments/5/defects", STAIN, {"label": "stain"}), 404, "no environment 5")
    noise = np.random.default_rng(0).integers(0, 256, (24, 168, 168, 3), np.uint8)  # every patch is anomalous
    assert_refused(line.post("/environments/0/images", noise), 409, f"exceed {MAX_FEEDBACK_BYTES:,} bytes")
    assert line.get("/feedback") == first_reply

    second_line.send(GOOD[:2])
    assert_refused(teach_defects(second_line, STAIN, "stain"), 409, "does not inspect")
    second_line.configure(**OPTIONS).raise_for_status()
    assert_refused(teach_defects(second_line, STAIN, "stain"), 409, "no memory bank")
    assert_refused(second_line.request("GET", "/environments/0/export"), 409, "no memory bank")


def test_an_imported_product_scores_alike_and_keeps_its_feedback(source, line, second_line):
    assert get_predictions(line, PROBES) == get_predictions(source, PROBES)
    teach_defects(line, CRACKS[:3], "crack").raise_for_status()
    line.post("/environments/0/images", STAIN).raise_for_status()
    line.configure(threshold=1.5, false_alarm_rate=0.02).raise_for_status()
    data = export_product(line)
    assert len(data) - 4 * 8 * 1156 + MAX_FEEDBACK_BYTES <= 8_000_000

    replies = [import_product(second_line, data, "once").json() for _ in range(2)]
    assert replies == second_line.environments() * 2
    assert (replies[0]["name"], replies[0]["status"], replies[0]["enrolled"]) == ("bracket", "normal", True)
    assert get_predictions(second_line, PROBES) == get_predictions(line, PROBES)
    assert second_line.get("/feedback") == line.get("/feedback")
    second_line.request("DELETE", "/feedback/4").raise_for_status()
    assert get_values(second_line, STAIN, "verdict") == ["fail"]

    assert [reply["environment"] for reply in second_line.send(draw_parts("bracket", 16, 2))] == [0]
    second_line.send(draw_parts("washer", 64), 16)
    assert [environment["status"] for environment in second_line.environments()] == ["normal", "unreviewed"]
    assert_refused(second_line.request("GET", "/environments/1/export"), 409, "is unreviewed")


def test_a_merged_product_is_exported_whole(line, second_line, product_file):
    assert import_product(line, product_file, name="variant").json()["id"] == 1
    line.patch(1, merged_into=0).raise_for_status()
    import_product(second_line, export_product(line, 1)).raise_for_status()
    environments = second_line.environments()
    assert [(item["name"], item["merged_into"]) for item in environments] == [("bracket", None), (None, 0)]


def test_a_damaged_or_foreign_file_is_refused_and_creates_nothing(feed, server, product_file):
    product = file_format.decode_product(product_file)
    (environment,) = product.environments
    feedback = file_format.ExportedFeedback("crack", 0, b"", None, b"abc")

    def encode_changed(**changes):
        return file_format.encode_product(replace(product, environments=[replace(environment, **changes)]))

    cases = [
        (b"", 422, "not a product file"),
        (pickle.dumps({"bank": 1}), 422, "not a product file"),
        (file_format.MAGIC, 422, "damaged"),
        (product_file[:-1], 422, "damaged"),
        (product_file[:99999] + bytes([product_file[99999] ^ 1]) + product_file[100000:], 422, "damaged"),
        (file_format.MAGIC + b"\x02" + product_file[len(file_format.MAGIC) + 1 :], 422, "format 2"),
        (file_format.MAGIC + b"\x01" + hashlib.sha256(b"\x80").digest() + b"\x80", 422, "missing required field"),
        (encode_changed(memory_bank=b"abc"), 422, "not a snapshot"),
        (encode_changed(detector_model=environment.detector_model[:-9]), 422, "change detector"),
        (encode_changed(feedback=[feedback]), 422, "not patches"),
        (file_format.encode_product(replace(product, backbone_version="other")), 409, "backbone 'other'"),
        (file_format.encode_product(replace(product, descriptor_version="other")), 409, "descriptor 'other'"),
    ]
    for data, status, expected_text in cases:
        assert_refused(import_product(feed, data), status, expected_text)
    assert_refused(import_product(feed, product_file, stream_uid="erased"), 410, "erased")
    assert server.http.get(f"/streams/{feed.name}").status_code == 404


def test_a_stream_that_cannot_take_a_product_is_unchanged(line, second_line, product_file):
    second_line.configure(inspect=True, resolution=280).raise_for_status()
    for feed, expected_text in ((line, "named 'bracket' already"), (second_line, "`resolution` 168")):
        summary = feed.get(f"/streams/{feed.name}")
        assert_refused(import_product(feed, product_file), 409, expected_text)
        assert feed.get(f"/streams/{feed.name}") == summary
