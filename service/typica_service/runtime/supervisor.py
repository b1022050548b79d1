"""`typica serve`: starts the child processes, restarts any that exits, and stops them all when it ends."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import tenacity

from typica_service.domain.errors import FatalError
from typica_service.domain.settings import Settings
from typica_service.runtime.process_setup import configure_logging
from typica_service.storage.embedded import aof_copies, disk
from typica_service.storage.embedded import data_directory as embedded

log = logging.getLogger(__name__)

# The leader of the children's process group. Its stdin closes when the supervisor ends, even by SIGKILL. Every child is
# safe to kill, since all acknowledged writes are on disk.
REAPER_SCRIPT = 'read _; rm -rf "$0"; kill -KILL 0'
# By default glibc would mmap and munmap each batch's arrays, so the next batch would page-fault on them again.
MALLOC_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(4 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}
POLL_INTERVAL_SECONDS = 0.05
STOP_TIMEOUT_SECONDS = 8.0  # from SIGTERM to SIGKILL
MAX_RESTART_DELAY_SECONDS = 4.0
CLEANUP_INTERVAL_SECONDS = 60.0  # between checks for expired copies of torn writes
STABLE_UPTIME_SECONDS = 60.0  # an exit after this uptime does not count as a failure to start
MAX_START_FAILURES = 3  # of one child, before the server has ever been ready


class ChildProcess:
    def __init__(self, name: str, get_command: Callable[[bool], list[str]], **popen_options: Any) -> None:
        """`get_command` receives whether the previous process failed, and returns the command line."""
        self.name = name
        self.failure_count = 0
        self._get_command = get_command
        self._popen_options = popen_options
        self._start_process()

    def restart_if_exited(self, get_cause: Callable[[], str | None]) -> None:
        """Restarts with exponential backoff, without blocking. `get_cause` may explain the exit for the log."""
        elapsed = time.monotonic() - self._started_at
        restart_delay = min(0.25 * 2**self.failure_count, MAX_RESTART_DELAY_SECONDS)
        if (exit_code := self.process.poll()) is None or elapsed < restart_delay:
            return
        if exit_code == FatalError.exit_code:  # the child has printed the reason
            raise SystemExit(exit_code)
        explanation = f", since {cause}" if (cause := get_cause()) else ""
        log.warning("The %s ended with status %d%s; starting it again", self.name, exit_code, explanation)
        has_failed = exit_code > 0 and elapsed < STABLE_UPTIME_SECONDS
        self.failure_count = min(self.failure_count + 1, 8) if has_failed else 0
        self._start_process()

    def _start_process(self) -> None:
        self._started_at = time.monotonic()
        self.process: subprocess.Popen[bytes] = subprocess.Popen(
            self._get_command(self.failure_count > 0), stdin=subprocess.DEVNULL, **self._popen_options
        )


def run_server(settings: Settings) -> None:
    """Runs until SIGINT or SIGTERM. Raises FatalError if the server cannot start."""
    configure_logging()
    stop_requested, ready = threading.Event(), threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_requested.set())
    data_directory = settings.data_dir.expanduser().resolve()
    with _open_listener(settings) as listener:
        lock_descriptor = None if settings.redis_url else embedded.lock_directory(data_directory)
        runtime_directory = Path(tempfile.mkdtemp(prefix="typica-"))  # private, and short enough for a socket path
        reaper_command = ["/bin/sh", "-c", REAPER_SCRIPT, str(runtime_directory)]
        with subprocess.Popen(reaper_command, stdin=subprocess.PIPE, process_group=0) as reaper:
            settings = settings.model_copy(update={"port": listener.getsockname()[1]})  # for links, if it was 0
            redis = None
            if lock_descriptor is not None:
                socket_path = runtime_directory / "redis.sock"
                settings = settings.model_copy(update={"redis_url": f"unix://{socket_path}"})
                redis = _start_redis(data_directory, socket_path, lock_descriptor, reaper.pid)
            services = _start_services(settings, listener, runtime_directory, reaper.pid)
            threading.Thread(
                target=_announce_when_ready, args=(listener, data_directory if redis else None, ready), daemon=True
            ).start()
            next_cleanup_at = 0.0
            try:
                while not stop_requested.is_set():
                    time.sleep(POLL_INTERVAL_SECONDS)
                    for child in filter(None, (redis, *services)):
                        if child.failure_count >= MAX_START_FAILURES and not ready.is_set():
                            cause = f": {embedded.describe_start_failure(data_directory)}" if child is redis else ""
                            raise FatalError(f"the {child.name} does not start{cause}")
                        child.restart_if_exited(lambda: disk.describe_full_disk(data_directory) if redis else None)
                    if redis and time.monotonic() >= next_cleanup_at:
                        next_cleanup_at = time.monotonic() + min(CLEANUP_INTERVAL_SECONDS, settings.image_ttl)
                        aof_copies.delete_expired_copies(data_directory, settings.image_ttl)
            finally:
                _stop_children(services)
                _stop_children([redis] if redis else [])


def _open_listener(settings: Settings) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM))
        if not (ip_address(address[0]).is_loopback or settings.api_key or settings.allow_open):
            raise FatalError(
                f"will not listen on {settings.host} without a key: set TYPICA_API_KEY, or pass --allow-open"
            )
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise FatalError(f"cannot listen on {settings.host}:{settings.port}: {cause}; see --host and --port") from error


def _start_redis(data_directory: Path, socket_path: Path, lock_descriptor: int, process_group: int) -> ChildProcess:
    with embedded.translate_os_errors(data_directory):
        (data_directory / "redis.sock").unlink(missing_ok=True)
        (data_directory / "redis.sock").symlink_to(socket_path)
        log_file = (data_directory / "redis.log").open("wb")
    return ChildProcess(
        "embedded Redis",
        lambda has_failed: embedded.prepare_redis_command(data_directory, socket_path, after_failure=has_failed),
        process_group=process_group,
        pass_fds=[lock_descriptor],
        stdout=log_file,
        stderr=log_file,
    )


def _start_services(
    settings: Settings, listener: socket.socket, runtime_directory: Path, process_group: int
) -> list[ChildProcess]:
    """Starts the API processes and, unless `settings.no_worker`, the worker."""
    (runtime_directory / "metrics").mkdir()
    variables = {
        **MALLOC_VARIABLES,
        **os.environ,
        **_encode_as_variables(settings),
        "PROMETHEUS_MULTIPROC_DIR": str(runtime_directory / "metrics"),
    }
    python = [sys.executable, "-P", "-m"]  # -P: files in the working directory must not shadow modules
    api_command = [*python, "typica_service.runtime.api_process", str(listener.fileno())]
    worker_command = [*python, "typica_service", "worker"]
    children = [
        ChildProcess(
            "API", lambda _: api_command, process_group=process_group, env=variables, pass_fds=[listener.fileno()]
        )
        for _ in range(settings.workers)
    ]
    if not settings.no_worker:
        children.append(ChildProcess("worker", lambda _: worker_command, process_group=process_group, env=variables))
    return children


def _encode_as_variables(settings: Settings) -> dict[str, str]:
    """Settings are passed as environment variables, because other users can read a process's arguments."""

    def encode_value(value: object) -> str:
        return ",".join(value) if isinstance(value, list) else value if isinstance(value, str) else json.dumps(value)

    values = settings.model_dump(mode="json", exclude_none=True)
    return {f"TYPICA_{name.upper()}": encode_value(value) for name, value in values.items()}


def _announce_when_ready(listener: socket.socket, data_directory: Path | None, ready: threading.Event) -> None:
    """Sets `ready` and prints the URL once the API answers. `data_directory` is None for an external Redis."""
    host, port = listener.getsockname()[:2]
    local_host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    _wait_for_status_ok(local_host, port, "/readyz" if data_directory else "/healthz")
    ready.set()
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    suffix = f", with its data in {data_directory}" if data_directory else ""
    print(f"Typica is listening on {url} (Ctrl-C stops it){suffix}", flush=True)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type((OSError, HTTPException)), wait=tenacity.wait_fixed(POLL_INTERVAL_SECONDS)
)
def _wait_for_status_ok(host: str, port: int, path: str) -> None:
    with closing(HTTPConnection(host, port)) as connection:
        connection.request("GET", path)
        if connection.getresponse().status != 200:
            raise tenacity.TryAgain


def _stop_children(children: list[ChildProcess]) -> None:
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    for child in children:
        child.process.terminate()
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(max(0, deadline - time.monotonic()))
        child.process.kill()
        child.process.wait()
