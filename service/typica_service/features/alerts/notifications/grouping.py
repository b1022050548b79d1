"""Decides which streams share a message. Pure functions: no clock and no I/O."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from typica_service.features.alerts.notifications.pacing import Attempt
from typica_service.features.alerts.notifications.wording import select_primary_notice

QUIET_SECONDS = 3.0  # for which a message waits after its latest notice, for others with the same cause
MAX_WAIT_SECONDS = 15.0  # after its first notice, however many others follow


def find_due_groups(attempts: Mapping[str, Attempt], now: float) -> list[list[str]]:
    """`attempts` are by stream name. Returns the names that share each message that is due at `now`."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for name, attempt in attempts.items():
        groups[select_primary_notice(attempt.notices).topic, attempt.skipped_targets, attempt.is_backlog].append(name)

    def is_due(names: list[str]) -> bool:
        # An age is negative if the clock has been set back.
        ages = [abs(now - notice.raised_at) for name in names for notice in attempts[name].notices]
        return min(ages) >= QUIET_SECONDS or max(ages) >= MAX_WAIT_SECONDS

    return [names for names in groups.values() if is_due(names)]
