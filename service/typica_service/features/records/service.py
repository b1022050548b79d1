"""Drains the outboxes into the record database, and runs queries on it.

A query drains its stream first. So it sees every acknowledged batch, and the background drain can wait until it has
enough rows to fill whole pages: a small transaction writes a hundred times its rows.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from typica_service.domain.errors import ConflictError, GoneError, UnavailableError
from typica_service.features.records.similarity_index import SimilarityIndex
from typica_service.storage.database.client import TIMEOUT_SECONDS, DatabaseClient
from typica_service.storage.repositories import record_outbox
from typica_service.storage.repositories.record_outbox import OutboxHead
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore

if TYPE_CHECKING:
    from typica_service.storage.database.database import Session

NO_DATABASE_MESSAGE = (
    "image records need a database that every API process shares: with an outside Redis, set TYPICA_DATABASE_URL to "
    "a PostgreSQL server"
)


class RecordService:
    def __init__(self, store: StreamStore, client: DatabaseClient | None) -> None:
        self.store = store
        self.similarity_index = SimilarityIndex()
        self._client = client
        self._drain_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def is_enabled(self) -> bool:
        return self._client is not None

    @property
    def client(self) -> DatabaseClient:
        if self._client is None:
            raise ConflictError(NO_DATABASE_MESSAGE)
        return self._client

    async def run_query[Result](self, stream: Stream, query: Callable[[Session], Result]) -> Result:
        await self.drain_outbox(stream)
        return await self.client.run_transaction(stream.uid, query)

    async def drain_outbox(self, stream: Stream) -> None:
        """Returns once the database reflects `stream`. Any number of processes may drain at once, or be killed."""
        client, state = self.client, stream.record_outbox
        if not (state.entry_count or state.has_stale_vectors):
            return
        target_count = state.drained_count + state.entry_count
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), self._drain_locks.setdefault(stream.uid, asyncio.Lock()):
                current = await self.store.get_stream(stream.name, uid=stream.uid)
                while (state := current.record_outbox).has_stale_vectors or (
                    state.entry_count and state.drained_count < target_count
                ):
                    current = await self._drain_head(client, current)
        except TimeoutError:
            raise UnavailableError(f"the record database is {state.image_count} images behind") from None

    async def drop_records(self, uid: str) -> None:
        self.similarity_index.evict_stream(uid)
        await self.client.run_work(lambda database: database.drop_database(uid))

    async def _drain_head(self, client: DatabaseClient, stream: Stream) -> Stream:
        head = await record_outbox.read_head(self.store.connection, stream)
        await client.run_transaction(stream.uid, partial(_write_head, stream=stream, head=head), is_write=True)
        if stream.record_outbox.has_stale_vectors:
            self.similarity_index.evict_stream(stream.uid)
        remove_head = partial(record_outbox.remove_head, head=head, read_from=stream)
        try:
            return await self.store.update_stream(stream.name, remove_head, uid=stream.uid)
        except GoneError:  # the write may have created the database again
            await self.drop_records(stream.uid)
            raise


def _write_head(session: Session, stream: Stream, head: OutboxHead) -> None:
    session.writer.erase_vectors_before(stream.record_outbox.min_vector_position)
    session.writer.insert_entries(head.entries, head.vector_batches)
