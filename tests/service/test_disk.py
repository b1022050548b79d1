"""Growth of Redis's memory and disk use, and when deleted images are purged from the append-only file."""

import asyncio
import os
import sys
import time
from contextlib import asynccontextmanager

import numpy as np
import pytest
import redis

from tests.feeds import Feed, draw_images, get_stream_keys, read_metric
from tests.processes import Redis, Server, wait_until
from tests.service.helpers import is_on_disk
from typica_client.stream_options import StreamOptions
from typica_service.domain.settings import Settings
from typica_service.storage import retention
from typica_service.storage.aof_purger import MAX_REWRITES_PER_WINDOW, WINDOW_SECONDS, AofPurger
from typica_service.storage.connection import RedisConnection
from typica_service.storage.keys import PURGE_LOG, REWRITE_COUNT
from typica_service.storage.purge_log import IMMEDIATELY, PurgeEntry
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction

DAY_SECONDS = 86_400
# Runs the server, and the children that it starts, on a clock that is 30 days ahead.
FUTURE_CLOCK_SCRIPT = f"import time\nreal = time.time\ntime.time = lambda: real() + {30 * DAY_SECONDS}\n"


def get_persistence_info(server):
    with redis.Redis.from_url(server.redis_url) as client:
        return client.info("persistence")


def test_a_streams_state_does_not_grow_with_its_batches(server, stream):
    feed, counts = Feed(server.http, stream, learn="off"), []
    feed.send(draw_images(0, 8192), 1024)
    with redis.Redis.from_url(server.redis_url) as client:
        keys = get_stream_keys(client, stream)
        for seed in (1, 2):
            feed.send(draw_images(0, 256, seed), 1)
            counts.append(client.hlen(keys.state) + client.zcard(keys.part_versions))
        assert all(client.hvals(keys.state))
    assert counts[1] <= counts[0] + 64


def test_a_settled_stream_writes_under_1_kb_per_image_besides_records_and_still_embeds(start_server):
    server = start_server(env={"TYPICA_PURGE_INTERVAL": 0.5, "TYPICA_RECENT_TTL": 20})
    feed = Feed(server.http, image_size=8)
    for seed in range(5):
        feed.send(draw_images(0, 8192, seed), 2048)
    feed.wait_until_trained()
    assert not feed.environments()[0]["learning"]
    feed.get("/images")  # drains the outbox of records
    time.sleep(2)
    wait_until(lambda: not read_metric(server.http, "typica_purge_overdue_seconds"))

    before, images = get_persistence_info(server), draw_images(0, 16, 9, side=8).repeat(2, 1).repeat(2, 2)
    for start in range(0, 640, 4):
        ids, times = [f"frame-{number:08}" for number in range(start, start + 4)], (start + np.arange(4)) / 10
        feed.post("/batches", draw_images(0, 4, 100 + start), key=str(start), ids=ids, times=times).raise_for_status()
    feed.send(images)
    assert np.allclose(feed.get("/embed")["embeddings"], feed.embed(images), atol=1e-4)
    time.sleep(2)
    after = get_persistence_info(server)
    assert after["aof_rewrites"] == before["aof_rewrites"]
    record_bytes = feed.read_metric("typica_record_backlog_bytes")
    assert 0 < record_bytes / 656 < 320
    assert (after["aof_current_size"] - before["aof_current_size"] - record_bytes) / 656 < 1000
    assert not is_on_disk(server, images[:, ::2, ::2])


def test_erased_images_are_purged_before_the_204(start_server):
    server, images = start_server("--no-worker"), draw_images(0, 256)
    Feed(server.http).send(images)
    assert server.http.delete("/streams/default").status_code == 204
    server.kill()
    assert not is_on_disk(server, images)


def test_a_series_of_erasures_shares_rewrites(server_without_worker):
    server = server_without_worker
    images = [draw_images(index, 16) for index in range(20)]
    for index, batch in enumerate(images):
        Feed(server.http, str(index)).send(batch)
    initial_count = get_persistence_info(server)["aof_rewrites"]

    with redis.Redis.from_url(server.redis_url) as client:
        statuses = []
        for index, batch in enumerate(images):
            statuses.append(server.http.delete(f"/streams/{index}").status_code)
            assert statuses[-1] == 202 or not is_on_disk(server, batch)
            client.expire(REWRITE_COUNT, WINDOW_SECONDS)  # so that the window does not end early on a slow machine
        assert statuses == [204] * MAX_REWRITES_PER_WINDOW + [202] * (20 - MAX_REWRITES_PER_WINDOW)
        assert server.http.get("/streams").json()["streams"] == []
        assert get_persistence_info(server)["aof_rewrites"] == initial_count + MAX_REWRITES_PER_WINDOW
        assert read_metric(server.http, "typica_purge_overdue_seconds") == 0

        # `learn: off` has no 202, so it is not deferred.
        private_images = draw_images(20, 16)
        Feed(server.http, "private").send(private_images)
        Feed(server.http, "private", learn="off")
        assert not any(is_on_disk(server, batch) for batch in (*images, private_images))

        Feed(server.http, "last").send(images[0])
        assert server.http.delete("/streams/last").status_code == 202
        client.delete(REWRITE_COUNT)  # ends the window
    wait_until(lambda: not is_on_disk(server, images[0]))
    assert get_persistence_info(server)["aof_rewrites"] == initial_count + MAX_REWRITES_PER_WINDOW + 2


