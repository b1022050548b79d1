"""When a stream has images, from the records' counts by minute. Times are Unix seconds."""

from itertools import pairwise
from statistics import median_low

import sqlalchemy as sa

from typica_service.storage.database.rows import FIXED_POINT_SCALE
from typica_service.storage.database.tables import images, inline_integer, minutes

MINUTE_SECONDS = 60
SAMPLED_MINUTE_COUNT = 1000  # on each side of a time, to estimate the interval between images

_minute = minutes.c.minute
_select_minutes = sa.select(_minute).where(minutes.c.image_count > 0)


class CoverageReader:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def read_time_extent(self) -> tuple[float, float] | None:
        """Returns the first and the last capture time, or None if there is no record."""
        bounds = sa.func.min(images.c.capture_time), sa.func.max(images.c.capture_time)
        first, last = (self._connection.scalar(sa.select(bound)) for bound in bounds)  # SQLite indexes one at a time
        return None if first is None or last is None else (first / FIXED_POINT_SCALE, last / FIXED_POINT_SCALE)

    def read_usual_interval(self, time: float) -> int:
        """Returns the median interval in seconds between the minutes around `time` that have images."""
        minute = int(time // MINUTE_SECONDS)
        sample = self._read_until(minute, SAMPLED_MINUTE_COUNT) + self._read_after(minute, SAMPLED_MINUTE_COUNT)
        return MINUTE_SECONDS * median_low([later - earlier for earlier, later in pairwise(sample)] or [1])

    def read_pauses(self, start: float, end: float, min_seconds: float) -> list[tuple[float, float]]:
        """Returns the pauses between images that exceed `min_seconds` and overlap `start` to `end`, in order.

        A pause runs from the start of one minute with images to the start of the next, or to `end` if there is none.
        """
        start_minute, end_minute = int(start // MINUTE_SECONDS), int(end // MINUTE_SECONDS)
        following = self._read_after(end_minute, 1)
        bounds = min(self._read_until(start_minute, 1), default=start_minute), max(following, default=end_minute)
        previous = sa.func.lag(_minute).over(order_by=_minute).label("previous")
        pairs = _select_minutes.add_columns(previous).where(_minute.between(*bounds)).subquery()
        is_long = pairs.c.minute - pairs.c.previous > inline_integer(int(min(min_seconds, end) // MINUTE_SECONDS))
        rows = self._connection.execute(sa.select(pairs.c.previous, pairs.c.minute).where(is_long).order_by("minute"))
        pauses: list[tuple[float, float]] = [(row[0] * MINUTE_SECONDS, row[1] * MINUTE_SECONDS) for row in rows]
        for last_minute in () if following else self._read_until(end_minute, 1):
            if end - (last_minute + 1) * MINUTE_SECONDS > min_seconds:
                pauses.append((last_minute * MINUTE_SECONDS, end))
        return pauses

    def _read_until(self, minute: int, limit: int) -> list[int]:
        query = _select_minutes.where(_minute <= minute).order_by(_minute.desc()).limit(limit)
        return sorted(self._connection.scalars(query))

    def _read_after(self, minute: int, limit: int) -> list[int]:
        return list(self._connection.scalars(_select_minutes.where(_minute > minute).order_by(_minute).limit(limit)))
