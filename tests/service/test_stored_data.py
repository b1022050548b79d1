"""Each `format-N.tar.xz` in `stored/` was written by a release, and must open in every later one. Never replace one."""

import json
import re
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.feeds import Feed, draw_images, get_stream_keys
from tests.processes import Redis
from tests.service.helpers import run_failing_server
from tests.service.stored import write
from typica_service.storage import keys
from typica_service.storage.format_version import FORMAT_VERSION

FIXTURE_DIRECTORY = Path(write.__file__).parent
GUARANTEES_PAGE = (Path(__file__).parents[2] / "docs/guarantees.md").read_text()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_format_opens_without_loss(start_server, tmp_path, version):
    with tarfile.open(FIXTURE_DIRECTORY / f"format-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected_by_stream = json.loads((tmp_path / "expected.json").read_text())
    test_images = np.load(tmp_path / "probe.npy")
    server = start_server(data_dir=tmp_path, env=write.LONG_RECORD_TTL)

    # Read them all first, before any stream becomes stale.
    actual_by_stream = {name: write.read_replies(Feed(server.http, name), test_images) for name in expected_by_stream}
    for name, expected in expected_by_stream.items():
        feed, actual = Feed(server.http, name), actual_by_stream[name]
        for field, values in expected["numbers"].items():
            assert np.allclose(actual["numbers"][field], values, rtol=1e-2, atol=1e-2), (name, field)
        assert actual["facts"] == expected["facts"]
        feed.send(np.tile(test_images, (8, 1, 1, 1)), labels=["new"] * 8 * len(test_images))
        assert feed.wait_until_trained()["training"]["error"] is None

    if version >= 3:
        expected = json.loads((tmp_path / "operator.json").read_text())
        assert all(expected.values())
        assert write.read_operator_state(server, np.load(tmp_path / "parts.npy")) == expected

    if version >= 2:
        feed, images = Feed(server.http, "parts"), np.load(tmp_path / "parts.npy")
        assert write.get_flags(feed, images) == [False, True]
        feed.post("/environments/0/images", images[1:]).raise_for_status()
        feed.wait_until_trained()
        assert write.get_flags(feed, images) == [False, False]

        feed, times = Feed(server.http, "camera"), write.START_TIME + 60.0 * np.arange(49, 51)
        feed.send(np.load(tmp_path / "camera.npy"), times=times)
        transitions = [(event["type"], event["environment"]) for event in feed.events("opened", "returned")]
        assert transitions == [("opened", 0), ("opened", 1), ("returned", 0), ("returned", 1)]


def test_concurrent_replicas_migrate_format_1_and_delete_its_obsolete_fields(start_server, enter_context, tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = enter_context(Redis(tmp_path / "redis"))
    stream_keys = get_stream_keys(store.client, "auto")
    obsolete_fields = [f"tracker/trail/{10**6 + index}" for index in range(50_000)]
    store.client.hset(stream_keys.state, mapping=dict.fromkeys(obsolete_fields, ""))
    store.client.zadd(stream_keys.part_versions, dict.fromkeys(obsolete_fields, 1))

    server = start_server("--redis-url", store.url, "--workers", 2, "--no-worker")
    feed = Feed(server.http, "auto")
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda seed: feed.send(draw_images(1, 4, seed, side=write.SIDE))[0], range(8)))
    assert sorted(int(reply["batch_id"]) for reply in replies) == list(range(2, 10))
    assert store.client.hlen(stream_keys.state) + store.client.zcard(stream_keys.part_versions) < 200
    assert store.client.get(keys.FORMAT_VERSION) == str(FORMAT_VERSION).encode()
    assert [visit["environment"] for visit in feed.get("/history", start=0)["visits"]] == [0, 1]


def test_a_directory_in_a_newer_format_is_rejected_without_any_write(tmp_path):
    (tmp_path / "FORMAT").write_text(f"{FORMAT_VERSION + 1}\n")
    assert "upgrade Typica" in run_failing_server("--data-dir", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["FORMAT"]


def test_a_redis_in_a_newer_format_is_rejected_without_any_write(enter_context, tmp_path):
    store = enter_context(Redis(tmp_path))
    store.client.set(keys.FORMAT_VERSION, FORMAT_VERSION + 1)
    assert "upgrade Typica" in run_failing_server("--redis-url", store.url)
    assert store.client.keys() == [keys.FORMAT_VERSION.encode()]


@pytest.mark.parametrize("online", [False, True], ids=["stopped", "running"])
def test_the_documented_backups_restore(start_server, tmp_path, online):
    if online and not shutil.which("redis-cli"):
        pytest.skip("needs redis-cli on PATH")
    server = start_server()
    feed = Feed(server.http)
    feed.send(np.concatenate([draw_images(0, 256), draw_images(1, 256)]))
    feed.get("/images")  # drains the outbox, so that the next batch's records are in Redis alone
    feed.send(draw_images(1, 8, 2))
    feed.wait_until_trained()
    expected_state = feed.get("/events"), feed.embed(draw_images(0, 4)).tolist()
    script = re.findall(r"```sh\n(.*?)```", GUARANTEES_PAGE, re.DOTALL)[online]
    if not online:
        server.stop()
        script = script.splitlines()[0]
    script = script.replace("~/.local/share/typica", str(server.data_dir))
    subprocess.run(["sh", "-e", "-c", script], cwd=tmp_path, check=True, capture_output=True)

    restored_feed = Feed(
        start_server("--no-worker", data_dir=tmp_path / ("restored" if online else "typica-backup")).http
    )
    assert (restored_feed.get("/events"), restored_feed.embed(draw_images(0, 4)).tolist()) == expected_state
    record_ids = [int(record["record_id"]) for record in restored_feed.get("/images", limit=1000)["images"]]
    assert sorted(record_ids) == list(range(520))
    assert restored_feed.send(draw_images(0, 128, 1))[-1]["environment"] == 0
