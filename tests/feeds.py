"""Small synthetic images from any number of distinct distributions, and an HTTP client for one stream."""

import io
from contextlib import suppress
from urllib.parse import quote

import numpy as np
import redis
from prometheus_client.parser import text_string_to_metric_families

from tests.processes import wait_until
from typica_service.storage import keys

NPY = "application/x-npy"


def draw_images(index, count, seed=0, side=16, channels=3):
    """Returns uint8 NHWC images. `index` selects a 4×4 mean pattern, and `seed` the noise of cells and pixels."""
    rng = np.random.default_rng([index, seed])
    pattern = np.random.default_rng(index).uniform(30, 225, (4, 4, channels))
    coarse = (pattern + rng.normal(0, 10, (count, 4, 4, channels))).astype(np.float32)
    fine = coarse.repeat(side // 4, 1).repeat(side // 4, 2)
    return (fine + 6 * rng.standard_normal(fine.shape, np.float32)).clip(0, 255).astype(np.uint8)


def build_request(images, key=None, **arrays):
    """Returns httpx request arguments: an npy body, or npz if `arrays` has columns. `key` is the Idempotency-Key."""
    file = io.BytesIO()
    if arrays:
        np.savez(file, images=images, **arrays)
    else:
        np.save(file, images)
    headers = {"Content-Type": "application/x-npz" if arrays else NPY}
    return {"content": file.getvalue(), "headers": headers | ({"Idempotency-Key": key} if key else {})}


class Feed:
    """A plain HTTP client for the stream `name`, which exposes status codes and headers. `options` configure it."""

    def __init__(self, http, name="default", **options):
        self.http, self.name = http, name
        if options:
            self.configure(**options).raise_for_status()

    def request(self, method, path, params=None, **content):
        return self.http.request(method, path, params={"stream": self.name, **(params or {})}, **content)

    def get(self, path, **params):
        return self.request("GET", path, params).raise_for_status().json()

    def post(self, path, images, params=None, **fields):
        return self.request("POST", path, params, **build_request(images, **fields))

    def configure(self, **options):
        return self.http.put(f"/streams/{self.name}", json=options)

    def patch(self, environment, **fields):
        return self.request("PATCH", f"/environments/{environment}", json=fields)

    def send(self, images, batch=64, **arrays):
        row_slices = (slice(start, start + batch) for start in range(0, len(images), batch))
        replies = (
            self.post("/batches", images[rows], **{name: column[rows] for name, column in arrays.items()})
            for rows in row_slices
        )
        return [reply.raise_for_status().json() for reply in replies]

    def embed(self, images, **params):
        return np.array(self.post("/embed", images, params).raise_for_status().json()["embeddings"])

    def wait_until_trained(self):
        with suppress(AssertionError):
            wait_until(lambda: self.get("/status")["training"]["idle"], 240, 0.1)
        status = self.get("/status")
        assert status["training"]["idle"], status
        return status

    def environments(self):
        return self.get("/environments")["environments"]

    def events(self, *event_types):
        return [
            event
            for event in self.get("/events", limit=1000)["events"]
            if not event_types or event["type"] in event_types
        ]

    def read_metric(self, name, **labels):
        return read_metric(self.http, name, stream=self.name, **labels)


def get_stream_keys(client, name):
    return keys.StreamKeys(client.hget(keys.STREAM_UIDS, name).decode())


def erase_all_streams(server):
    """Also resets what outlives an erasure: the rate limit of AOF rewrites, and the inherited `learn` options."""
    with redis.Redis.from_url(server.redis_url) as client:
        for summary in server.http.get("/streams").json()["streams"]:
            client.delete(keys.REWRITE_COUNT)
            server.http.delete(f"/streams/{quote(summary['stream'], safe='')}").raise_for_status()
        client.delete(keys.REWRITE_COUNT, keys.INHERITED_LEARN_MODES)


def read_metric(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return next((sample.value for sample in samples if (sample.name, sample.labels) == (name, labels)), None)
