"""Ranges of capture time, in Unix seconds."""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise
from typing import NamedTuple

MINUTE, HOUR, DAY = 60, 3600, 86_400
MAX_BUCKET_COUNT = 32  # a month of days, and as many bars as fit a printed page
BUCKET_SECONDS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY)


class Period(NamedTuple):
    start: float
    end: float  # exclusive

    @property
    def seconds(self) -> float:
        return max(0.0, self.end - self.start)

    def clip_to(self, other: Period) -> Period:
        """The result has 0 `seconds` if the periods do not overlap."""
        return Period(max(self.start, other.start), min(self.end, other.end))


def measure_union(periods: Iterable[Period], within: Period) -> float:
    """Returns the seconds of `within` that at least one of `periods` covers."""
    seconds, remainder = 0.0, within
    for period in sorted(periods):
        seconds += period.clip_to(remainder).seconds
        remainder = Period(max(remainder.start, period.end), remainder.end)
    return seconds


def choose_bucket_seconds(period: Period) -> int:
    min_seconds = period.seconds / (MAX_BUCKET_COUNT - 1)
    return next((seconds for seconds in BUCKET_SECONDS if seconds >= min_seconds), DAY * math.ceil(min_seconds / DAY))


def split_period(period: Period, timezone: tzinfo) -> list[Period]:
    """Returns buckets that are aligned to the wall clock of `timezone`. The first and the last may be partial."""
    step = timedelta(seconds=choose_bucket_seconds(period))
    first = datetime.fromtimestamp(period.start, timezone)
    midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
    boundary, boundaries = midnight + (first - midnight) // step * step, set(period)
    while (boundary := boundary + step).timestamp() < period.end:
        boundaries.add(max(period.start, boundary.timestamp()))
    return [Period(*bounds) for bounds in pairwise(sorted(boundaries))]
