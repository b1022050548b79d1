"""`typica watch`. Each camera has its own thread and connection, so none blocks another."""

import logging
import math
import queue
import signal
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import tenacity
import typer

from typica_client.batch_sender import BatchSender, update_stream_info
from typica_client.camera_config import CameraConfig, read_camera_configs
from typica_client.camera_locations import is_camera_location
from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.changes import describe_changes
from typica_client.commands.options import SenderKey, StateDirectory, Url, create_option
from typica_client.commands.terminal import enable_log_prefix, format_count
from typica_client.connection import get_last_error, has_status
from typica_client.errors import Refused, TypicaError
from typica_client.journal import Journal, is_already_accepted
from typica_client.region_merge import configure_stream
from typica_client.replies import BatchReply
from typica_client.sources import Batch, Source
from typica_client.sources.cameras import Camera
from typica_client.sources.directory_watcher import DirectoryWatcher

RETRY_INTERVAL_SECONDS = 15  # after an error that only the operator can fix, such as a full disk or a changed key
DEFAULT_STALE_AFTER_SECONDS = 300  # the server's
STALE_FRAME_COUNT = 3  # a slower camera is stale after missing this many frames
INVALID_IMAGE_STATUSES = (413, 415, 422)
INVALID_CONFIG_STATUSES = (401, 403, 422)

log = logging.getLogger("typica_client")


def watch_cameras(
    file: Annotated[Path, typer.Argument(help="A TOML file with a table for each camera.")],
    url: Url = DEFAULT_URL,
    api_key: SenderKey = None,
    state_directory: StateDirectory = None,
    check: Annotated[bool, create_option("check", "Only validate the file.")] = False,
) -> None:
    """Run every camera in a file, until stopped."""
    cameras = read_camera_configs(file)
    log.info("%s has %s", file, format_count(len(cameras), "camera"))
    if check:
        for camera in cameras:
            if not is_camera_location(camera.location) and not Path(camera.location).is_dir():
                log.warning("cameras.%s.url: the directory %s does not exist yet", camera.stream, camera.location)
        return
    enable_log_prefix()
    workers = [
        CameraWorker(camera, Client(url, camera.stream, api_key=api_key, retry_for=math.inf), state_directory)
        for camera in cameras
    ]
    fatal_errors: queue.SimpleQueue[TypicaError] = queue.SimpleQueue()
    for camera, worker in zip(cameras, workers, strict=True):
        threading.Thread(target=worker.run_forever, args=(fatal_errors.put,), name=camera.stream, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        raise fatal_errors.get()


class CameraWorker:
    """Sends the images of one camera or directory to its stream."""

    def __init__(self, camera: CameraConfig, client: Client, state_directory: Path | None) -> None:
        self._camera = camera
        self._client = client
        self._state_directory = state_directory
        self._stream_options, fps = camera.stream_options.copy(), camera.source_options.fps
        if fps and STALE_FRAME_COUNT / fps > DEFAULT_STALE_AFTER_SECONDS:
            self._stream_options.setdefault("stale_after", STALE_FRAME_COUNT / fps)
        self._journal: Journal | None = None
        if not is_camera_location(camera.location):
            directory = str(Path(camera.location).resolve())
            self._journal = Journal(state_directory, "watch", client.url, camera.stream, directory)
        self._sender = BatchSender(self._send_request, self._journal)
        self._last_reply: BatchReply | None = None
        self._last_warning = ""

    def run_forever(self, report_fatal_error: Callable[[TypicaError], None]) -> None:
        try:
            self._retry_request(self._configure_stream, lambda error: has_status(error, *INVALID_CONFIG_STATUSES))
            if self._journal and self._camera.source_options.stream_info.last_received == -math.inf:
                self._journal.clear()  # the stream is new or was erased, so it has none of the recorded files
        except TypicaError as error:
            report_fatal_error(TypicaError(f"cameras.{self._camera.stream}: {error}"))
            return
        # The command runs unattended, so it restarts the source after any exception.
        self._create_retry_policy(tenacity.retry_if_exception_type(), "restarting")(self._send_source)

    def _configure_stream(self) -> None:
        """Creates the stream now, so that a camera that never answers is reported as stale."""
        try:
            configure_stream(self._client, self._stream_options, self._state_directory)
        except Refused as error:
            if error.status != 403 or self._camera.stream_options:
                raise
            log.warning("%s, so a camera that never answers will not be reported as stale", error.detail)
        update_stream_info(self._client, self._camera.source_options.stream_info)

    def _open_source(self) -> Source:
        """The source never ends, and need not exist yet."""
        location, options = self._camera.location, self._camera.source_options
        if self._journal:
            return DirectoryWatcher(Path(location), options, self._journal)
        return Camera(location if "://" in location else Path(location), options)

    def _send_source(self) -> None:
        source, dropped_count = self._open_source(), 0
        for batch in source.read_batches():
            for _, reply in self._sender.send_batch(batch):
                self._handle_reply(reply)
            if source.skipped_count > dropped_count:
                log.warning("%d frames were dropped while the server was behind", source.skipped_count - dropped_count)
                dropped_count = source.skipped_count

    def _handle_reply(self, reply: BatchReply) -> None:
        previous_reply, self._last_reply = self._last_reply, reply
        self._camera.source_options.stream_info.side = reply.side
        for line in describe_changes(self._client, previous_reply, reply):
            log.info("%s", line)
        if previous_reply and int(reply.batch_id) <= int(previous_reply.batch_id) and self._stream_options:
            log.warning("the stream was erased, so its options are set again")
            self._retry_request(self._configure_stream, lambda _: False)

    def _send_request(self, batch: Batch) -> BatchReply:
        key = batch.idempotency_key or uuid.uuid4().hex
        return self._retry_request(
            lambda: self._client.send(
                batch.images, ids=batch.ids, times=batch.times, layout=batch.layout, idempotency_key=key
            ),
            lambda error: has_status(error, *INVALID_IMAGE_STATUSES) or is_already_accepted(error),
        )

    def _retry_request[Reply](
        self, send_request: Callable[[], Reply], is_permanent: Callable[[BaseException], bool]
    ) -> Reply:
        """Retries `send_request` indefinitely, unless it raises an error for which `is_permanent` is true."""
        condition = tenacity.retry_if_exception(
            lambda error: isinstance(error, TypicaError) and not is_permanent(error)
        )
        reply = self._create_retry_policy(condition, "retrying")(send_request)
        self._last_warning = ""
        return reply

    def _create_retry_policy(self, condition: tenacity.retry_base, action: str) -> tenacity.Retrying:
        def log_new_error(state: tenacity.RetryCallState) -> None:
            error = get_last_error(state)  # another exception's message may contain a camera's password
            warning = f"{error if isinstance(error, TypicaError) else type(error).__name__}; {action}"
            if warning != self._last_warning:
                log.warning("%s", warning)
            self._last_warning = warning

        wait = tenacity.wait_fixed(RETRY_INTERVAL_SECONDS)
        return tenacity.Retrying(retry=condition, wait=wait, before_sleep=log_new_error)
