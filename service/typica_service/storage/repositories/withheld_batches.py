"""Labelled batches that wait, under `learn: approved`, for a user to review their environment.

Their expiry is in the `training` part, because the worker writes them and may write no other part.
"""

from collections.abc import Sequence

from typica_service.domain.structs import replace
from typica_service.storage.connection import RedisConnection
from typica_service.storage.purge_log import PurgeEntry
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.records.training import WithheldBatches
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


def get_records(stream: Stream, now: float) -> dict[int, WithheldBatches]:
    """Returns the records that have not expired, by environment."""
    return {id: record for id, record in stream.training.withheld.items() if record.expires_at > now}


async def read_batches(connection: RedisConnection, stream: Stream, environment: int) -> list[StoredBatch]:
    record, key = stream.training.withheld[environment], stream.keys.get_withheld_key(environment)
    return [
        StoredBatch.from_bytes(data) for data in await connection.read_list(key, record.batch_count, record.byte_count)
    ]


def add_batches(
    transaction: Transaction,
    environment: int,
    batches: Sequence[StoredBatch],
    now: float,
    expires_at: float,
    max_bytes: int,
) -> None:
    """Adds as many of `batches` as fit in `max_bytes`, which all environments share."""
    stream = transaction.stream
    key, records = stream.keys.get_withheld_key(environment), get_records(stream, now)
    record = records.get(environment) or WithheldBatches(expires_at)
    remaining_bytes = max_bytes - sum(other.byte_count for other in records.values())
    for data in (batch.to_bytes() for batch in batches):
        if (remaining_bytes := remaining_bytes - len(data)) >= 0:
            transaction.add_command("RPUSH", key, data)
            record = replace(record, batch_count=record.batch_count + 1, byte_count=record.byte_count + len(data))
    if record.batch_count:
        transaction.expire_images_at(key, record.expires_at)
        transaction.purge_log.record_expiry(PurgeEntry(record.expires_at, key), record.expires_at)
        transaction.update_parts(training=replace(stream.training, withheld=records | {environment: record}))


def discard_batches(transaction: Transaction, environment: int, now: float) -> None:
    stream = transaction.stream
    key, records = stream.keys.get_withheld_key(environment), get_records(stream, now)
    if record := records.pop(environment, None):
        transaction.delete_keys([key])
        transaction.purge_log.record_deletion(now, instead_of=PurgeEntry(record.expires_at, key))
        transaction.update_parts(training=replace(stream.training, withheld=records))
