"""Feeds that stop sending, and resume. Gaps are measured by arrival time, whatever a camera's clock says."""

from typica_client.replies import FeedHealth
from typica_service.domain.structs import replace
from typica_service.features.alerts.liveness import record_capture_lag
from typica_service.features.timeline.events import add_event
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_MISSED_INTERVALS = 2.5  # arrival intervals after which a slow feed is stale, under the default `stale_after`
TRACKED_INTERVAL_COUNT = 2  # the shortest of these is the feed's interval, so one outage does not make it slow


def get_idle_seconds(stream: Stream, now: float) -> float:
    return now - (stream.ingest.last_arrival_time or stream.config.created_at)


def is_stale(stream: Stream, now: float) -> bool:
    if stream.environments and not stream.ingest.batch_count:  # it has only enrolments, so no feed is expected
        return False
    has_explicit_timeout = "stale_after" in stream.config.explicit_options
    arrival_interval = 0 if has_explicit_timeout else min(stream.ingest.arrival_intervals, default=0)
    return get_idle_seconds(stream, now) > max(stream.options.stale_after, MAX_MISSED_INTERVALS * arrival_interval)


def get_feed_health(stream: Stream, now: float) -> FeedHealth | None:
    """Returns None while a new stream waits for its first batch."""
    return "stale" if is_stale(stream, now) else stream.latest.health if stream.ingest.batch_count else None


def report_staleness(transaction: Transaction, now: float) -> None:
    """Adds a `stale` event. The commit's guard lets only one replica do so, and only if no batch has arrived."""
    stream = transaction.stream
    if is_stale(stream, now) and not stream.ingest.is_stale:
        idle_seconds = get_idle_seconds(stream, now)
        start_time = stream.latest.capture_time or now - idle_seconds
        reason = f"no image for {idle_seconds:,.0f} s" if stream.ingest.batch_count else "no image has arrived"
        transaction.update_parts(ingest=replace(stream.ingest, is_stale=True))
        environment = stream.get_current_environment()
        add_event(
            transaction, "stale", reason, start_time + idle_seconds, environment=environment, start_time=start_time
        )


def record_arrival(transaction: Transaction, batch_id: int, now: float, capture_time: float) -> None:
    stream, ingest = transaction.stream, transaction.stream.ingest
    interval = max(0, round(now - ingest.last_arrival_time))
    intervals = (*ingest.arrival_intervals, interval)[-TRACKED_INTERVAL_COUNT:] if ingest.batch_count else ()
    transaction.update_parts(ingest=replace(ingest, last_arrival_time=now, arrival_intervals=intervals, is_stale=False))
    record_capture_lag(transaction, now, capture_time)
    if ingest.is_stale:
        reason, environment = "images are arriving again", stream.get_current_environment()
        add_event(transaction, "recovered", reason, capture_time, environment=environment, batch_id=batch_id)