@asynccontextmanager
async def run_purger(redis_url, **settings):
    """Yields a running AofPurger and its RedisConnection."""
    connection = RedisConnection(redis_url)
    purger = AofPurger(connection, Settings(**settings))
    task = asyncio.create_task(purger.run())
    try:
        yield purger, connection
    finally:
        while task.cancel():
            await asyncio.wait([task], timeout=0.1)
        await connection.close()


def test_concurrent_purge_requests_both_succeed(enter_context, tmp_path):
    store = enter_context(Redis(tmp_path))

    async def request_concurrently():
        async with run_purger(store.url) as (first, _), run_purger(store.url) as (second, _):
            for _ in range(5):
                store.client.zadd(PURGE_LOG, {str(PurgeEntry(time.time())): IMMEDIATELY})
                assert await asyncio.gather(first.purge_now(), second.purge_now()) == [True, True]

    asyncio.run(request_concurrently())


def test_a_deferred_erasure_is_purged_even_if_the_window_never_ends(enter_context, tmp_path):
    """The counter can outlive its window if the clock is set back."""
    store = enter_context(Redis(tmp_path))
    store.client.set(REWRITE_COUNT, MAX_REWRITES_PER_WINDOW)
    store.client.zadd(PURGE_LOG, {str(PurgeEntry(time.time() - WINDOW_SECONDS)): IMMEDIATELY})

    async def wait_for_purge():
        async with run_purger(store.url):
            await asyncio.to_thread(
                wait_until, lambda: not store.client.zcard(PURGE_LOG) and store.client.ttl(REWRITE_COUNT) > 0
            )

    asyncio.run(wait_for_purge())
    assert store.client.info("persistence")["aof_rewrites"] == 1


def test_a_rewrite_keeps_the_entry_of_a_key_that_redis_may_not_have_expired_yet(enter_context, tmp_path):
    store, now = enter_context(Redis(tmp_path)), time.time()
    recent_expiry, old_expiry, deletion = PurgeEntry(now - 1, "key"), PurgeEntry(now - 200, "key"), PurgeEntry(now - 1)
    scores = {recent_expiry: now - 1, old_expiry: now - 200, deletion: now - 2, PurgeEntry(now): IMMEDIATELY}
    store.client.zadd(PURGE_LOG, {str(member): score for member, score in scores.items()})

    async def request_purge():
        async with run_purger(store.url) as (purger, _):
            assert await purger.purge_now()

    asyncio.run(request_purge())
    assert [PurgeEntry.from_bytes(member) for member in store.client.zrange(PURGE_LOG, 0, -1)] == [recent_expiry]


def test_a_slow_commit_does_not_extend_the_deadline(enter_context, tmp_path):
    store, arrival_time = enter_context(Redis(tmp_path)), time.time() - 1000

    async def commit_images():
        connection = RedisConnection(store.url)
        transaction = Transaction(await StreamStore(connection, Settings()).find_or_create("camera", StreamOptions()))
        key = transaction.stream.keys.get_event_images_key(1)
        transaction.add_command("HSET", key, 1, b"pixels")
        retention.retain_key(transaction, key, arrival_time, DAY_SECONDS)
        assert await transaction.commit(connection)
        await connection.close()
        return key

    key = asyncio.run(commit_images())
    (member,) = store.client.zrange(PURGE_LOG, 0, -1)
    assert store.client.pexpiretime(key) == PurgeEntry.from_bytes(member).deleted_at * 1000
    assert PurgeEntry.from_bytes(member).deleted_at <= arrival_time + DAY_SECONDS


