"""Samples a live video while decoding as little of it as its key frames allow."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import av
import numpy as np
from av.codec.context import Flags2
from av.video.frame import PictureType

TIMING_TOLERANCE = 0.25  # fraction of the sampling period by which a frame may be early or late, to save decoding
MAX_BUFFERED_PACKETS = 500  # more than this many are decoded even if no frame is due, which bounds memory
INTRA_REFRESH_SECONDS = 20  # two cycles of the slowest intra refresh, after which the whole picture is valid
CONCEALMENT_LEVEL, CONCEALMENT_TOLERANCE = 128, 4  # the mid-grey, in 8-bit levels, that replaces a missing reference
MAX_CONCEALED_SHARE = 0.5  # of a frame's pixels


class PendingFrame(NamedTuple):
    """A sampled frame that the decoder has not output yet."""

    pts: int | None
    timestamp: float


class KeyFrameSampler:
    """Buffers the packets since the last key frame, and decodes them only when a frame is due before the next one.

    A key frame costs one frame's decoding. Any other frame costs all the reference frames since the key frame, so it
    is sampled as early as TIMING_TOLERANCE allows. Skipping the loop filter would save a fifth more, but its error
    accumulates from frame to frame.

    A stream with intra refresh has no frame that decodes on its own, so all its packets are decoded.
    """

    def __init__(self, decoder: av.VideoCodecContext, fps: float | None) -> None:
        self._decoder = decoder
        self._period = 1 / fps if fps else 0
        self._key_interval: float | None = None  # seconds between the last two key frames
        self._last_key_time: float | None = None
        self._due_time = -math.inf
        self._packets: list[av.Packet[av.VideoStream]] = []
        self._has_skipped_packets = False
        self._pending_frames: list[PendingFrame] = []
        self._last_key_pts: int | None = None  # of the last key packet that was decoded
        self._uses_intra_refresh = False
        self._corrupt_since: float | None = None
        decoder.flags2 |= Flags2.show_all  # otherwise H.265 outputs nothing before a key frame
        decoder.thread_count = 1  # cameras share the cores, and frame threading would delay each frame

    @property
    def needs_inter_frames(self) -> bool:
        """Whether key frames are too rare for the sampling rate."""
        return bool(self._period and self._key_interval and self._key_interval > (1 + TIMING_TOLERANCE) * self._period)

    def process_packet(
        self, packet: av.Packet[av.VideoStream], timestamp: float
    ) -> Iterator[tuple[av.VideoFrame, float]]:
        """Takes the next packet and its `timestamp` in seconds. Yields any sampled frames with their timestamps."""
        is_key_frame = packet.is_keyframe and not self._uses_intra_refresh
        if is_key_frame:
            self._key_interval = None if self._last_key_time is None else max(0, timestamp - self._last_key_time)
            self._last_key_time = timestamp
            if self._packets:
                self._packets, self._has_skipped_packets = [], True
        self._packets.append(packet)
        if self._should_sample(is_key_frame, timestamp):
            self._pending_frames.append(PendingFrame(packet.pts, timestamp))
        if self._pending_frames or len(self._packets) >= MAX_BUFFERED_PACKETS:
            yield from self._decode_buffered_packets(timestamp)

    def _should_sample(self, is_key_frame: bool, timestamp: float) -> bool:
        period, key_interval = self._period, self._key_interval
        tolerance = TIMING_TOLERANCE * period
        if timestamp < self._due_time - 2 * period - 1:  # the timestamps were reset
            self._due_time = timestamp
        if is_key_frame:
            half_interval = (period if key_interval is None else key_interval) / 2
            is_due = timestamp >= self._due_time - min(tolerance, half_interval)
        elif self._last_key_time is None or key_interval is None:
            is_due = timestamp >= self._due_time + tolerance
        else:
            # With a dynamic GOP the expected key frame may never come, so it is awaited only until it is overdue.
            next_key_time = self._last_key_time + key_interval
            is_key_near = key_interval <= period or next_key_time <= self._due_time + tolerance
            awaits_key = is_key_near and timestamp <= min(next_key_time + tolerance, self._due_time + period / 2)
            is_due = timestamp >= self._due_time - tolerance and not awaits_key
        if is_due:
            # Infrequent key frames set the sampling phase, so that the next one is due when it arrives.
            sets_phase = is_key_frame and (key_interval is None or key_interval >= (1 - TIMING_TOLERANCE) * period)
            is_late = timestamp - self._due_time >= period / 2
            self._due_time = (timestamp if sets_phase or is_late else self._due_time) + period
        return is_due or not period

    def _decode_buffered_packets(self, timestamp: float) -> Iterator[tuple[av.VideoFrame, float]]:
        if self._has_skipped_packets:
            self._decoder.flush_buffers()
        packets, self._packets, self._has_skipped_packets = self._packets, [], False
        for packet in packets:
            # Only in H.264 is the non-reference flag final: in H.265 a higher temporal layer may still use the frame.
            may_skip = packet is not packets[-1] and self._decoder.name == "h264"
            self._decoder.skip_frame = "NONREF" if may_skip else "DEFAULT"
            if packet.is_keyframe:
                self._last_key_pts = packet.pts
            with suppress(av.InvalidDataError):
                for frame in self._decoder.decode(packet):
                    self._update_recovery_state(frame, timestamp)
                    reached_frames = [
                        pending
                        for pending in self._pending_frames
                        if pending.pts is None or frame.pts is None or pending.pts <= frame.pts
                    ]
                    self._pending_frames = [item for item in self._pending_frames if item not in reached_frames]
                    if reached_frames and self._is_frame_valid(frame, timestamp):
                        yield frame, max(pending.timestamp for pending in reached_frames)
        del self._pending_frames[:-MAX_BUFFERED_PACKETS]

    def _update_recovery_state(self, frame: av.VideoFrame, timestamp: float) -> None:
        if frame.pict_type == PictureType.I:
            self._uses_intra_refresh = False
        elif frame.pts is not None and frame.pts == self._last_key_pts:
            # H.264 flags the first packet of each refresh cycle as a key frame.
            self._uses_intra_refresh, self._last_key_time, self._key_interval = True, None, None
        if not frame.is_corrupt:
            self._corrupt_since = None
        elif self._corrupt_since is None or timestamp < self._corrupt_since:
            self._corrupt_since = timestamp

    def _is_frame_valid(self, frame: av.VideoFrame, timestamp: float) -> bool:
        """The H.265 decoder flags every frame after a missing reference as corrupt, even once it has been refreshed."""
        if self._corrupt_since is None:
            return True
        if self._decoder.name != "hevc" or timestamp - self._corrupt_since < INTRA_REFRESH_SECONDS:
            return False
        # A stream with a very long GOP and no intra refresh is still grey.
        pixels = frame.reformat(64, 64, "yuv444p", interpolation="POINT").to_ndarray().astype(int)
        is_concealed = (np.abs(pixels - CONCEALMENT_LEVEL) <= CONCEALMENT_TOLERANCE).all(0)
        return bool(is_concealed.mean() < MAX_CONCEALED_SHARE)
