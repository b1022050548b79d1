"""Startup, shutdown and imports of the server's processes."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.feeds import Feed, draw_images
from tests.processes import build_environment, wait_until
from tests.service.helpers import run_typica

CANCELLATION_SCRIPT = """
import asyncio, sys
from typica_service.storage.connection import RedisConnection

async def main():
    client = await RedisConnection(sys.argv[1]).get_client()
    for iteration_count in range(20):
        await client.ping()
        task = asyncio.create_task(client.ping())
        for _ in range(iteration_count):
            await asyncio.sleep(0)
        cancelled = task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() == cancelled, iteration_count

asyncio.run(main())
"""
THREAD_COUNT_SCRIPT = """
import asyncio, os, sys
from typica_service.domain.settings import Settings
from typica_service.runtime.worker_process import run_worker

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
sys.modules["torch"] = None  # stops the worker just after it has sized its thread pools
try:
    asyncio.run(run_worker(Settings(), None))
except ImportError:
    print(os.environ["OMP_NUM_THREADS"])
"""


def get_startup_error(*arguments, env=None):
    result = run_typica(*arguments, env=env)
    assert result.returncode
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_no_orphan_is_left_and_the_data_survives(start_server, stop_signal):
    server = start_server()
    feed = Feed(server.http)
    first_reply = feed.post("/batches", draw_images(0, 64), key="k").json()
    children = server.list_children()
    assert [len(server.list_children(role)) for role in ("api", "worker", "redis")] == [1, 1, 1]

    server.process.send_signal(stop_signal)
    assert server.process.wait(60) == (0 if stop_signal == signal.SIGINT else -stop_signal)
    assert "Traceback" not in server.output
    wait_until(lambda: all(map(has_exited, children)), 10)

    server.start()
    assert feed.post("/batches", draw_images(0, 64), key="k").json() == first_reply
    assert feed.wait_until_trained()["image_count"] == 64


def test_each_startup_error_is_one_line(server, tmp_path):
    port = server.url.rpartition(":")[2]
    assert "already in use" in get_startup_error("serve", "--port", port, "--data-dir", tmp_path)
    assert "in use by another Typica" in get_startup_error("serve", "--port", 0, "--data-dir", server.data_dir)
    assert "without a key" in get_startup_error("serve", "--host", "0.0.0.0", "--port", 0, "--data-dir", tmp_path)
    assert "TYPICA_MAX_IMAGES" in get_startup_error("serve", env={"TYPICA_MAX_IMAGES": "many"})
    assert "needs TYPICA_API_KEY" in get_startup_error("serve", env={"TYPICA_INGEST_KEY": "k"})
    assert "--redis-url" in get_startup_error("worker")
    (tmp_path / "file").touch()
    assert "cannot use" in get_startup_error("serve", "--port", 0, "--data-dir", tmp_path / "file")


def test_the_data_directory_may_have_a_long_path_with_spaces(start_server, tmp_path):
    server = start_server("--no-worker", data_dir=tmp_path / ("a long 'name' é " * 10))
    assert Feed(server.http).send(draw_images(0, 4))[0]["count"] == 4


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.parametrize(("cpu_count", "expected"), [(1, "1"), (8, "7")])
def test_the_worker_sizes_its_thread_pools_by_the_cpus_that_it_may_use(cpu_count, expected):
    """One CPU by affinity; eight by Python's override, since the machine may have fewer."""
    variables = {name: value for name, value in build_environment().items() if not name.endswith("_THREADS")}
    options = [] if cpu_count == 1 else ["-X", f"cpu_count={cpu_count}"]
    command_line = [sys.executable, *options, "-c", THREAD_COUNT_SCRIPT]
    assert subprocess.run(command_line, env=variables, capture_output=True, text=True).stdout.strip() == expected


def test_no_cancellation_is_lost_in_a_redis_command(server):
    subprocess.run([sys.executable, "-c", CANCELLATION_SCRIPT, server.redis_url], check=True)


def test_the_command_line_starts_without_torch():
    code = "import sys, typica_service.cli; sys.exit(bool({'torch', 'fastapi'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_server_commands_do_not_import_the_client(command):
    command_line = [sys.executable, "-X", "importtime", "-m", "typica_service", command, "--help"]
    result = subprocess.run(command_line, capture_output=True, text=True, check=True)
    assert "typica_service.cli" in result.stderr
    assert "typica_client" not in result.stderr
