"""Records through kills, through an outage of the database, and without one."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx

from tests.chaos import kill_processes, send_with_retries
from tests.feeds import Feed, draw_images
from tests.processes import Redis, wait_until
from tests.service.helpers import assert_rejected
from tests.service.records.helpers import create_ids, list_ids


@contextmanager
def stop_database(server, database_server):
    """Stops PostgreSQL, or replaces the directory of the SQLite files with a regular file."""
    directory, moved_directory = server.data_dir / "records", server.data_dir / "moved"
    if database_server:
        database_server.stop()
    else:
        directory.rename(moved_directory)
        directory.touch()
    try:
        yield
    finally:
        if database_server:
            database_server.start()
        else:
            directory.unlink()
            moved_directory.rename(directory)


def test_each_image_has_one_record_through_kills_and_concurrent_drains(start_server, database_variables):
    server = start_server("--no-worker", "--workers", 2, env=database_variables)
    feed, sent_ids, is_done = Feed(server.http), [], False

    def send_batches():
        while not is_done:
            ids = create_ids(16)
            send_with_retries(feed, draw_images(0, 16, len(sent_ids)), key=ids[0], ids=ids)
            sent_ids.extend(ids)
            time.sleep(0.02)

    def force_drains():
        while not is_done:
            with suppress(httpx.TransportError):
                assert feed.request("GET", "/images", {"limit": 1}).status_code in (200, 404, 503)
            time.sleep(0.02)

    def wait_for_progress():
        target_count = len(sent_ids) + 30 * 16
        wait_until(lambda: len(sent_ids) >= target_count, 300)

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(task) for task in (send_batches, force_drains, force_drains)]
        try:
            for victim in ("redis", "api"):
                wait_for_progress()
                kill_processes(server, victim)
            wait_for_progress()
        finally:
            is_done = True
    assert [future.result() for future in futures] == [None] * 3
    assert list_ids(feed)[::-1] == sent_ids
    assert feed.read_metric("typica_record_backlog_bytes") == 0


def test_an_outage_loses_no_record_and_no_erasure(start_server, database_server, database_variables, is_stored):
    server = start_server("--no-worker", env=database_variables | {"TYPICA_MAX_RECORD_BACKLOG_BYTES": 100_000})
    feed, erased_feed, sent_ids = Feed(server.http), Feed(server.http, "erased"), []
    erased_feed.send(draw_images(0, 1), ids=(erased_ids := create_ids(1)))
    assert list_ids(erased_feed) == erased_ids.tolist()

    with stop_database(server, database_server):
        while (reply := feed.post("/batches", draw_images(0, 64), ids=(ids := create_ids(64)))).is_success:
            sent_ids.extend(ids)
            assert len(sent_ids) < 1000
        assert_rejected(reply, 429, "max_record_backlog_bytes")
        assert feed.read_metric("typica_record_backlog_images") == len(sent_ids) > 256
        assert feed.read_metric("typica_record_backlog_bytes") >= 100_000
        assert_rejected(feed.request("GET", "/images"), 503, "record database")
        assert server.http.get("/readyz").status_code == 200
        assert_rejected(server.http.delete("/streams/erased"), 202, "record database")
        server.wait_for_output("record database is unavailable")

    wait_until(lambda: feed.read_metric("typica_record_backlog_images") == 0)
    assert list_ids(feed)[::-1] == sent_ids
    wait_until(lambda: not is_stored(server, erased_ids[0].encode()), interval=0.5)
    assert "Traceback" not in server.output


def test_an_outside_redis_without_a_database_says_that_records_need_one(start_server, enter_context, tmp_path):
    server = start_server("--redis-url", enter_context(Redis(tmp_path)).url, "--no-worker")
    feed = Feed(server.http)
    assert feed.send(draw_images(0, 64))
    for path in ("/images", "/statistics", "/duplicates"):
        assert_rejected(feed.request("GET", path), 409, "TYPICA_DATABASE_URL")
    assert_rejected(feed.post("/similar", draw_images(0, 1)), 409, "TYPICA_DATABASE_URL")
    assert feed.read_metric("typica_record_backlog_images") == 0
    assert server.http.delete("/streams/default").status_code == 204
    server.wait_for_output("not recorded.*TYPICA_DATABASE_URL")


def test_a_postgres_dump_restores_the_records(start_server, postgres, tmp_path):
    server = start_server("--no-worker", env={"TYPICA_DATABASE_URL": (url := postgres.create_database())})
    feed, ids = Feed(server.http), create_ids(128)
    feed.send(draw_images(0, 64), ids=ids[:64])
    assert len(list_ids(feed)) == 64
    feed.send(draw_images(0, 64, 1), ids=ids[64:])
    server.stop()
    restored_url = postgres.create_database()
    subprocess.run(["pg_dump", "--format=custom", f"--file={tmp_path}/dump", url], check=True)
    subprocess.run(["pg_restore", f"--dbname={restored_url}", tmp_path / "dump"], check=True)
    restored_server = start_server("--no-worker", env={"TYPICA_DATABASE_URL": restored_url}, data_dir=server.data_dir)
    assert list_ids(Feed(restored_server.http))[::-1] == ids.tolist()