def test_images_that_are_committed_after_the_rewrite_for_their_deadline_are_purged(enter_context, tmp_path):
    store = enter_context(Redis(tmp_path))

    async def commit_late():
        async with run_purger(store.url, purge_interval=1) as (purger, connection):
            transaction = Transaction(
                await StreamStore(connection, Settings()).find_or_create("camera", StreamOptions())
            )
            key = transaction.stream.keys.get_event_images_key(1)
            transaction.add_command("HSET", key, 1, b"pixels")
            retention.retain_key(transaction, key, time.time() - 1000, 100)
            run_script = connection.run_script

            async def run_script_after_purge(*arguments):
                assert await purger.purge_now()
                return await run_script(*arguments)

            connection.run_script = run_script_after_purge
            assert await transaction.commit(connection)
            assert not store.client.exists(key)
            assert await purger.purge_now()

    asyncio.run(commit_late())
    assert not any(b"pixels" in file.read_bytes() for file in tmp_path.glob("appendonlydir/*"))


def test_image_keys_expire_at_their_recorded_deadlines(server, feed):
    feed.send(np.concatenate([draw_images(0, 256), draw_images(1, 256)]))

    async def read_deadlines():
        connection = RedisConnection(server.redis_url)
        stream = await StreamStore(connection, Settings()).get_stream(feed.name)
        await connection.close()
        return stream.expiries.by_key

    deadlines = asyncio.run(read_deadlines())
    assert any(":pictures:" in key for key in deadlines)
    with redis.Redis.from_url(server.redis_url) as client:
        assert {key: client.pexpiretime(key) / 1000 for key in deadlines} == deadlines


def test_a_failed_rewrite_is_reported_and_retried_after_a_kill(start_server):
    server, images = start_server("--no-worker"), draw_images(0, 256)
    Feed(server.http).send(images)
    # The rewrite cannot create its file, as on a full disk.
    blocking_directory = server.data_dir / "redis" / "appendonlydir" / "appendonly.aof.2.base.rdb"
    blocking_directory.mkdir()
    assert server.http.delete("/streams/default").status_code == 202
    server.wait_for_output("Deleted images are still on disk")
    assert read_metric(server.http, "typica_purge_overdue_seconds") > 0
    assert is_on_disk(server, images)

    server.kill()
    blocking_directory.rmdir()
    server.start()
    wait_until(lambda: not is_on_disk(server, images), 60, 0.5)
    wait_until(lambda: not read_metric(server.http, "typica_purge_overdue_seconds"))


def test_a_clock_that_was_ahead_does_not_extend_retention(start_server, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FUTURE_CLOCK_SCRIPT)
    images, path = draw_images(0, 256), os.pathsep.join([str(tmp_path), *sys.path])
    with Server(tmp_path / "data", "--no-worker", env={"PYTHONPATH": path}) as future_server:
        Feed(future_server.http).send(images)

    server = start_server(data_dir=tmp_path / "data", env={"TYPICA_PURGE_INTERVAL": 1})
    wait_until(lambda: not is_on_disk(server, images), 60, 0.5)
    feed = Feed(server.http)
    feed.send(draw_images(0, 256, 1))
    with redis.Redis.from_url(server.redis_url) as client:
        assert max(client.ttl(key) for key in client.scan_iter()) <= DAY_SECONDS
    assert feed.wait_until_trained()["model_version"]


def test_learn_off_deletes_queued_labels_permanently(server_without_worker):
    server, images = server_without_worker, draw_images(0, 256)
    feed = Feed(server.http)
    feed.send(images, labels=np.arange(256) % 2)
    feed.configure(learn="off")
    assert not is_on_disk(server, images)
    feed.configure(learn="auto")
    assert feed.get("/status")["training"]["queued_images"] == 0
    assert feed.post("/classify", images[:1]).status_code == 409


@pytest.mark.parametrize("learn", ["off", "approved"])
def test_the_learn_option_survives_an_erasure(server, stream, learn):
    feed = Feed(server.http, stream, learn=learn)
    for _ in range(2):
        server.http.delete(f"/streams/{stream}")
        feed.send(draw_images(0, 1))
        assert feed.get(f"/streams/{stream}")["options"]["learn"] == learn
    feed.configure(learn="auto")
    server.http.delete(f"/streams/{stream}")
    assert feed.configure().json()["options"]["learn"] == "auto"


def test_the_learn_variable_sets_the_default_of_new_streams(start_server):
    server, images = start_server("--no-worker", env={"TYPICA_LEARN": "off"}), draw_images(0, 256)
    Feed(server.http).send(images, labels=np.arange(256) % 2)
    assert not is_on_disk(server, images)
    assert Feed(server.http, "other").configure(stale_after=5).json()["options"]["learn"] == "off"
    assert Feed(server.http, "third").configure(learn="auto").json()["options"]["learn"] == "auto"
