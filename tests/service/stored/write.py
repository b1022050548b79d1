"""Writes the fixture for a new format version: python -m tests.service.stored.write"""

import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import redis

from tests.feeds import Feed, draw_images
from tests.models.detection.streams import START_TIME, draw_background, render_frames, transform_image
from tests.parts import add_stain, draw_parts
from tests.processes import Server, wait_until
from typica_models.images import resize_image
from typica_service.storage.format_version import FORMAT_VERSION

SIDE = 8
CENTURY_SECONDS = 100 * 365 * 86_400
LONG_RECORD_TTL = {"TYPICA_RECORD_TTL": CENTURY_SECONDS}  # so that a fixture's records never expire
ENVIRONMENT_FIELDS = ("id", "name", "status", "merged_into", "image_count", "visits", "first_seen", "learned_images")


def read_replies(feed, test_images):
    """Returns a stream's replies for `test_images`, without changing it. None depends on the current time.

    The keys are stored in each fixture's expected.json: `facts` must be equal, and `numbers` close.
    """
    predictions = feed.post("/environment", test_images).raise_for_status().json()["predictions"]
    classes = feed.post("/classify", test_images)
    return {
        "facts": {
            "options": {name: feed.get(f"/streams/{feed.name}")["options"][name] for name in ("method", "image_size")},
            "environments": [
                [environment[field] for field in ENVIRONMENT_FIELDS] for environment in feed.environments()
            ],
            "events": [[event[field] for field in ("id", "type", "time", "reason")] for event in feed.events()],
            "models": [[model["version"], model["pinned"]] for model in feed.get("/models")["models"]],
            "placed": [prediction["environment"] for prediction in predictions],
            "labels": classes.json()["labels"] if classes.is_success else None,
        },
        "numbers": {
            "embeddings": feed.embed(test_images).tolist(),
            "scores": [prediction["score"] for prediction in predictions],
        },
    }


def get_flags(feed, images):
    """Returns flags, since the scores depend on the precision in which a machine runs the backbone."""
    predictions = feed.post("/environment", images).raise_for_status().json()["predictions"]
    return [prediction["score"] >= 1 for prediction in predictions]


def write_parts(server, directory):
    """Stores a memory bank, with the records of its training images and of a flagged part."""
    feed, good_part = Feed(server.http, "parts", inspect=True, resolution=168), draw_parts("bracket", 1, 1)[0]
    feed.post("/environments", draw_parts("bracket", 16), {"name": "bracket"}).raise_for_status()
    feed.wait_until_trained()
    images = np.stack([resize_image(image, (168, 168)) for image in (good_part, add_stain(good_part))])
    feed.send(images)
    assert get_flags(feed, images) == [False, True]
    np.save(directory / "parts.npy", images)


def write_camera(server, directory):
    """Stores two camera environments, and one frame of the second whose change is not yet confirmed."""
    feed, rng = Feed(server.http, "camera", learn="off"), np.random.default_rng(0)
    original_frames, shifted_frames = (
        render_frames(background, 20, rng, has_people=False)
        for background in (draw_background(0), transform_image(draw_background(0), 0.05))
    )
    feed.send(
        np.concatenate([original_frames, shifted_frames, original_frames[:8], shifted_frames[:1]]),
        times=START_TIME + 60.0 * np.arange(49),
    )
    np.save(directory / "camera.npy", shifted_frames[1:3])


def write_operator_state(server, directory):
    """Stores a product with a feedback entry, a reference set with current images, and a daily silence."""
    feed, images = Feed(server.http, "feedback", inspect=True, resolution=168), np.load(directory / "parts.npy")
    feed.post("/environments", draw_parts("bracket", 16), {"name": "bracket"}).raise_for_status()
    feed.wait_until_trained()
    feed.post("/environments/0/images", images[1:]).raise_for_status()

    feed, rng = Feed(server.http, "model"), np.random.default_rng(0)
    reference_embeddings, current_embeddings = rng.standard_normal((2, 128, 8), np.float32)
    feed.post("/environments", draw_images(0, 128, side=SIDE), embeddings=reference_embeddings).raise_for_status()
    feed.configure(expect=0).raise_for_status()
    feed.send(draw_images(0, 128, 1, side=SIDE), embeddings=current_embeddings + 2)

    silence = {"streams": ["camera"], "daily": {"start": "22:00", "end": "06:00", "timezone": "UTC"}}
    server.http.post("/silences", json=silence).raise_for_status()
    (directory / "operator.json").write_text(json.dumps(read_operator_state(server, images)))


def read_operator_state(server, part_images):
    """Returns what format 3 added. No value depends on the current time."""
    camera, product, model = (Feed(server.http, name) for name in ("camera", "feedback", "model"))
    return {
        "records": [
            [record["record_id"], record["time"], record["score"]] for record in camera.get("/images")["images"]
        ],
        "alerts": [
            [alert["id"], alert["started"]]
            for alert in camera.get("/alerts", start=0)["alerts"]
            if alert["kind"] == "moved"
        ],
        "silences": [silence["id"] for silence in server.http.get("/silences").json()["silences"]],
        "feedback": product.get("/feedback")["feedback"],
        "flags": get_flags(product, part_images),
        "drift": model.get("/drift")["drifted"],
    }


def main():
    images = np.concatenate([draw_images(index, 256, side=SIDE) for index in (0, 1)])
    test_images = np.concatenate([draw_images(index, 4, 1, side=SIDE) for index in (0, 1)])
    order = np.random.default_rng(0).permutation(512)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with Server(directory, env=LONG_RECORD_TTL) as server:
            auto, cult, ircl = (Feed(server.http, method, method=method) for method in ("auto", "cult", "ircl"))
            auto.send(images, 512)
            cult.send(images[:100], 100)
            ircl.send(images[order], 512, labels=np.where(order < 256, "a", "b"))
            for feed in (auto, cult, ircl):
                feed.request("PUT", f"/models/{feed.wait_until_trained()['model_version']}/pin").raise_for_status()
            auto.patch(1, name="Lamp out", status="fault").raise_for_status()
            (directory / "expected.json").write_text(
                json.dumps({feed.name: read_replies(feed, test_images) for feed in (auto, cult, ircl)})
            )
            np.save(directory / "probe.npy", test_images)
            write_parts(server, directory)
            write_camera(server, directory)
            write_operator_state(server, directory)
            with redis.Redis.from_url(server.redis_url) as client:
                client.bgrewriteaof()
                wait_until(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
        with tarfile.open(Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz"), "x:xz") as archive:
            for pattern in ("FORMAT", "redis", "records", "*.json", "*.npy"):
                for path in directory.glob(pattern):
                    archive.add(path, path.name)


if __name__ == "__main__":
    main()
