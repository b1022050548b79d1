"""Formats the numbers and times of a report."""

import math
from dataclasses import dataclass
from datetime import datetime, tzinfo

from typica_service.features.reports.periods import DAY, HOUR, MINUTE, Period, choose_bucket_seconds

UNITS = (("d", DAY), ("h", HOUR), ("min", MINUTE), ("s", 1))


@dataclass(frozen=True)
class Formatter:
    timezone: tzinfo

    def format_time(self, timestamp: float, *, has_seconds: bool = False) -> str:
        time = datetime.fromtimestamp(timestamp, self.timezone)
        return f"{time.day} {time:%b %Y, %H:%M}" + f":{time:%S}" * has_seconds

    def format_tick(self, timestamp: float, period: Period) -> str:
        """Returns a short label for the axis of a chart of `period`."""
        time, bucket_seconds = datetime.fromtimestamp(timestamp, self.timezone), choose_bucket_seconds(period)
        if bucket_seconds >= DAY:
            return f"{time.day} {time:%b}" + f" {time:%Y}" * (period.seconds > 365 * DAY)
        return f"{time.day} {time:%b}, " * (period.seconds > DAY) + f"{time:%H:%M}"

    @staticmethod
    def format_duration(seconds: float) -> str:
        """Returns the largest unit and the next one, such as "2 h 5 min"."""
        remainder, parts = math.ceil(round(seconds, 2)), list[tuple[int, str]]()
        for unit, unit_seconds in UNITS:
            count, remainder = divmod(remainder, unit_seconds)
            if count or parts:
                parts.append((count, unit))
        return " ".join(f"{count} {unit}" for count, unit in parts[:2] if count) or "0 s"

    @staticmethod
    def format_percentage(fraction: float | None, decimal_count: int = 1) -> str:
        """Returns 0% and 100% only for exactly 0 and 1."""
        if fraction is None:
            return "–"
        if (fraction := round(fraction, 12)) in (0, 1):
            return f"{abs(fraction):.0%}"
        step = 10.0 ** -(decimal_count + 2)
        return f"{min(max(fraction, step), 1 - step):.{decimal_count}%}"

    @staticmethod
    def format_count(count: int, noun: str) -> str:
        return f"{count:,} {noun}{'s' * (count != 1)}"
