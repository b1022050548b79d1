"""Killed and paused processes, Redis outages, and a full disk."""

import signal
import subprocess
import sys
import time
import uuid

import psutil
import pytest
import redis

from tests import chaos
from tests.feeds import Feed, draw_images, get_stream_keys, read_metric
from tests.processes import Redis, Worker, wait_until

PAUSING_WORKER = """
import os, signal
from typica_models.learning import AutoLearner
from typica_service.cli import main

learn = AutoLearner.learn

def learn_with_pause(*arguments, **options):
    steps = learn(*arguments, **options)
    yield next(steps)
    os.kill(os.getpid(), signal.SIGSTOP)
    yield from steps

AutoLearner.learn = learn_with_pause
main()
"""


def test_kills_neither_lose_nor_duplicate_a_batch(start_server):
    assert chaos.run_chaos_test(start_server(env=chaos.SETTINGS), chaos.VICTIMS, seed=1) > 0


@pytest.mark.parametrize("victim", ["worker", "redis"])
def test_each_label_is_learned_once_after_a_kill_during_a_publish(start_server, victim):
    server = start_server(env=chaos.SETTINGS)
    feed = Feed(server.http)
    (process,) = server.list_children(victim)
    feed.send(draw_images(0, 64), labels=["a", "b"] * 32)
    with redis.Redis.from_url(server.redis_url) as client:
        keys = get_stream_keys(client, "default")
        staging_key, blob_key = keys.get_staging_key("sums"), keys.get_blob_key("sums")
        wait_until(lambda: client.exists(staging_key, blob_key), interval=0.001)
        process.kill()
    chaos.send_with_retries(feed, draw_images(0, 2, 1), labels=["a", "c"], key="k")
    feed.wait_until_trained()
    assert chaos.read_learned_counts(server, "default") == {"a": 33, "b": 32, "c": 1}


def test_without_a_worker_detection_continues_and_lag_is_reported(start_server, enter_context):
    server = start_server("--no-worker", env={"TYPICA_VERDICT_WAIT": 0.1, "TYPICA_MAX_QUEUE_BYTES": 60_000})
    feed, cult_feed = Feed(server.http), Feed(server.http, "cult", method="cult")
    feed.send(draw_images(0, 256))
    assert feed.send(draw_images(1, 256))[-1]["environment"] == 1
    wait_until(lambda: feed.read_metric("typica_training_lag_seconds") > 1)
    assert read_metric(server.http, "typica_workers") == 0

    pending_response = cult_feed.post("/batches", draw_images(0, 64), key="k")
    assert (pending_response.status_code, pending_response.json()["state"]) == (202, "pending")
    queue_full_response = cult_feed.post("/batches", draw_images(0, 64, 1))
    assert (queue_full_response.status_code, queue_full_response.headers["Retry-After"]) == (429, "1")
    assert cult_feed.post("/batches", draw_images(0, 64), key="k").status_code == 202

    enter_context(Worker(server.redis_url))
    assert feed.wait_until_trained()["training"]["lag_seconds"] == 0
    assert cult_feed.wait_until_trained()["image_count"] == 64
    assert cult_feed.post("/batches", draw_images(0, 64), key="k").json()["state"] == "opened"
    assert read_metric(server.http, "typica_workers") == 1


def test_the_server_returns_503_during_an_outage_and_then_recovers(start_server, enter_context, tmp_path):
    store = enter_context(Redis(tmp_path))
    server = start_server("--redis-url", store.url)
    feed = Feed(server.http)
    feed.send(draw_images(0, 64))

    for start_outage, end_outage in (
        (store.kill, store.start),
        (lambda: store.client.config_set("maxmemory", 1), lambda: store.client.config_set("maxmemory", 0)),
    ):
        start_outage()
        response = feed.post("/batches", draw_images(0, 64, 1))
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert server.http.get("/healthz").status_code == 200
        end_outage()
        chaos.send_with_retries(feed, draw_images(0, 64, 2), key=uuid.uuid4().hex)

    store.process.send_signal(signal.SIGSTOP)  # the write is applied after SIGCONT, although its sender got 503
    assert feed.post("/batches", draw_images(0, 64, 3), key="k").status_code == 503
    store.process.send_signal(signal.SIGCONT)
    chaos.send_with_retries(feed, draw_images(0, 64, 3), key="k")
    assert feed.wait_until_trained()["image_count"] == 256


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_gets_503_and_loses_nothing(small_disk, start_server):
    (small_disk / "filler").write_bytes(bytes(6 << 20))
    feed = Feed(start_server("--no-worker", data_dir=small_disk).http)
    batch_index = 0
    while (response := feed.post("/batches", draw_images(0, 64, batch_index), key=str(batch_index))).status_code == 200:
        batch_index += 1
    assert response.status_code == 503
    assert batch_index > 3

    (small_disk / "filler").unlink()
    chaos.send_with_retries(feed, draw_images(0, 64, batch_index), key=str(batch_index))
    assert feed.get("/status")["image_count"] == 64 * (batch_index + 1)


def test_a_paused_worker_is_replaced_and_cannot_publish(server_without_worker, enter_context):
    server = server_without_worker
    feed = Feed(server.http)
    feed.send(draw_images(0, 2048), 512, labels=["a", "b"] * 1024)
    program = [sys.executable, "-c", PAUSING_WORKER]
    paused_worker = enter_context(Worker(server.redis_url, chaos.SETTINGS, program))
    wait_until(lambda: psutil.Process(paused_worker.process.pid).status() == psutil.STATUS_STOPPED)

    enter_context(Worker(server.redis_url))
    trained_status = feed.wait_until_trained()
    paused_worker.process.send_signal(signal.SIGCONT)
    paused_worker.wait_for_output("job abandoned|Redis is unavailable")
    time.sleep(1)
    assert feed.get("/status") == trained_status
    assert chaos.read_learned_counts(server, "default") == {"a": 1024, "b": 1024}


def test_a_stream_that_cannot_be_trained_is_reported_and_blocks_no_other(server_without_worker, enter_context):
    server = server_without_worker
    broken_feed, healthy_feed = Feed(server.http, "broken"), Feed(server.http, "healthy")
    broken_feed.send(draw_images(0, 256))
    healthy_feed.send(draw_images(0, 256))
    with redis.Redis.from_url(server.redis_url) as client:
        client.lset(get_stream_keys(client, "broken").get_reservoir_key(0, 1), 0, b"damaged")

    enter_context(Worker(server.redis_url))
    assert healthy_feed.wait_until_trained()["model_version"]
    wait_until(lambda: broken_feed.events("training_failed"))
    status = broken_feed.get("/status")
    assert status["training"]["error"]
    assert (status["model_version"], status["training"]["idle"]) == (None, False)
