"""Inspection through HTTP, with the real backbone, on synthetic parts at a low resolution."""

import io

import numpy as np
import pytest
import redis
from PIL import Image

from tests.feeds import Feed, draw_images, get_stream_keys
from tests.parts import add_crack, add_stain, contains_point, draw_parts, draw_small_parts
from tests.processes import wait_until
from tests.service.helpers import assert_rejected
from typica_models.images import resize_image
from typica_service.features.inspection.samples import ENROLLED_CAPACITY

INSPECT_OPTIONS = {"inspect": True, "resolution": 168}


def enrol_images(feed, images, name=None):
    return feed.post("/environments", images, {"name": name} if name else None).raise_for_status().json()


def judge_images(feed, images, **params):
    return feed.post("/environment", np.asarray(images), params).raise_for_status().json()["predictions"]


def get_flags(predictions):
    """Returns whether each score reaches the threshold, after asserting that regions and verdicts agree with it."""
    assert all(bool(prediction["regions"]) == (prediction["score"] >= 1) for prediction in predictions)
    assert all(prediction["verdict"] == ("fail" if prediction["score"] >= 1 else "pass") for prediction in predictions)
    return [prediction["score"] >= 1 for prediction in predictions]


def get_verdicts(predictions):
    return [prediction["verdict"] for prediction in predictions]


def list_flagged_positions(feed):
    return sorted(int(part["id"]) for part in feed.get("/flagged")["parts"])


def send_images(feed, images, **arrays):
    return [prediction for reply in feed.send(np.asarray(images), 16, **arrays) for prediction in reply["predictions"]]


def decode_picture(reply):
    return np.asarray(Image.open(io.BytesIO(reply.raise_for_status().content)))


def list_stream_keys(server, name):
    """Returns the Redis keys of stream `name`, by their suffix."""
    with redis.Redis.from_url(server.redis_url) as client:
        prefix = get_stream_keys(client, name).state.removesuffix("state")
        return {key.decode().removeprefix(prefix): key for key in client.keys(prefix + "*")}


@pytest.fixture(scope="module")
def two_product_feed(server):
    """A stream with brackets and washers enrolled. Tests must not change its state."""
    feed = Feed(server.http, "two-products", **INSPECT_OPTIONS)
    for product in ("bracket", "washer"):
        enrol_images(feed, draw_parts(product, 24), product)
    feed.wait_until_trained()
    yield feed
    server.http.delete("/streams/two-products")


@pytest.fixture
def bracket_feed(feed):
    """A stream of its own with 24 brackets enrolled."""
    feed.configure(**INSPECT_OPTIONS).raise_for_status()
    enrol_images(feed, draw_parts("bracket", 24))
    feed.wait_until_trained()
    return feed


def test_each_product_is_identified_and_its_defect_is_localised(two_product_feed):
    bracket, washer = draw_parts("bracket", 1, 1)[0], draw_parts("washer", 1, 1)[0]
    predictions = judge_images(two_product_feed, [bracket, washer, add_crack(bracket), add_crack(washer)])
    assert [prediction["environment"] for prediction in predictions] == [0, 1, 0, 1]
    assert get_flags(predictions) == [False, False, True, True]
    assert all(contains_point(prediction["regions"][0]["box"]) for prediction in predictions[2:])
    assert [
        (environment["name"], environment["status"], environment["enrolled"], environment["image_count"])
        for environment in two_product_feed.environments()
    ] == [
        ("bracket", "normal", True, 24),
        ("washer", "normal", True, 24),
    ]
    assert two_product_feed.get("/streams/two-products")["options"]["false_alarm_rate"] == 0.01


def test_another_known_product_is_flagged_when_one_is_expected(two_product_feed):
    images = [draw_parts(product, 1, 1)[0] for product in ("bracket", "washer")]
    assert get_flags(judge_images(two_product_feed, images, expect=0)) == [False, True]
    assert get_flags(judge_images(two_product_feed, images, expect=1)) == [True, False]
    assert two_product_feed.post("/environment", np.array(images), {"expect": 2}).status_code == 404


def test_the_heat_map_and_the_overlay_show_the_defect(two_product_feed):
    image = add_crack(draw_parts("bracket", 1, 1)[0])
    heat_map = decode_picture(two_product_feed.post("/explain", image[None])).sum(2)
    assert heat_map.shape == image.shape[:2]
    assert heat_map[218, 112] > 5 * np.median(heat_map)
    overlay = decode_picture(two_product_feed.post("/explain", image[None], {"overlay": True}))
    rows, columns = np.nonzero((overlay == (220, 20, 40)).all(2))
    assert contains_point(np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / 320)
    assert np.abs(overlay[:30, 250:].astype(int) - image[:30, 250:]).max() < 10


