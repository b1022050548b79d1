"""Kills a server's processes at random while senders retry, and then checks that no batch was lost or duplicated."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import psutil
import redis

from tests.feeds import Feed, draw_images, get_stream_keys
from tests.processes import wait_until
from typica_models.learning import ClassSums

SETTINGS = {"TYPICA_LEASE_SECONDS": 3}
VICTIMS = ("api", "worker", "redis", "all", "supervisor")
DISTRIBUTION_COUNT, BATCH_SIZE, BATCHES_PER_VISIT = 3, 32, 16


def send_with_retries(feed, images, **fields):
    """Posts one batch until it is acknowledged, and returns the reply. `fields` must include an idempotency `key`."""

    def post_batch():
        with suppress(httpx.TransportError):
            reply = feed.post("/batches", images, **fields)
            return None if reply.status_code in (429, 503) else reply.raise_for_status().json()

    return wait_until(post_batch, 300, 0.1)


def send_batches(feed, stop_event, is_labelled):
    """Cycles through the distributions until `stop_event` is set, and at least once.

    Returns the replies and label counts. A labelled stream pauses periodically, so that the worker keeps publishing.
    """
    replies, labels = [], Counter()
    while not stop_event.is_set() or len(replies) < DISTRIBUTION_COUNT * BATCHES_PER_VISIT:
        batch_index = len(replies)
        index = batch_index // BATCHES_PER_VISIT % DISTRIBUTION_COUNT
        fields = {"labels": np.full(BATCH_SIZE, f"class {index}")} if is_labelled else {}
        replies.append(
            send_with_retries(feed, draw_images(index, BATCH_SIZE, batch_index), key=str(batch_index), **fields)
        )
        labels.update(fields.get("labels", np.array([])).tolist())
        time.sleep(1.5 if is_labelled and batch_index % 24 == 23 else 0.02)
    return replies, labels


def kill_processes(server, victim):
    if victim == "supervisor":
        server.kill()
        server.start()
        return
    roles = VICTIMS[:3] if victim == "all" else [victim]
    for child in [child for role in roles for child in server.list_children(role)]:
        with suppress(psutil.NoSuchProcess):
            child.kill()


def read_learned_counts(server, name):
    """Returns the image count by label in the class sums that the worker has published for stream `name`."""
    with redis.Redis.from_url(server.redis_url) as client:
        keys = get_stream_keys(client, name)
        return ClassSums.from_bytes(b"".join(client.lrange(keys.get_blob_key("sums"), 0, -1))).counts


def run_chaos_test(server, victims, seed):
    """Kills each of `victims` in turn, and returns the acknowledged batch count. Asserts the durability guarantees."""
    rng, stop_event = random.Random(seed), threading.Event()
    feeds = [Feed(server.http, name) for name in ("plain", "labelled")]
    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send_batches, feed, stop_event, feed.name == "labelled") for feed in feeds]
        try:
            for victim in victims:
                time.sleep(rng.uniform(0, 6))
                kill_processes(server, victim)
        finally:
            stop_event.set()
    wait_until(lambda: send_with_retries(Feed(server.http, "probe"), draw_images(0, 1), key="up"))

    for feed, sender in zip(feeds, senders, strict=True):
        replies, labels = sender.result()
        status = feed.wait_until_trained()
        assert [reply["batch_id"] for reply in replies] == [str(i + 1) for i in range(len(replies))]
        assert status["image_count"] == BATCH_SIZE * len(replies)
        assert [event["environment"] for event in feed.events("opened")] == list(range(DISTRIBUTION_COUNT))
        assert all(environment["learned_images"] for environment in feed.environments())
        assert not feed.events("training_failed")
        assert not labels or read_learned_counts(server, feed.name) == labels
    return sum(len(sender.result()[0]) for sender in senders)
