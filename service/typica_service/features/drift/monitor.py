"""Repeats the drift test in the background on each stream with `expect`, and raises its `drift` alert."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from typica_client.drift_replies import Drift
from typica_models.comparison.config import COMPARISON
from typica_models.comparison.sequential import compute_check_significance
from typica_service.domain.errors import ApiError, FatalError
from typica_service.domain.structs import replace
from typica_service.features.alerts.state import clear_condition, set_condition
from typica_service.features.drift.queries import DriftQuery, DriftService
from typica_service.features.drift.references import ALERT_SOURCE, list_reference_environments
from typica_service.storage.connection import REDIS_ERRORS
from typica_service.storage.records.alerts import Condition
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 2.0
RETRY_DELAY_SECONDS = 60.0  # after an unexpected error
CHECK_INTERVAL_IMAGES = 100
MAX_CHECK_INTERVAL_SECONDS = 600.0  # after which any new image is checked
MIN_CHECKED_IMAGES = 32
REST_RATIO = 9  # of the pause after a check to its duration, so that checks take a tenth of one core at most


class DriftMonitor:
    def __init__(self, store: StreamStore, service: DriftService) -> None:
        self._store, self._service = store, service

    async def run(self) -> None:
        while self._service.records.is_enabled:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            try:
                for stream in await self._store.list_streams():
                    if _is_check_due(stream, time.time()):
                        await self._check_stream(stream)
            except (*REDIS_ERRORS, FatalError):
                continue
            except Exception:
                log.exception("The periodic drift check failed")
                await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def _check_stream(self, listed: Stream) -> None:
        start_time = time.monotonic()
        with suppress(ApiError):  # the stream has been erased, or its records cannot be read now
            stream = await self._store.get_stream(listed.name, uid=listed.uid)
            if _is_check_due(stream, time.time()):  # another process may have checked it since it was listed
                query = DriftQuery(min_position=stream.drift_check.start_position)
                drift = await self._service.compute_drift(stream, query, COMPARISON.significance)
                record = partial(_record_check, checked=stream, drift=drift)
                await self._store.update_stream(stream.name, record, uid=stream.uid)
        await asyncio.sleep(min(REST_RATIO * (time.monotonic() - start_time), RETRY_DELAY_SECONDS))


def _is_check_due(stream: Stream, now: float) -> bool:
    check, image_count = stream.drift_check, stream.ingest.image_count
    if check.environment is None or not list_reference_environments(stream, check.environment):
        return False
    min_new_count = 1 if abs(now - check.time) >= MAX_CHECK_INTERVAL_SECONDS else CHECK_INTERVAL_IMAGES
    return (
        image_count - check.end_position >= min_new_count and image_count - check.start_position >= MIN_CHECKED_IMAGES
    )


def _record_check(transaction: Transaction, checked: Stream, drift: Drift) -> None:
    """The alert fires at this check's share of `false_alarm_rate`, and resolves once a single test finds no drift."""
    stream, check = transaction.stream, checked.drift_check
    if stream.drift_check != check:
        return
    transaction.update_parts(
        drift_check=replace(
            check,
            count=check.count + 1,
            end_position=checked.ingest.image_count,
            time=time.time(),
            p_value=drift.p_value,
            reference_accuracy=drift.reference_accuracy,
            estimated_accuracy=drift.estimated_accuracy,
        )
    )
    capture_time = checked.latest.capture_time
    if not drift.drifted:
        clear_condition(transaction, ALERT_SOURCE, capture_time)
    elif drift.p_value <= compute_check_significance(stream.options.false_alarm_rate, check.count):
        detail = f"the latest {drift.image_count:,} images differ from the reference: {', '.join(drift.causes)}"
        set_condition(transaction, ALERT_SOURCE, Condition("drift", capture_time, check.environment, detail=detail))
