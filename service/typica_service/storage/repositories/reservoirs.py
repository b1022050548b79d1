"""The images of each environment's reservoir.

A reservoir's expiry is in its own record and not in `storage.retention`, because the worker deletes the images and
may write only the `training` part.
"""

from collections.abc import Sequence

from typica_models.images import Pixels
from typica_service.domain.structs import replace
from typica_service.storage.connection import RedisConnection
from typica_service.storage.purge_log import PurgeEntry
from typica_service.storage.records.base import PackedArray
from typica_service.storage.records.environments import Reservoir
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


def append_images(
    transaction: Transaction, environment: int, reservoir: Reservoir, chunks: Sequence[Pixels], *, is_new: bool
) -> None:
    """Stores `chunks` and `reservoir`, whose totals already include them."""
    key = transaction.stream.keys.get_reservoir_key(environment, reservoir.serial)
    for chunk in chunks:
        transaction.add_command("RPUSH", key, PackedArray.from_numpy(chunk).to_bytes())
    transaction.put_environment(replace(transaction.stream.environments[environment], reservoir=reservoir))
    transaction.expire_images_at(key, reservoir.expires_at)
    if is_new:
        transaction.purge_log.record_expiry(PurgeEntry(reservoir.expires_at, key), reservoir.expires_at)


async def read_images(connection: RedisConnection, stream: Stream, environment: int) -> list[Pixels]:
    reservoir = stream.environments[environment].reservoir
    assert reservoir
    key = stream.keys.get_reservoir_key(environment, reservoir.serial)
    chunks = await connection.read_list(key, reservoir.chunk_count, reservoir.byte_count)
    return [PackedArray.from_bytes(chunk).to_numpy() for chunk in chunks]


def delete_images(transaction: Transaction, environment: int, now: float) -> None:
    """Deletes the reservoir's key. The caller must record the deletion in the stream's state."""
    if reservoir := transaction.stream.get_reservoir(environment, now):
        key = transaction.stream.keys.get_reservoir_key(environment, reservoir.serial)
        transaction.delete_keys([key])
        transaction.purge_log.record_deletion(now, instead_of=PurgeEntry(reservoir.expires_at, key))


def discard_reservoir(transaction: Transaction, environment: int, now: float) -> None:
    """Deletes the reservoir's key, and marks its record as expired."""
    if reservoir := transaction.stream.get_reservoir(environment, now):
        delete_images(transaction, environment, now)
        record = transaction.stream.environments[environment]
        transaction.put_environment(replace(record, reservoir=replace(reservoir, expires_at=0)))