def test_an_inspecting_stream_has_backbone_vectors(two_product_feed):
    vectors = two_product_feed.embed(
        np.concatenate([draw_parts("bracket", 2, 1), draw_parts("washer", 1, 1)]), space="backbone"
    )
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2]


def test_a_flagged_part_is_listed_and_can_be_marked_good(bracket_feed, server):
    images = draw_parts("bracket", 4, 1)
    images[2], stained_part = add_crack(images[2]), add_stain(images[3])
    assert get_flags(send_images(bracket_feed, images, ids=np.array(list("abcd")))) == [False, False, True, False]
    assert bracket_feed.read_metric("typica_outliers_total") == 1
    (part,) = bracket_feed.get("/flagged")["parts"]
    assert (part["image_id"], part["environment"]) == ("c", 0)
    assert contains_point(part["regions"][0]["box"])
    assert decode_picture(bracket_feed.request("GET", f"/flagged/{part['id']}/picture")).shape == (168, 168, 3)

    assert [bracket_feed.request("POST", f"/flagged/{part['id']}/good").status_code for _ in range(2)] == [204, 204]
    bracket_feed.wait_until_trained()
    assert bracket_feed.get("/flagged")["parts"] == []
    same_defect, other_defect = add_crack(images[0]), add_crack(images[0], (0.35, 0.45), seed=5)
    predictions = judge_images(bracket_feed, [images[2], same_defect, other_defect, stained_part])
    assert get_flags(predictions) == [False, False, True, True]
    assert [bracket_feed.request("POST", f"/flagged/{id}/good").status_code for id in (0, 99)] == [410, 404]


def test_products_are_learned_from_the_stream_and_defects_are_not(feed):
    feed.configure(**INSPECT_OPTIONS).raise_for_status()
    bracket_images, washer_images = draw_parts("bracket", 64), draw_parts("washer", 64)
    bracket_images[20] = add_crack(bracket_images[20])
    send_images(feed, bracket_images)
    feed.wait_until_trained()
    assert all(get_flags(send_images(feed, washer_images[:4])))
    assert all(get_flags(send_images(feed, washer_images[4:])))
    feed.wait_until_trained()
    washer = draw_parts("washer", 1, 1)[0]
    assert get_flags(judge_images(feed, [washer])) == [True]
    assert get_verdicts(judge_images(feed, [washer, add_crack(washer)], expect=1)) == ["unknown", "fail"]

    feed.patch(1, status="normal").raise_for_status()  # its bank exists already, so there is no wait for training
    predictions = judge_images(feed, [draw_parts("bracket", 1, 1)[0], bracket_images[20], washer, add_crack(washer)])
    assert [prediction["environment"] for prediction in predictions] == [0, 0, 1, 1]
    assert get_flags(predictions) == [False, True, False, True]
    assert get_flags(judge_images(feed, washer_images[:2], expect=0)) == [True, True]
    assert list_flagged_positions(feed)[-64:] == list(range(64, 128))

    feed.patch(1, status="fault").raise_for_status()
    assert get_flags(judge_images(feed, [washer])) == [True]
    assert "marked as a fault" in feed.post("/environment", washer[None], {"expect": 1}).json()["detail"]
    feed.patch(1, merged_into=0).raise_for_status()
    (prediction,) = judge_images(feed, [washer])
    assert (prediction["environment"], prediction["verdict"]) == (0, "pass")
    feed.patch(1, merged_into=None).raise_for_status()
    assert get_flags(judge_images(feed, [washer])) == [True]


def test_no_part_passes_before_a_memory_bank_exists(feed):
    feed.configure(**INSPECT_OPTIONS).raise_for_status()
    first_reply, retry_reply = (feed.post("/batches", draw_parts("bracket", 6), key="first").json() for _ in range(2))
    assert retry_reply == first_reply
    predictions = first_reply["predictions"]
    assert feed.get("/environment")["predictions"] == predictions
    assert get_verdicts(predictions) == ["unknown"] * 6
    assert all(
        prediction["score"] >= 1
        and prediction["regions"] == [{"box": [0, 0, 1, 1], "score": prediction["score"], "evidence": None}]
        for prediction in predictions
    )
    assert (feed.events("burst"), list_flagged_positions(feed), feed.read_metric("typica_outliers_total")) == (
        [],
        [],
        0,
    )


