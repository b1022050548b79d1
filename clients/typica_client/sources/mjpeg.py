"""Splits an MJPEG stream into JPEG files, and samples them by their arrival time."""

import math
import re
from collections.abc import Iterable, Iterator

from typica_client.errors import TypicaError
from typica_client.sources.base import MAX_BATCH_BYTES
from typica_client.sources.key_frames import TIMING_TOLERANCE

START_OF_IMAGE, END_OF_IMAGE = 0xD8, 0xD9
# In compressed data, 0xFF is followed only by 0x00, a restart marker or more 0xFF. Any other byte makes a marker.
MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")


def split_jpeg_files(chunks: Iterable[bytes], camera_name: str) -> Iterator[bytes]:
    """Yields each complete JPEG file in `chunks` as soon as its last byte arrives.

    Cameras break every rule of multipart framing: boundaries, line ends, part types and lengths. So the framing is
    ignored, and files are delimited by their own markers.
    """
    buffer, offset = bytearray(), 0
    start: int | None = None  # index of the current file in `buffer`
    for chunk in chunks:
        buffer += chunk
        while match := MARKER_PATTERN.search(buffer, offset):
            marker, offset = buffer[match.start() + 1], match.end()
            if marker == START_OF_IMAGE:  # it also discards a truncated file
                start = match.start()
            elif start is None:
                continue
            elif marker == END_OF_IMAGE:
                yield bytes(buffer[start:offset])
                del buffer[:offset]
                start, offset = None, 0
            elif offset + 2 <= len(buffer):  # skips the segment, which may contain a thumbnail with markers of its own
                offset += int.from_bytes(buffer[offset : offset + 2])
            else:
                offset = match.start()
                break
        else:
            offset = max(offset, len(buffer) - 1)
        if len(buffer) > MAX_BATCH_BYTES:
            raise TypicaError(f"{camera_name} sent {MAX_BATCH_BYTES >> 20} MiB without a complete JPEG image")


class ArrivalSampler:
    """Selects `fps` frames a second, or every frame if `fps` is None. Jitter in arrival times does not lose frames."""

    def __init__(self, fps: float | None) -> None:
        self._period = 1 / fps if fps else 0
        self._due_time = -math.inf

    def should_sample(self, arrival_time: float) -> bool:
        if arrival_time < self._due_time - TIMING_TOLERANCE * self._period:
            return False
        is_late = arrival_time - self._due_time >= self._period / 2
        self._due_time = (arrival_time if is_late else self._due_time) + self._period
        return True
