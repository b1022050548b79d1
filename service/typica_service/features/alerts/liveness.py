"""Tells live images from an archive or a backlog, whose alerts are recorded but not notified."""

from typica_service.storage.records.alerts import CaptureLag
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_LIVE_LAG_SECONDS = 600.0  # from the capture of a live image to its arrival
STEADY_LAG_SECONDS = 300.0  # for which a longer lag must be constant to count as a wrong clock, and so as live


def record_capture_lag(transaction: Transaction, arrival_time: float, capture_time: float) -> None:
    lag, recorded = arrival_time - capture_time, transaction.stream.lag
    if lag <= MAX_LIVE_LAG_SECONDS:
        if recorded.seconds:
            transaction.update_parts(lag=CaptureLag())
    elif not recorded.seconds or abs(lag - recorded.seconds) > MAX_LIVE_LAG_SECONDS:
        transaction.update_parts(lag=CaptureLag(lag, arrival_time))


def is_live(stream: Stream) -> bool:
    return not stream.lag.seconds or stream.ingest.last_arrival_time - stream.lag.since >= STEADY_LAG_SECONDS
