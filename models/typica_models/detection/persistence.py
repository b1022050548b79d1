"""The minimum duration of a condition, in both time and samples."""

from math import ceil
from typing import NamedTuple


class PersistenceFilter(NamedTuple):
    """Passes a condition that has lasted at least `min_seconds` and at least `min_count` steps or images."""

    min_seconds: float
    min_count: int

    def is_passed(self, duration_ms: int, count: int) -> bool:
        return count >= self.min_count and duration_ms >= 1000 * self.min_seconds

    def count_required_steps(self, step_seconds: float) -> int:
        """Returns how many steps of `step_seconds` each it takes to pass."""
        return max(self.min_count, ceil(self.min_seconds / step_seconds))
