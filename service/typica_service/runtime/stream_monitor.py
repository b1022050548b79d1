"""Checks every stream periodically for conditions that no request triggers: a stale feed, or a clock set back.

It also releases the notices that no silence holds.
"""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from typica_service.domain.errors import FatalError, NotFoundError
from typica_service.domain.settings import Settings
from typica_service.domain.structs import replace
from typica_service.domain.timestamps import MAX_CLOCK_SKEW_SECONDS
from typica_service.features.alerts import outbox
from typica_service.features.pictures.capture import store_stale_picture
from typica_service.features.timeline import staleness
from typica_service.storage import retention
from typica_service.storage.connection import REDIS_ERRORS
from typica_service.storage.records.streams import QueueName, QueueTotals
from typica_service.storage.repositories import reservoirs, withheld_batches
from typica_service.storage.silences import read_silences
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 1.0
RETRY_DELAY_SECONDS = 60.0  # after an unexpected error
GRACE_PERIOD_SECONDS = 60.0  # after a start or an outage, senders have this long to reconnect before they are stale


class StreamMonitor:
    def __init__(self, store: StreamStore, settings: Settings) -> None:
        self._store = store
        self._image_ttl = settings.image_ttl
        self._available_since = time.monotonic()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            try:
                for stream in (streams := await self._store.list_streams()):
                    with suppress(NotFoundError):
                        await self._check_stream(stream)
                await self._release_notices([stream for stream in streams if stream.outbox.held])
            except (*REDIS_ERRORS, FatalError):
                self._available_since = time.monotonic()
            except Exception:
                log.exception("The periodic check of the streams failed")
                await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def _check_stream(self, stream: Stream) -> None:
        now = time.time()
        if self._has_future_timestamps(stream, now):
            log.warning(
                "Stream %r has timestamps in the future, so the age of its images is unknown: deleting them",
                stream.name,
            )
            await self._store.update_stream(stream.name, partial(self._reset_future_timestamps, now=now))
        elif not stream.ingest.is_stale and staleness.is_stale(stream, now) and self._is_grace_period_over(stream):
            await self._store.update_stream(stream.name, partial(self._report_stale_feed, now=now))

    async def _release_notices(self, streams: list[Stream]) -> None:
        silences, now = await read_silences(self._store.connection) if streams else [], time.time()
        for stream in streams:
            if outbox.apply_silences(stream, silences, now) != stream.outbox:
                with suppress(NotFoundError):
                    await self._store.update_stream(
                        stream.name, partial(outbox.release_notices, silences=silences, now=now)
                    )

    async def _report_stale_feed(self, transaction: Transaction, now: float) -> None:
        staleness.report_staleness(transaction, now)
        await store_stale_picture(transaction, self._store.connection, now, self._image_ttl)

    def _is_grace_period_over(self, stream: Stream) -> bool:
        return time.monotonic() - self._available_since > min(GRACE_PERIOD_SECONDS, stream.options.stale_after)

    def _has_future_timestamps(self, stream: Stream, now: float) -> bool:
        return staleness.get_idle_seconds(stream, now) < -MAX_CLOCK_SKEW_SECONDS or any(
            self._find_late_deadlines(stream, now)
        )

    def _find_late_deadlines(self, stream: Stream, now: float) -> tuple[list[str], list[int]]:
        """Returns the keys and the environments whose images expire more than `image_ttl` after `now`."""
        limit = now + self._image_ttl + MAX_CLOCK_SKEW_SECONDS
        live_reservoirs = {index: stream.get_reservoir(index, now) for index in stream.environments}
        return (
            [key for key, expires_at in stream.expiries.by_key.items() if expires_at > limit],
            [index for index, reservoir in live_reservoirs.items() if reservoir and reservoir.expires_at > limit]
            + [index for index, record in stream.training.withheld.items() if record.expires_at > limit],
        )

    def _reset_future_timestamps(self, transaction: Transaction, now: float) -> None:
        """Deletes the images with late deadlines, and clamps the stream's timestamps to `now`."""
        keys, environments = self._find_late_deadlines(transaction.stream, now)
        retention.discard_keys(transaction, keys, now)
        for environment in environments:
            reservoirs.discard_reservoir(transaction, environment, now)
            withheld_batches.discard_batches(transaction, environment, now)
        config, training, ingest = transaction.stream.config, transaction.stream.training, transaction.stream.ingest
        transaction.update_parts(
            config=replace(config, created_at=min(config.created_at, now)),
            training=replace(training, retry_at=0, consumed=_clamp_times(training.consumed, now)),
            ingest=replace(
                ingest,
                last_arrival_time=min(ingest.last_arrival_time, now),
                enqueued=_clamp_times(ingest.enqueued, now),
                non_empty_since={name: min(since, now) for name, since in ingest.non_empty_since.items()},
            ),
        )
        transaction.increment_revision()


def _clamp_times(totals_by_queue: dict[QueueName, QueueTotals], now: float) -> dict[QueueName, QueueTotals]:
    return {name: replace(totals, time=min(totals.time, now)) for name, totals in totals_by_queue.items()}
