"""Live cameras. A lost connection is retried indefinitely."""

import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tenacity
from numpy.typing import NDArray

from typica_client.errors import TypicaError
from typica_client.sources.base import Batch, SourceOptions
from typica_client.sources.frame_queue import Frame, FrameQueue
from typica_client.sources.frames import downscale_snapshot
from typica_client.sources.hls import open_feed
from typica_client.sources.http_camera import FeedType, HttpCamera
from typica_client.sources.live_video import is_recording, probe_recording, read_live_frames
from typica_client.sources.locations import ReadTimeoutError, redact_location
from typica_client.sources.mjpeg import ArrivalSampler

MIN_RECONNECT_SECONDS, MAX_RECONNECT_SECONDS = 0.5, 30  # the delay doubles after each failure
MIN_READ_TIMEOUT_SECONDS, MAX_READ_TIMEOUT_SECONDS = 20, 900
READ_TIMEOUT_FACTOR = 3  # a slow feed's read timeout, as a multiple of the interval between its frames
DEFAULT_SNAPSHOT_FPS = 1

log = logging.getLogger("typica_client")


class Camera:
    """An endless source of frames from a URL or a local device."""

    expected_count: int | None = None

    def __init__(self, location: Path | str, options: SourceOptions) -> None:
        self.name = redact_location(location)
        self._location = location
        self._options = options
        self._queue = FrameQueue(options, is_live=True)
        self._min_timeout = max(MIN_READ_TIMEOUT_SECONDS, READ_TIMEOUT_FACTOR / options.fps if options.fps else 0)
        self._timeout = self._min_timeout
        self._outage_message: str | None = None
        self._logged_messages: set[str] = set()

    @property
    def skipped_count(self) -> int:
        return self._queue.dropped_count

    def read_batches(self) -> Generator[Batch]:
        return self._queue.read_batches(self._produce_frames)

    def _produce_frames(self) -> None:
        stop_event = self._queue.stop_event
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda frame_count: frame_count == 0 and not stop_event.is_set()),
            wait=tenacity.wait_exponential(multiplier=MIN_RECONNECT_SECONDS, max=MAX_RECONNECT_SECONDS),
            sleep=tenacity.nap.sleep_using_event(stop_event),
        )
        # A connection that delivered frames ends `retrying`, which resets the backoff.
        while retrying(self._read_until_disconnected):
            stop_event.wait(MIN_RECONNECT_SECONDS)

    def _read_until_disconnected(self) -> int:
        """Queues the frames of one connection, and returns their count. Logs each cause of an outage once."""
        if self._queue.stop_event.is_set():
            return 0
        connected_at = last_frame_at = time.monotonic()
        frame_count, max_interval = 0, 0.0
        try:
            for image, capture_time in self._read_frames():
                if self._outage_message:
                    log.info("%s has reconnected", self.name)
                if frame_count:
                    max_interval = max(max_interval, time.monotonic() - last_frame_at)
                self._outage_message, last_frame_at = None, time.monotonic()
                frame_count += 1
                iso_time = datetime.fromtimestamp(capture_time, UTC).isoformat(timespec="milliseconds")
                self._queue.put_frame(Frame(image, f"{self.name}@{iso_time}", capture_time))
            message = f"{self.name} ended"
        except TypicaError as error:
            message = str(error)
            # A feed that times out right after connecting may be dead, or only slower than the timeout.
            if isinstance(error, ReadTimeoutError) and last_frame_at - connected_at < self._timeout:
                max_interval = self._timeout
        except Exception as error:  # a malformed stream must not end the source; the message may contain the password
            message = f"cannot read {self.name}: {type(error).__name__}"
        if max_interval:
            self._timeout = max(self._min_timeout, min(READ_TIMEOUT_FACTOR * max_interval, MAX_READ_TIMEOUT_SECONDS))
        if message != self._outage_message and not self._queue.stop_event.is_set():
            log.info("%s; reconnecting", message)
        self._outage_message = message
        return frame_count

    def _read_frames(self) -> Iterator[tuple[NDArray[Any] | bytes, float]]:
        location = self._location
        feed_type: FeedType = "video"
        if isinstance(location, str) and _is_http_url(location):
            with closing(HttpCamera(location, self._options, self._timeout)) as camera:
                if (feed_type := camera.detect_feed_type()) in ("snapshots", "mjpeg"):
                    yield from self._poll_snapshots(camera) if feed_type == "snapshots" else self._read_mjpeg(camera)
                    return
        with open_feed(location, feed_type, self._options, self._timeout) as container:
            if is_recording(container):
                raise TypicaError(f"{self.name} is a recording, which is for `typica send`")
            yield from read_live_frames(container, location, self._options, self._queue.stop_event, self._log_once)

    def _poll_snapshots(self, camera: HttpCamera) -> Iterator[tuple[NDArray[Any] | bytes, float]]:
        self._log_once("is dated by this machine's clock")
        next_poll_at, fps = time.monotonic(), self._options.fps or DEFAULT_SNAPSHOT_FPS
        while not self._queue.stop_event.wait(next_poll_at - time.monotonic()):
            capture_time = time.time()
            if (image := downscale_snapshot(camera.fetch_file().content, replace(self._options, fps=fps))) is None:
                raise TypicaError(f"{self.name} sent a snapshot that is not a complete image")
            yield image, capture_time
            next_poll_at = max(next_poll_at + 1 / fps, time.monotonic())

    def _read_mjpeg(self, camera: HttpCamera) -> Iterator[tuple[NDArray[Any] | bytes, float]]:
        self._log_once("is dated by this machine's clock")
        sampler = ArrivalSampler(self._options.fps)
        for data in camera.read_mjpeg():
            if self._queue.stop_event.is_set():
                return
            capture_time = time.time()
            if (
                sampler.should_sample(time.monotonic())
                and (image := downscale_snapshot(data, self._options)) is not None
            ):
                yield image, capture_time

    def _log_once(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            log.info("%s %s", self.name, message)


def _is_http_url(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def detect_recording_type(url: str, options: SourceOptions) -> FeedType | None:
    """Returns the feed type of the recording at `url`, or None for a camera. A failed connection raises TypicaError."""
    feed_type: FeedType = "video"
    try:
        if _is_http_url(url):
            with closing(HttpCamera(url, options, MIN_READ_TIMEOUT_SECONDS)) as camera:
                if (feed_type := camera.detect_feed_type()) in ("snapshots", "mjpeg"):
                    return None
        with open_feed(url, feed_type, options, MIN_READ_TIMEOUT_SECONDS) as container:
            return feed_type if probe_recording(container, url) else None
    except ReadTimeoutError:
        return None