def test_a_stored_reply_keeps_its_verdicts_and_an_uninspected_part_does_not_pass(bracket_feed):
    good_part = draw_parts("bracket", 1, 1)[0]
    images = np.stack([good_part, add_crack(good_part)])
    predictions = bracket_feed.post("/batches", images, key="two").json()["predictions"]
    assert get_verdicts(predictions) == ["pass", "fail"]
    assert bracket_feed.get("/environment")["predictions"] == predictions

    bracket_feed.patch(0, status="unreviewed").raise_for_status()
    assert bracket_feed.post("/batches", images, key="two").json()["predictions"] == predictions
    assert get_verdicts(send_images(bracket_feed, images)) == ["unknown"] * 2
    assert "mark environment 0 as normal" in bracket_feed.post("/environment", images).json()["detail"]

    bracket_feed.patch(0, status="normal").raise_for_status()
    bracket_feed.configure(ignore=[[[0, 0], [1, 0], [1, 0.97], [0, 0.97]]]).raise_for_status()
    assert get_verdicts(send_images(bracket_feed, images)) == ["unknown"] * 2
    assert "covers every patch" in bracket_feed.post("/environment", images).json()["detail"]


@pytest.mark.parametrize("add_defect", [add_crack, add_stain])
def test_a_run_of_one_defect_is_never_learned_and_stays_listed(feed, add_defect):
    feed.configure(**INSPECT_OPTIONS).raise_for_status()
    send_images(feed, draw_parts("bracket", 24))
    feed.wait_until_trained()
    defective = [add_defect(image) for image in draw_parts("bracket", 56, 2)]
    assert all(get_flags(send_images(feed, defective[:48])))
    feed.wait_until_trained()
    assert all(get_flags(send_images(feed, defective[48:])))
    assert list_flagged_positions(feed)[-56:] == list(range(24, 80))
    assert sum(get_flags(send_images(feed, draw_parts("bracket", 8, 1)))) <= 1


def test_progress_advances_while_an_enrolment_is_learned(feed):
    feed.configure(**INSPECT_OPTIONS).raise_for_status()
    enrol_images(feed, draw_parts("bracket", 40))
    values = []

    def record_progress():
        training = feed.get("/status")["training"]
        values.append(training["progress"])
        return training["idle"]

    wait_until(record_progress, 240, 0.05)
    fractions = [value for value in values if value is not None]
    assert fractions == sorted(fractions)
    assert len(set(fractions)) > 1


def test_a_retried_enrolment_gets_its_first_reply_and_counts_once(feed):
    feed.configure(learn="off").raise_for_status()
    first, second = draw_images(0, 16), draw_images(0, 12, 1)
    requests = [("/environments", first, {"name": "a"}, "create"), ("/environments/0/images", second, {}, "add")]
    replies = [feed.post(path, images, query, key=key).json() for path, images, query, key in requests * 2]
    assert [reply["image_count"] for reply in replies[:2]] == [16, 28]
    assert replies[2:] == replies[:2]

    feed.post("/batches", second, key="batch").raise_for_status()
    environments = feed.environments()
    for path, images, query, key in [
        ("/environments", second, {"name": "a"}, "create"),
        ("/environments", first, {"name": "b"}, "create"),
        ("/environments/0/images", first, {}, "create"),
        ("/environments/0/images", second, {"vouch": False}, "add"),
        ("/environments/0/images", second, {}, "batch"),
        ("/batches", second, {}, "add"),
    ]:
        reply = feed.post(path, images, query, key=key)
        assert_rejected(reply, 409, "Idempotency-Key")
    assert feed.environments() == environments


def test_a_region_that_is_ignored_after_training_is_not_flagged(bracket_feed):
    good_part = draw_parts("bracket", 1, 1)[0]
    masked_defect, visible_defect = add_crack(good_part), add_crack(good_part, (0.35, 0.42))
    bracket_feed.configure(ignore=[[[0.25, 0.6], [0.45, 0.6], [0.45, 0.76], [0.25, 0.76]]]).raise_for_status()
    assert get_flags(judge_images(bracket_feed, [good_part, masked_defect, visible_defect])) == [False, False, True]


def test_a_small_part_is_inspected_wherever_it_lies_beside_a_product_that_is_inspected_whole(bracket_feed):
    enrol_images(bracket_feed, draw_small_parts("washer", 20))
    bracket_feed.wait_until_trained()
    good_part = np.roll(draw_small_parts("washer", 1, 1, max_offset=0)[0], 130, 1)
    on_part, on_background = (0.7, 0.64), (0.15, 0.15)
    scratched_background = 255 - add_crack(255 - good_part, on_background)
    images = [good_part, scratched_background, add_crack(good_part, on_part), np.full_like(good_part, 40)]
    predictions = judge_images(bracket_feed, images) + judge_images(bracket_feed, draw_parts("bracket", 1, 1))
    assert get_flags(predictions) == [False, False, True, True, False]
    assert [predictions[index]["environment"] for index in (0, 2, 4)] == [1, 1, 0]
    region = predictions[2]["regions"][0]
    assert contains_point(region["box"], on_part) and region["evidence"] in ("surface", "color")

    bracket_feed.post("/environments/1/images", images[2][None]).raise_for_status()
    assert get_flags(judge_images(bracket_feed, images[2:])) == [False, True]


