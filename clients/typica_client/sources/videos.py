"""Video files, on a disk or at a URL. A thread decodes while the caller sends."""

import logging
import math
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from typica_client.errors import TypicaError
from typica_client.request_bodies import decode_path
from typica_client.sources.base import Batch, SourceOptions
from typica_client.sources.capture_times import convert_to_unix_time, describe_assumed_timezone
from typica_client.sources.date_parsing import MIN_YEAR
from typica_client.sources.frame_queue import Frame, FrameQueue
from typica_client.sources.frames import FrameConverter, FrameSampler
from typica_client.sources.hls import open_feed
from typica_client.sources.http_camera import FeedType
from typica_client.sources.locations import convert_ffmpeg_error, redact_location

READ_TIMEOUT_SECONDS = 60
CREATION_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time")  # the first includes a UTC offset

log = logging.getLogger("typica_client")


@dataclass
class Playlist:
    """State that the videos of one command share, so that none overlaps the previous one."""

    total_duration: float = 0
    previous_range: tuple[float, float] | None = None
    """The start time that the previous video declared, and its end time."""


class StartTime(NamedTuple):
    unix_time: float
    description: str


class Video:
    def __init__(
        self,
        location: Path | str,
        options: SourceOptions,
        playlist: Playlist,
        name_date: datetime | None,
        feed_type: FeedType = "video",
    ) -> None:
        """`name_date` is the date in the file's name."""
        self.name = redact_location(location)
        self.skipped_count = 0
        self._location = location
        self._options = options
        self._playlist = playlist
        self._feed_type = feed_type
        self._queue = FrameQueue(options, is_live=False)
        with open_feed(location, feed_type, options, READ_TIMEOUT_SECONDS) as container:
            stream, self._duration = container.streams.video[0], (container.duration or 0) / av.time_base
            self._frame_rate = float(stream.average_rate or stream.guessed_rate or 25)
            frame_count = stream.frames or round(self._duration * self._frame_rate)
            self._declared_start = self._find_declared_start(container, name_date)
        sample_count = math.ceil(self._duration * options.fps) if options.fps else frame_count
        self.expected_count = min(frame_count, sample_count) or None
        playlist.total_duration += self._duration

    def read_batches(self) -> Generator[Batch]:
        start, description = self._choose_start()
        if self._options.times != "none":
            local_time = f"{datetime.fromtimestamp(start).astimezone():%Y-%m-%d %H:%M:%S %Z}"
            log.info("%s is dated by its timestamps, from %s: %s", self.name, local_time, description)
        yield from self._queue.read_batches(lambda: self._produce_frames(start))

    def _find_declared_start(self, container: InputContainer, name_date: datetime | None) -> StartTime | None:
        """`name_date` takes precedence over the header, which an export or a conversion rewrites."""
        options, location = self._options, self._location
        if options.recorded_at is not None:
            return StartTime(options.recorded_at, "--recorded-at")
        if options.times == "modified" and isinstance(location, Path):
            return StartTime(location.stat().st_mtime - self._duration, "it ended when the file was last modified")
        if name_date and options.times in ("auto", "name"):
            assumption = "" if name_date.tzinfo else describe_assumed_timezone(name_date, options.timezone)
            return StartTime(convert_to_unix_time(name_date, options.timezone), f"the dates in file names{assumption}")
        if options.times == "name":
            raise TypicaError(f"{self.name} cannot be dated by its name, which contains no date and time")
        return _read_creation_time(container, options.timezone)

    def _choose_start(self) -> StartTime:
        if self._playlist.previous_range:
            previous_start, previous_end = self._playlist.previous_range
            # Segments that were cut from one recording all declare that recording's start time.
            if not self._declared_start or previous_start <= self._declared_start.unix_time < previous_end:
                return StartTime(previous_end, "it follows the previous video")
        if self._declared_start:
            return self._declared_start
        start, last_captured = time.time() - self._playlist.total_duration, self._options.stream_info.last_captured
        if last_captured is not None and last_captured >= start:
            start = last_captured + 1 / self._frame_rate
            return StartTime(start, "it has no date, so it follows the stream's latest image")
        return StartTime(start, "it has no date, so it is assumed to end now (--recorded-at sets its start)")

    def _produce_frames(self, start: float) -> None:
        with open_feed(self._location, self._feed_type, self._options, READ_TIMEOUT_SECONDS) as container:
            converter, sampler = FrameConverter(container.streams.video[0]), FrameSampler(self._options.fps)
            id_prefix = decode_path(self._location.name) if isinstance(self._location, Path) else self.name
            first_timestamp, elapsed = None, 0.0
            for index, frame in enumerate(self._decode_frames(container)):
                timestamp = index / self._frame_rate if frame.time is None else frame.time
                if first_timestamp is None:  # a transport stream's timestamps start at any value
                    first_timestamp = timestamp
                elapsed = timestamp - first_timestamp
                if sampler.should_sample(timestamp):
                    pixels = converter.convert_frame(frame, self._options.frame_side)
                    self._queue.put_frame(Frame(pixels, f"{id_prefix}@{timestamp:.3f}s", start + elapsed))
        declared_start = (self._declared_start or self._playlist.previous_range or (start,))[0]
        self._playlist.previous_range = declared_start, start + elapsed + 1 / self._frame_rate

    def _decode_frames(self, container: InputContainer) -> Iterator[av.VideoFrame]:
        try:
            for packet in container.demux(container.streams.video[0]):
                if self._queue.stop_event.is_set():
                    return
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    self.skipped_count += 1
        except av.FFmpegError as error:
            raise convert_ffmpeg_error(f"cannot read {self.name}", self._location, error) from None


def _read_creation_time(container: InputContainer, timezone: tzinfo | None) -> StartTime | None:
    """Returns the creation time in the header, read in `timezone` unless the header stores a time zone."""
    for tag in CREATION_TIME_TAGS:
        with suppress(KeyError, ValueError):
            date = datetime.fromisoformat(container.metadata[tag])
            if date.year < MIN_YEAR:
                continue
            if tag == "creation_time" and "mp4" in container.format.name:
                # MP4 and MOV store no time zone. FFmpeg appends Z, as the standard says; many cameras write local time.
                date, timezone = date.replace(tzinfo=None), timezone or UTC
            assumption = "" if date.tzinfo else describe_assumed_timezone(date, timezone)
            description = f"the creation time in its header{assumption} (--recorded-at sets another)"
            return StartTime(convert_to_unix_time(date, timezone), description)
    return None
