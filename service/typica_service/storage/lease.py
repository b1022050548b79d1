"""The exclusive right to train one stream. It guards every write of a worker, so one that lost it publishes nothing."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from typica_service.domain.limits import MIB
from typica_service.storage.connection import RedisConnection
from typica_service.storage.keys import BlobName
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction, retry_on_conflict

BLOB_CHUNK_BYTES = 2 * MIB  # one large synced write would stall every stream
STAGING_TTL_SECONDS = 600


class LeaseLostError(Exception):
    """The lease expired, or its stream was erased."""


class Lease:
    def __init__(self, store: StreamStore, stream: Stream, ttl: float) -> None:
        self._store = store
        self._stream = stream
        self._ttl = ttl
        self._fencing_token = uuid.uuid4().hex
        self.progress = 0.0  # of the running job, in 0..1; stored by each renewal

    @classmethod
    async def try_acquire(cls, store: StreamStore, stream: Stream, ttl: float) -> Self | None:
        lease = cls(store, stream, ttl)
        transaction = Transaction(stream)
        transaction.require_field(stream.keys.lease, "token")
        transaction.require_same_revision()
        lease._write_token(transaction)
        return lease if await transaction.commit(store.connection) else None

    async def load_stream(self) -> Stream:
        stream = await self._store.find_stream(self._stream.name)
        if stream is None or stream.uid != self._stream.uid:
            raise LeaseLostError
        return stream

    async def renew(self) -> None:
        transaction = self._begin_transaction(self._stream)
        self._write_token(transaction)
        await self._commit_or_raise(transaction)

    async def release(self) -> None:
        transaction = self._begin_transaction(self._stream)
        transaction.delete_keys([self._stream.keys.lease])
        await transaction.commit(self._store.connection)

    async def commit_edit(
        self, edit: Callable[[Transaction], None], blobs: Mapping[BlobName, bytes] = {}, *, exclusive: bool = False
    ) -> None:
        """Stages `blobs` for `blobs.install_blob`, then commits `edit`, calling it again after each conflict.

        By default only a user's change conflicts. An edit that writes any part but `training` must be `exclusive`,
        so that an arriving batch conflicts too.
        """
        for name, blob in blobs.items():
            await self._stage_blob(name, blob)
        async for _ in retry_on_conflict():
            transaction = self._begin_transaction(await self.load_stream())
            if exclusive:
                transaction.require_same_version()
            else:
                transaction.require_same_revision()
            edit(transaction)
            if await transaction.commit(self._store.connection):
                return
            await self.renew()

    async def _stage_blob(self, name: BlobName, blob: bytes) -> None:
        key = self._stream.keys.get_staging_key(name)
        for offset in range(0, len(blob), BLOB_CHUNK_BYTES):
            transaction = self._begin_transaction(self._stream)
            if not offset:
                transaction.delete_keys([key])
            transaction.add_command("RPUSH", key, blob[offset : offset + BLOB_CHUNK_BYTES])
            transaction.set_ttl(key, STAGING_TTL_SECONDS)
            await self._commit_or_raise(transaction)

    def _begin_transaction(self, stream: Stream) -> Transaction:
        transaction = Transaction(stream)
        transaction.require_field(stream.keys.lease, "token", self._fencing_token)
        return transaction

    def _write_token(self, transaction: Transaction) -> None:
        key = self._stream.keys.lease
        transaction.add_command("HSET", key, "token", self._fencing_token, "progress", f"{self.progress:.3f}")
        transaction.set_ttl(key, self._ttl)

    async def _commit_or_raise(self, transaction: Transaction) -> None:
        if not await transaction.commit(self._store.connection):
            raise LeaseLostError


async def read_job_progress(connection: RedisConnection, streams: Sequence[Stream]) -> dict[str, float]:
    """Returns the progress of each running job, by its stream's uid."""
    values = await connection.run_pipeline([("HGET", stream.keys.lease, "progress") for stream in streams])
    return {stream.uid: float(value) for stream, value in zip(streams, values, strict=True) if value}
