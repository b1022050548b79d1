"""A stream's clock, and the detection of a blank or frozen feed. The order of both tuples' fields is stored."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from xxhash import xxh3_64_intdigest

from typica_models.detection.config import TRACKER
from typica_models.detection.layout import CONTRAST, FEATURES, GRID_SIZE, LIGHT, Floats
from typica_models.verdict import Health

_FROZEN_TIMEOUT_MS: Final = round(1000 * TRACKER.frozen_feed.min_seconds)
_BLANK_DIGEST: Final = 1


class StreamClock(NamedTuple):
    """A monotonic clock that follows capture times, but never stops, reverses or jumps."""

    now_ms: int = 0
    last_time: float = 0.0  # capture or arrival time of the latest image
    last_interval_ms: float = 0.0  # before that image; 0 until there has been one

    def advance_time(
        self, image_count: int, times: Sequence[float] | None, arrival_time: float
    ) -> tuple[StreamClock, Sequence[int]]:
        """Returns the next clock, and its reading at each image. `arrival_time` is used if `times` is None."""
        now_ms, last_time, interval_ms = self
        undated_ms = TRACKER.undated_image_ms
        if times is None:
            interval_ms = (
                max(1000 * (arrival_time - last_time) / image_count, undated_ms) if interval_ms else undated_ms
            )
            image_ms = _limit_interval(interval_ms, self.last_interval_ms)
            end_ms = now_ms + image_ms * image_count
            return StreamClock(end_ms, arrival_time, interval_ms), range(now_ms + image_ms, end_ms + 1, image_ms)
        readings = []
        for time in times:
            previous_ms = interval_ms
            interval_ms = max(1000 * (time - last_time), TRACKER.min_image_ms) if previous_ms else undated_ms
            now_ms, last_time = now_ms + _limit_interval(interval_ms, previous_ms), time
            readings.append(now_ms)
        return StreamClock(now_ms, last_time, interval_ms), readings


def _limit_interval(interval_ms: float, previous_ms: float) -> int:
    """An interval counts only once it repeats, since a single long one is a pause or a clock adjustment."""
    return round(min(interval_ms, max(previous_ms, TRACKER.undated_image_ms)))


class FeedHealth(NamedTuple):
    health: Health = "ok"
    digest: int = 0  # of the latest image
    fault_count: int = 0  # consecutive blank or repeated images
    last_ok_ms: int = 0  # the stream's clock at the image before them
    fault_start_time: float = 0.0  # capture time of the first of them
    frozen_timeout_ms: int = _FROZEN_TIMEOUT_MS
    ok_count: int = 0  # images since the last blank or repeated one, up to 2

    def check_images(
        self, rows: Floats, times: Sequence[float], clock_ms: Sequence[int], *, has_appearance: bool = True
    ) -> tuple[FeedHealth, list[Health]]:
        """Returns the next state, and each image's own health."""
        health, digest, fault_count, last_ok_ms, fault_start_time, timeout_ms, ok_count = self
        image_healths: list[Health] = []
        # The top and bottom rows of cells are left out, since a drawn clock changes them.
        columns = slice(LIGHT.start + GRID_SIZE, LIGHT.stop - GRID_SIZE) if has_appearance else FEATURES
        inner_cells = rows[:, columns].tobytes()
        row_bytes = len(inner_cells) // len(rows)
        for index, contrast in enumerate(rows[:, CONTRAST].tolist()):
            is_blank, now_ms, previous_digest = contrast < TRACKER.blank_contrast, clock_ms[index], digest
            offset = index * row_bytes
            digest = _BLANK_DIGEST if is_blank else xxh3_64_intdigest(inner_cells[offset : offset + row_bytes])
            image_healths.append("blank" if is_blank else "frozen" if digest == previous_digest else "ok")
            elapsed_ms = now_ms - last_ok_ms
            if image_healths[-1] == "ok":
                if fault_count and ok_count == 1:  # one new frame between two pauses: the source is slow, not frozen
                    timeout_ms = max(_FROZEN_TIMEOUT_MS, TRACKER.slow_source_timeout_ratio * elapsed_ms)
                elif ok_count > 1:
                    timeout_ms = _FROZEN_TIMEOUT_MS
                ok_count = 1 if fault_count or not ok_count else 2
                health, fault_count, last_ok_ms = "ok", 0, now_ms
                continue
            if not fault_count:
                fault_start_time = times[index]
            fault_count += 1
            if is_blank:
                if not last_ok_ms or TRACKER.blank_feed.is_passed(elapsed_ms, fault_count):
                    health = "blank"
            elif elapsed_ms >= timeout_ms and TRACKER.frozen_feed.is_passed(elapsed_ms, fault_count):
                health = "frozen"
        state = FeedHealth(health, digest, fault_count, last_ok_ms, fault_start_time, timeout_ms, ok_count)
        return state, image_healths
