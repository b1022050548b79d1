"""Reads one connection to a camera that streams video, as frames with their capture times."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from numpy.typing import NDArray

from typica_client.sources.base import EVENT_IMAGE_SIDE, SourceOptions
from typica_client.sources.frames import FrameConverter, encode_jpeg, has_high_bit_depth
from typica_client.sources.key_frames import KeyFrameSampler
from typica_client.sources.locations import convert_ffmpeg_error, redact_location

FORMATS_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg", "jpeg_pipe")  # FFmpeg assumes 25 frames a second for these
MAX_SKEW_SECONDS = 5  # a camera's clock is used only if it is this close to the local clock
MAX_LATENCY_SECONDS = 30  # a frame that appears to be older shows that the timestamps jumped or drifted
MAX_FRAGMENT_SECONDS = 20  # the most video that a live MP4 stream is assumed to send at once
PROBE_SECONDS = 3  # for which an MP4 stream of unknown length is read, to see whether it is live


class CameraClock:
    """Converts a stream's timestamps to Unix seconds.

    Many cameras never had their clock set. The server would treat their frames as an archive, and send no notification.
    """

    def __init__(self) -> None:
        self.description = "the camera's timestamps, set by this machine's clock"
        self._offset = math.inf
        self._max_future_seconds = 0
        self._reported_start: float | None = None

    def convert_timestamp(self, timestamp: float, reported_start: float | None, now: float) -> float:
        """`reported_start` is the camera's own Unix time at timestamp 0, once it has reported that."""
        if reported_start is not None and reported_start != self._reported_start:
            self._reported_start = reported_start
            if abs(reported_start + timestamp - now) <= MAX_SKEW_SECONDS:
                self._offset, self._max_future_seconds = reported_start, MAX_SKEW_SECONDS
                self.description = "the camera's clock"
        # No frame arrives before it is captured, so the frame with the lowest latency sets the offset.
        if not -self._max_future_seconds <= now - (self._offset + timestamp) <= MAX_LATENCY_SECONDS:
            self._offset = now - timestamp
        return self._offset + timestamp


def is_recording(container: InputContainer) -> bool:
    """Whether the header shows that the video is finite."""
    return bool(container.duration) and not _may_be_live_mp4(container)


def probe_recording(container: InputContainer, url: str) -> bool:
    """Whether the video is finite. If the header cannot show that, it is if it ends or runs far ahead of real time."""
    if not _may_be_live_mp4(container):
        return is_recording(container)
    start_time, video_seconds = time.monotonic(), 0.0
    stream = container.streams.video[0]
    try:
        for packet in container.demux(stream):
            if time.monotonic() - start_time > PROBE_SECONDS:
                return False
            video_seconds += (packet.duration or 0) * float(stream.time_base or 0)
            if video_seconds > PROBE_SECONDS + MAX_FRAGMENT_SECONDS:
                break
    except av.FFmpegError as error:
        raise convert_ffmpeg_error(f"cannot read {redact_location(url)}", url, error) from None
    return True


def _may_be_live_mp4(container: InputContainer) -> bool:
    """FFmpeg gives a live fragmented MP4 the duration of its first fragment."""
    is_short = (container.duration or 0) <= MAX_FRAGMENT_SECONDS * av.time_base
    return "mp4" in container.format.name and (container.size or 0) <= 0 and is_short


def read_live_frames(
    container: InputContainer,
    location: Path | str,
    options: SourceOptions,
    stop_event: threading.Event,
    log_once: Callable[[str], None],
) -> Iterator[tuple[NDArray[Any] | bytes, float]]:
    stream = container.streams.video[0]
    converter, clock = FrameConverter(stream), CameraClock()
    sampler = KeyFrameSampler(stream.codec_context, options.fps)
    has_timestamps, time_base = container.format.name not in FORMATS_WITHOUT_TIMESTAMPS, float(stream.time_base or 0)
    timestamp = 0.0
    try:
        for packet in container.demux(stream):
            if stop_event.is_set():
                return
            if not has_timestamps:
                timestamp = time.time()
            elif packet.pts is not None:
                timestamp = packet.pts * time_base
            start_us = container.start_time_realtime
            capture_time = clock.convert_timestamp(timestamp, start_us / 1e6 if start_us else None, time.time())
            for frame, frame_timestamp in sampler.process_packet(packet, timestamp):
                log_once(f"is dated by {clock.description}" if has_timestamps else "is dated by this machine's clock")
                if sampler.needs_inter_frames and not frame.key_frame and options.fps and options.fps <= 1:
                    log_once("sends key frames less often than `fps`. A shorter I-frame interval would save much CPU")
                use_jpeg = options.sends_event_images and not has_high_bit_depth(frame)
                pixels = converter.convert_frame(frame, EVENT_IMAGE_SIDE if use_jpeg else options.frame_side)
                yield encode_jpeg(pixels) if use_jpeg else pixels, capture_time - (timestamp - frame_timestamp)
    except av.FFmpegError as error:
        raise convert_ffmpeg_error(f"cannot read {redact_location(location)}", location, error) from None