def test_a_full_sample_set_is_deleted_and_the_memory_bank_can_still_be_extended(feed, server):
    feed.configure(**INSPECT_OPTIONS).raise_for_status()
    enrol_images(
        feed, np.array([resize_image(image, (168, 168)) for image in draw_parts("bracket", ENROLLED_CAPACITY)])
    )
    feed.wait_until_trained()
    assert "samples:0" not in list_stream_keys(server, feed.name)
    cracked_part, stained_part = (add_defect(draw_parts("bracket", 1, 1)[0]) for add_defect in (add_crack, add_stain))
    assert get_flags(judge_images(feed, [cracked_part, stained_part])) == [True, True]
    feed.post("/environments/0/images", cracked_part[None]).raise_for_status()
    feed.wait_until_trained()
    assert get_flags(judge_images(feed, [cracked_part, stained_part])) == [False, True]
    assert "samples:0" not in list_stream_keys(server, feed.name)


def test_learn_off_keeps_only_the_memory_bank_and_erasure_deletes_it(bracket_feed, server):
    cracked_part = add_crack(draw_parts("bracket", 1, 1)[0])
    send_images(bracket_feed, [cracked_part])
    keys_before = list_stream_keys(server, bracket_feed.name)
    assert {"samples", "flagged"} <= {name.split(":")[0] for name in keys_before}
    bracket_feed.configure(learn="off").raise_for_status()
    assert get_flags(send_images(bracket_feed, [cracked_part])) == [True]
    assert bracket_feed.get("/flagged")["parts"] == []
    assert not {"samples", "flagged"} & {name.split(":")[0] for name in list_stream_keys(server, bracket_feed.name)}
    assert bracket_feed.post("/environments/0/images", cracked_part[None]).status_code == 409

    with redis.Redis.from_url(server.redis_url) as client:
        assert 0 < sum(map(len, client.lrange(keys_before["blob:patches:0"], 0, -1))) <= 4_000_000
        server.http.delete(f"/streams/{bracket_feed.name}").raise_for_status()
        assert client.keys(keys_before["state"].removesuffix(b"state") + b"*") == [keys_before["state"]]


def test_a_reference_is_enrolled_without_inspection_and_never_adapts(feed):
    reference = enrol_images(feed, draw_images(0, 200), "training set")
    feed.configure(expect=reference["id"]).raise_for_status()
    predictions = judge_images(feed, draw_images(1, 4))
    assert feed.send(draw_images(0, 128, 1))[-1]["state"] == "typical"
    assert feed.send(draw_images(1, 256))[-1]["state"] == "atypical"
    assert len(feed.environments()) == 1
    assert judge_images(feed, draw_images(1, 4)) == predictions
    assert all(
        prediction["score"] >= 1 and "regions" not in prediction and "verdict" not in prediction
        for prediction in predictions
    )
    assert decode_picture(feed.post("/explain", draw_images(1, 1), {"overlay": True})).shape == (16, 16, 3)


def test_errors_state_their_cause(feed, two_product_feed, server):
    assert_rejected(feed.post("/environments", draw_images(0, 7)), 422, "at least 8")
    assert_rejected(
        feed.post("/environments", draw_images(0, 1).repeat(8, 0)), 422, "different images, and these are 1"
    )
    assert_rejected(
        feed.post("/environments", draw_images(0, 7).repeat(3, 0)), 422, "different images, and these are 7"
    )
    assert_rejected(feed.configure(expect=0), 422, "no environment 0")
    assert_rejected(feed.configure(method="cult", inspect=True), 422, "need method auto")
    assert server.http.get(f"/streams/{feed.name}").status_code == 404
    feed.configure(**INSPECT_OPTIONS).raise_for_status()
    assert_rejected(feed.post("/environments", draw_parts("washer", 1).repeat(9, 0)), 422, "different images")
    send_images(feed, draw_parts("washer", 3))
    assert_rejected(feed.post("/environment", draw_parts("washer", 1)), 409, "at least 8")
    assert_rejected(
        two_product_feed.post("/environments", draw_parts("washer", 8), {"name": "washer"}),
        409,
        "named 'washer' already",
    )
    assert_rejected(two_product_feed.configure(resolution=280), 409, "resolution 168")
    assert_rejected(two_product_feed.post("/environment", draw_images(0, 3000)), 413, "the limit is 2844")
