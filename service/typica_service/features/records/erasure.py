"""Erases records at a user's request. `maintenance` finishes whatever a crash or an outage interrupts."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from functools import partial

from typica_service.domain.errors import UnavailableError
from typica_service.domain.limits import MIB
from typica_service.features.records.service import RecordService
from typica_service.storage.aof_purger import REPLY_TIMEOUT_SECONDS
from typica_service.storage.connection import RedisConnection
from typica_service.storage.database.rows import ImageRow, RowFilter
from typica_service.storage.purge_log import IMMEDIATELY
from typica_service.storage.repositories import image_traces, reference_sets, thumbnails
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_IMMEDIATE_PURGE_BYTES = 128 * MIB  # a purge rewrites the whole database, so a larger one's erasures share one


async def erase_images(records: RecordService, stream: Stream, image_id: str) -> bool:
    """Erases every record with `image_id`. Returns whether the database's files are free of erased rows.

    The rows go last, so that a retry finds them again.
    """
    row_filter = RowFilter(image_id=image_id)
    if rows := await records.run_query(stream, lambda session: session.reader.read_newest(row_filter, None)):
        edit = partial(_erase_from_redis, connection=records.store.connection, image_id=image_id, rows=rows)
        await records.store.update_stream(stream.name, edit, uid=stream.uid)
        positions = [row.position for row in rows]
        await records.client.run_transaction(
            stream.uid, lambda session: session.writer.erase_positions(positions), is_write=True
        )
        records.similarity_index.evict_stream(stream.uid)
    return await _wait_for_purge(_purge_rows(records, stream))


async def erase_vectors(records: RecordService, stream: Stream) -> None:
    """Call after `learn: off` has been committed."""

    async def drain_and_purge() -> bool:
        await records.drain_outbox(stream)
        return await _purge_rows(records, stream)

    if records.is_enabled and stream.record_outbox.has_stale_vectors:
        await _wait_for_purge(drain_and_purge())


async def erase_stream_records(records: RecordService, stream: Stream) -> bool:
    """Call after `stream` has been erased from Redis. Returns whether its records have left the disk."""

    async def drop_database() -> bool:
        await records.drop_records(stream.uid)
        return True

    return not stream.record_outbox.has_records or (records.is_enabled and await _wait_for_purge(drop_database()))


async def _erase_from_redis(
    transaction: Transaction, connection: RedisConnection, image_id: str, rows: Sequence[ImageRow]
) -> None:
    now, positions = time.time(), {row.position for row in rows}
    thumbnails.delete_thumbnails(transaction, positions, now)
    await reference_sets.erase_content_vectors(transaction, connection, positions)
    await image_traces.erase_traces(transaction, connection, image_id, positions, {row.batch_id for row in rows}, now)
    transaction.purge_log.record_deletion(IMMEDIATELY)


async def _purge_rows(records: RecordService, stream: Stream) -> bool:
    return await records.client.run_work(
        lambda database: database.purge_erased_rows(stream.uid, MAX_IMMEDIATE_PURGE_BYTES)
    )


async def _wait_for_purge(purge: Awaitable[bool]) -> bool:
    try:
        return await asyncio.wait_for(purge, REPLY_TIMEOUT_SECONDS)
    except TimeoutError, UnavailableError:
        return False
