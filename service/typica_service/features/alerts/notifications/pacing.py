"""Decides what to send to one receiver about one stream, and when. Pure functions: no clock and no I/O."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from typica_service.domain.structs import replace
from typica_service.features.alerts.notifications.receivers import SendResult
from typica_service.storage.records.alerts import Backlog, Delivery, Notice, Outbox

FLAP_WINDOW = 3600.0  # seconds over which a topic's messages are counted
FLAP_COUNT = 3  # messages on a topic, within FLAP_WINDOW, after which it is flapping
SUMMARY_INTERVAL = 900.0  # seconds between messages that are only about flapping topics
LEASE_TTL = 20.0  # seconds for which a sender holds a delivery, unless it renews the lease
RETRY_DELAYS = (2.0, 4.0, 8.0, 15.0, 30.0)  # seconds


class Attempt(NamedTuple):
    """One message to send."""

    notices: list[Notice]
    dropped_count: int  # earlier notices that left the outbox unsent
    skipped_targets: frozenset[str]
    is_backlog: bool  # whether it is for the targets that missed what the others accepted


def plan_attempt(
    outbox: Outbox, delivery: Delivery, since: float, now: float, is_accepted: Callable[[Notice], bool]
) -> Attempt | None:
    """Returns what may be sent at `now`, if anything. Notices raised before `since` are never sent."""
    if _is_deferred(delivery.not_before, now):
        return None
    backlog = delivery.backlog

    def select_notices(after_serial: int) -> tuple[list[Notice], int]:
        notices = [notice for notice in outbox.notices if notice.serial > after_serial and notice.raised_at >= since]
        dropped_count = notices[0].serial - after_serial - 1 if notices and notices[0] is outbox.notices[0] else 0
        return list(filter(is_accepted, notices)), dropped_count

    notices, dropped_count = select_notices(delivery.serial)
    if notices and _is_due(delivery, notices, now):
        return Attempt(notices, dropped_count, backlog.failed_targets if backlog else frozenset(), is_backlog=False)
    if backlog and not _is_deferred(backlog.not_before, now):
        notices, dropped_count = select_notices(backlog.serial)
        if notices := [notice for notice in notices if notice.serial <= delivery.serial]:
            return Attempt(notices, dropped_count, backlog.accepted_targets, is_backlog=True)
    return None


def record_result(delivery: Delivery, attempt: Attempt, result: SendResult, now: float) -> Delivery:
    """Returns `delivery` after `attempt`, with its lease released.

    It advances once any target has accepted. The targets that failed are then retried on their own, as its backlog.
    """
    backlog = delivery.backlog
    if attempt.is_backlog:
        if not (backlog and result.error):
            return replace(delivery, not_before=0, backlog=None)
        backlog = replace(
            backlog,
            accepted_targets=backlog.accepted_targets | result.accepted_targets,
            failed_targets=backlog.failed_targets - result.accepted_targets | result.failed_targets,
        )
        return replace(delivery, not_before=0, backlog=_schedule_retry(backlog, now))
    if result.error and not result.accepted_targets:
        return _schedule_retry(delivery, now)
    if result.error:
        backlog = backlog or _schedule_retry(Backlog(delivery.serial), now)
        backlog = replace(backlog, failed_targets=backlog.failed_targets | result.failed_targets)
    backlog = backlog and replace(backlog, accepted_targets=result.accepted_targets)
    return replace(advance_delivery(delivery, attempt.notices, now), backlog=backlog)


def advance_delivery(delivery: Delivery, notices: Sequence[Notice], now: float) -> Delivery:
    """Returns `delivery` after a message that covered `notices` was accepted at `now`."""
    history = [(time, topic) for time, topic in delivery.recent_topics if abs(now - time) < FLAP_WINDOW]
    history += [(now, topic) for topic in dict.fromkeys(notice.topic for notice in notices)]
    return Delivery(max(delivery.serial, notices[-1].serial), tuple(history))


def is_flapping(delivery: Delivery, notice: Notice, now: float) -> bool:
    times = [time for time, topic in delivery.recent_topics if topic == notice.topic]
    return sum(abs(now - time) < FLAP_WINDOW for time in times) >= FLAP_COUNT


def _is_due(delivery: Delivery, notices: Sequence[Notice], now: float) -> bool:
    if all(is_flapping(delivery, notice, now) for notice in notices):
        return abs(now - max(time for time, _ in delivery.recent_topics)) >= SUMMARY_INTERVAL
    return True


def _is_deferred(not_before: float, now: float) -> bool:
    """A `not_before` that is further ahead than any delay was written before the clock was set back, and is ignored."""
    return 0 < not_before - now <= 2 * max(LEASE_TTL, *RETRY_DELAYS)


def _schedule_retry[State: (Delivery, Backlog)](state: State, now: float) -> State:
    delay = RETRY_DELAYS[min(state.failures, len(RETRY_DELAYS) - 1)]
    return replace(state, not_before=now + delay, failures=state.failures + 1)
