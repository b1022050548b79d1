"""The background tasks of records: the drain of the outboxes, retention, and the rest of interrupted erasures."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from typica_service.domain.errors import FatalError, GoneError, UnavailableError
from typica_service.domain.limits import MIB
from typica_service.domain.settings import Settings
from typica_service.features.records.service import NO_DATABASE_MESSAGE, RecordService
from typica_service.storage.connection import REDIS_ERRORS
from typica_service.storage.repositories import record_outbox
from typica_service.storage.retention import EXPIRY_STEPS
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import TOMBSTONE_TTL_SECONDS

if TYPE_CHECKING:
    from typica_service.storage.database.database import Database

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 1.0  # between checks of the outboxes
RETRY_DELAY_SECONDS = 60.0  # after an unexpected error
RETENTION_STEPS = 2160  # hours in 90 days; one large deletion frees whole pages, and so writes less than many small
# An outbox is drained when it reaches any of these.
DRAIN_IMAGE_COUNT, DRAIN_BYTES, DRAIN_DELAY_SECONDS = 4096, 4 * MIB, 300.0


class RecordMaintenance:
    def __init__(self, records: RecordService, settings: Settings) -> None:
        self._records, self._store, self._settings = records, records.store, settings
        self._drain_bytes = min(DRAIN_BYTES, settings.max_record_backlog_bytes // 4)
        self._drain_delay = min(DRAIN_DELAY_SECONDS, settings.record_ttl / EXPIRY_STEPS)
        self._dropped_uids: set[str] = set()

    async def run(self) -> None:
        if not self._records.is_enabled:
            log.warning("Images are not recorded, since %s", NO_DATABASE_MESSAGE)
            return
        retention_interval = max(CHECK_INTERVAL_SECONDS, min(self._settings.purge_interval, self._drain_delay))
        await asyncio.gather(
            _repeat_task(self._drain_outboxes, CHECK_INTERVAL_SECONDS),
            _repeat_task(self._drop_erased_streams, CHECK_INTERVAL_SECONDS),
            _repeat_task(self._enforce_retention, retention_interval),
        )

    async def _drain_outboxes(self) -> None:
        for stream in await self._store.list_streams():
            if self._is_drain_due(stream):
                with suppress(GoneError, UnavailableError):
                    await self._records.drain_outbox(stream)

    def _is_drain_due(self, stream: Stream) -> bool:
        state = stream.record_outbox
        return (
            state.has_stale_vectors
            or state.image_count >= DRAIN_IMAGE_COUNT
            or state.byte_count >= self._drain_bytes
            or state.get_wait_seconds(time.time()) >= self._drain_delay
        )

    async def _drop_erased_streams(self) -> None:
        """Drops each database twice: at once, and again when no request that could recreate it is still running."""
        erased_uids = await record_outbox.read_erased_uids(self._store.connection)
        self._dropped_uids &= erased_uids.keys()
        final_uids = {uid for uid, erased_at in erased_uids.items() if time.time() - erased_at > TOMBSTONE_TTL_SECONDS}
        if due_uids := erased_uids.keys() - self._dropped_uids | final_uids:
            for uid in due_uids - {stream.uid for stream in await self._store.list_streams()}:
                await self._records.drop_records(uid)
                self._dropped_uids.add(uid)
            for uid in final_uids:
                await record_outbox.remove_erased_uid(self._store.connection, uid)

    async def _enforce_retention(self) -> None:
        client, sizes = self._records.client, {}
        for uid in await client.list_uids():
            with suppress(UnavailableError):  # one damaged database must not stop the others
                sizes[uid] = await client.run_transaction(uid, lambda session: session.writer.measure_size())
        max_bytes = compute_size_limit(sizes.values(), self._settings.max_record_bytes)
        for uid in sizes:
            with suppress(UnavailableError):
                await client.run_work(partial(self._delete_expired, uid=uid, max_bytes=max_bytes), None)

    def _delete_expired(self, database: Database, uid: str, max_bytes: int) -> None:
        step = self._settings.record_ttl / RETENTION_STEPS
        min_arrival_time = (time.time() - self._settings.record_ttl) // step * step
        database.delete_expired(uid, min_arrival_time, max_bytes, self._settings.max_record_vectors)
        database.purge_erased_rows(uid)


def compute_size_limit(sizes: Collection[int], total_bytes: int) -> int:
    """Returns the largest limit for each stream under which `sizes` fit in `total_bytes`. Small ones lose nothing."""
    remaining_bytes = total_bytes
    for index, size in enumerate(sorted(sizes)):
        if size > (share := remaining_bytes // (len(sizes) - index)):
            return share
        remaining_bytes -= size
    return total_bytes


async def _repeat_task(task: Callable[[], Awaitable[None]], interval_seconds: float) -> None:
    while True:
        await asyncio.sleep(interval_seconds)
        try:
            await task()
        except (*REDIS_ERRORS, FatalError, UnavailableError):
            pass  # the outage is logged elsewhere, and the work outlasts it
        except Exception:
            log.exception("The maintenance of image records failed")
            await asyncio.sleep(RETRY_DELAY_SECONDS)
