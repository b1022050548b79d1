"""The outbox of image records. A batch's commit appends to it, and `features.records.service` drains it into SQL."""

import time
from typing import NamedTuple

from typica_service.domain.errors import QueueFullError
from typica_service.domain.limits import MIB
from typica_service.domain.structs import replace
from typica_service.storage import keys
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.image_records import OutboxEntry, VectorBatch
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

# Approximate limits of one drain step. The entry limit is within the size of Lua's stack.
MAX_HEAD_ENTRIES, MAX_HEAD_IMAGES, MAX_HEAD_BYTES = 4096, 16_384, 8 * MIB


class OutboxHead(NamedTuple):
    """The oldest entries of an outbox."""

    entries: list[OutboxEntry]
    vector_batches: dict[int, VectorBatch]  # by batch id
    byte_count: int


@declare_keys
def list_keys(stream: Stream) -> list[str]:
    return [stream.keys.record_outbox, stream.keys.outbox_vectors]


def set_enabled(transaction: Transaction, is_enabled: bool) -> None:
    if (state := transaction.stream.record_outbox).is_enabled != is_enabled:
        transaction.update_parts(record_outbox=replace(state, is_enabled=is_enabled))


def require_capacity(stream: Stream, max_bytes: int) -> None:
    if stream.record_outbox.byte_count >= max_bytes:
        raise QueueFullError(
            f"the records of {stream.record_outbox.image_count} images are waiting for the record database, which is "
            "the limit (max_record_backlog_bytes)"
        )


def append_entry(transaction: Transaction, entry: OutboxEntry, vectors: VectorBatch | None) -> None:
    stream_keys, state = transaction.stream.keys, transaction.stream.record_outbox
    if vectors:
        transaction.add_command("HSET", stream_keys.outbox_vectors, entry.batch_id, vector_data := vectors.to_bytes())
        entry = replace(entry, vector_byte_count=len(vector_data))
    transaction.add_command("RPUSH", stream_keys.record_outbox, data := entry.to_bytes())
    state = replace(
        state,
        entry_count=state.entry_count + 1,
        image_count=state.image_count + entry.image_count,
        byte_count=state.byte_count + len(data) + entry.vector_byte_count,
        waiting_since=state.waiting_since if state.entry_count else int(entry.arrival_time),
    )
    transaction.update_parts(record_outbox=state)


async def read_head(connection: RedisConnection, stream: Stream) -> OutboxHead:
    """Returns later entries, or none, if another process has drained the outbox since `stream` was loaded."""
    if not (state := stream.record_outbox).entry_count:
        return OutboxHead([], {}, 0)
    fraction = min(1, MAX_HEAD_IMAGES / state.image_count, MAX_HEAD_BYTES / state.byte_count)
    entry_count = min(MAX_HEAD_ENTRIES, max(1, int(state.entry_count * fraction)))
    items = await connection.read_list(stream.keys.record_outbox, entry_count, 0)  # one page, so that it has no gap
    entries = [OutboxEntry.from_bytes(item) for item in items]
    vector_batches = {}
    if batch_ids := [entry.batch_id for entry in entries if entry.vector_byte_count]:
        values = await (await connection.get_client()).hmget(stream.keys.outbox_vectors, batch_ids)
        vector_batches = {id: VectorBatch.from_bytes(data) for id, data in zip(batch_ids, values, strict=True) if data}
    return OutboxHead(entries, vector_batches, sum(map(len, items)) + sum(entry.vector_byte_count for entry in entries))


def remove_head(transaction: Transaction, head: OutboxHead, read_from: Stream) -> None:
    """Call once the database holds `head`. Does nothing if another process has drained since `read_from` was loaded."""
    stream_keys, state, previous = transaction.stream.keys, transaction.stream.record_outbox, read_from.record_outbox
    if state.drained_count != previous.drained_count:
        return
    if head.entries:
        transaction.add_command("LTRIM", stream_keys.record_outbox, len(head.entries), -1)
    if head.vector_batches:
        transaction.add_command("HDEL", stream_keys.outbox_vectors, *head.vector_batches)
    state = replace(
        state,
        entry_count=state.entry_count - len(head.entries),
        image_count=state.image_count - sum(entry.image_count for entry in head.entries),
        byte_count=state.byte_count - head.byte_count,
        waiting_since=int(head.entries[-1].arrival_time) if head.entries else state.waiting_since,
        drained_count=state.drained_count + len(head.entries),
        has_stale_vectors=state.has_stale_vectors and state.min_vector_position != previous.min_vector_position,
    )
    transaction.update_parts(record_outbox=state)


def discard_vectors(transaction: Transaction) -> None:
    """Deletes the outbox's vectors, and makes the next drain delete the database's."""
    stream = transaction.stream
    if (state := stream.record_outbox).has_records:
        transaction.delete_keys([stream.keys.outbox_vectors])
        state = replace(state, min_vector_position=stream.ingest.image_count, has_stale_vectors=True)
        transaction.update_parts(record_outbox=state)


async def add_erased_uid(connection: RedisConnection, stream: Stream) -> None:
    """Call before the commit that erases `stream`, so that its database is dropped even after a crash or an outage."""
    if stream.record_outbox.has_records:
        await connection.write_despite_oom("ZADD", keys.ERASED_UIDS, repr(time.time()), stream.uid)


async def read_erased_uids(connection: RedisConnection) -> dict[str, float]:
    """Returns the time of each erasure, by uid. An erasure whose commit failed is included."""
    members = await (await connection.get_client()).zrange(keys.ERASED_UIDS, 0, -1, withscores=True)
    return {uid.decode(): erased_at for uid, erased_at in members}


async def remove_erased_uid(connection: RedisConnection, uid: str) -> None:
    await (await connection.get_client()).zrem(keys.ERASED_UIDS, uid)
