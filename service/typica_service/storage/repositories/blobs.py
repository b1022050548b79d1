"""Published models, which are too large to be parts of a stream's state."""

from collections.abc import Iterator
from typing import get_args

from typica_service.domain.structs import replace
from typica_service.storage.connection import RedisConnection
from typica_service.storage.keys import BlobName
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_UNPINNED_SNAPSHOTS = 3  # lets a client finish a job on the version that it started with


@declare_keys
def list_keys(stream: Stream) -> Iterator[str]:
    yield from (stream.keys.get_blob_key("model", snapshot.version) for snapshot in stream.training.snapshots)
    yield from (stream.keys.get_blob_key("patches", environment) for environment in stream.inspection.banks)
    for name in get_args(BlobName.__value__):
        yield from (stream.keys.get_blob_key(name), stream.keys.get_staging_key(name))


async def read_blob(connection: RedisConnection, stream: Stream, name: BlobName, index: int | None = None) -> bytes:
    """Returns b"" if the blob does not exist."""
    client = await connection.get_client()
    return b"".join(await client.lrange(stream.keys.get_blob_key(name, index), 0, -1))


def install_blob(transaction: Transaction, name: BlobName, index: int | None = None) -> None:
    """Publishes the blob that `Lease.commit_edit` has staged under `name`."""
    keys = transaction.stream.keys
    transaction.rename_key(keys.get_staging_key(name), keys.get_blob_key(name, index))
    transaction.add_command("PERSIST", keys.get_blob_key(name, index))


def write_blob(transaction: Transaction, name: BlobName, index: int, blob: bytes) -> None:
    """Publishes `blob` without staging, so it must be small enough for one commit."""
    delete_blob(transaction, name, index)
    transaction.add_command("RPUSH", transaction.stream.keys.get_blob_key(name, index), blob)


def delete_blob(transaction: Transaction, name: BlobName, index: int | None = None) -> None:
    transaction.delete_keys([transaction.stream.keys.get_blob_key(name, index)])


def prune_snapshots(transaction: Transaction) -> None:
    """Deletes the model versions that are neither pinned nor among the latest."""
    stream = transaction.stream
    oldest_kept_version = (stream.model_version or 0) - MAX_UNPINNED_SNAPSHOTS + 1
    kept = []
    for snapshot in stream.training.snapshots:
        if snapshot.version >= oldest_kept_version or snapshot.version in stream.pins.versions:
            kept.append(snapshot)
        else:
            delete_blob(transaction, "model", snapshot.version)
    transaction.update_parts(training=replace(stream.training, snapshots=tuple(kept)))
