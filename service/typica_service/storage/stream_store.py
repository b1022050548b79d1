"""Loads, creates, updates and erases streams. A cached copy may be stale: every commit checks its version."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from cachetools import LRUCache

from typica_models.detection import Tracker
from typica_service.domain.errors import ConflictError, GoneError, NotFoundError
from typica_service.domain.options import StreamOptions, merge_options
from typica_service.domain.settings import Settings
from typica_service.domain.structs import replace
from typica_service.storage import keys, repositories, retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.format_version import FORMAT_VERSION
from typica_service.storage.migrations import MIGRATIONS
from typica_service.storage.purge_log import IMMEDIATELY
from typica_service.storage.records.streams import StreamConfig
from typica_service.storage.repositories import record_outbox, reservoirs, withheld_batches
from typica_service.storage.stream import TRACKER_PREFIX, Stream
from typica_service.storage.transaction import Transaction, retry_on_conflict

ERASED_VERSION = -1
TOMBSTONE_TTL_SECONDS = 3600  # outlasts any request that read the stream's uid before the erasure


class StreamStore:
    def __init__(self, connection: RedisConnection, settings: Settings) -> None:
        self.connection = connection
        self._max_streams = settings.max_streams
        self._default_learn_mode = settings.learn
        self._cache: LRUCache[str, Stream] = LRUCache(self._max_streams)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def get_lock(self, name: str) -> asyncio.Lock:
        """Avoids conflicts within this process. Correctness depends only on the commit's guards."""
        return self._locks.setdefault(name, asyncio.Lock())

    def get_cached(self, name: str) -> Stream | None:
        return self._cache.get(name)

    async def get_stream(self, name: str, *, with_tracker: bool = False, uid: str | None = None) -> Stream:
        """If `uid` is given, raises GoneError unless the stream has that uid."""
        stream = await self.find_stream(name, with_tracker=with_tracker)
        if uid is not None and (stream is None or stream.uid != uid):
            raise GoneError(f"stream {name!r} with uid {uid!r} has been erased")
        if stream is None:
            raise NotFoundError(f"there is no stream {name!r}; its first batch creates it")
        return stream

    async def find_stream(self, name: str, *, with_tracker: bool = False) -> Stream | None:
        """Returns the current version of the stream, or None if there is no such stream."""
        if (cached := self.get_cached(name)) and (stream := await self._reload_stream(cached, with_tracker)):
            return stream
        self._cache.pop(name, None)
        client = await self.connection.get_client()
        uid = await client.hget(keys.STREAM_UIDS, name)
        return await self._reload_stream(Stream.create_empty(name, uid.decode()), with_tracker) if uid else None

    async def list_names(self) -> list[str]:
        client = await self.connection.get_client()
        names = sorted(name.decode() for name in await client.hkeys(keys.STREAM_UIDS))
        for name in self._cache.keys() - names:
            del self._cache[name]
        return names

    async def list_streams(self) -> list[Stream]:
        """Returns all streams, sorted by name. One round trip checks which cached copies are current."""
        names = await self.list_names()
        cached = [stream for name in names if (stream := self.get_cached(name))]
        versions = await self.connection.run_pipeline([("HGET", stream.keys.state, "version") for stream in cached])
        current = {
            stream.name: stream
            for stream, version in zip(cached, versions, strict=True)
            if int(version or 0) == stream.version
        }
        return [stream for name in names if (stream := current.get(name) or await self.find_stream(name))]

    async def get_default_options(self, name: str) -> StreamOptions:
        """Returns the options of a new stream.

        It inherits `learn` from an erased stream of the same name, so that a sender that is still running cannot
        switch the storing of images back on.
        """
        client = await self.connection.get_client()
        inherited = await client.hget(keys.INHERITED_LEARN_MODES, _hash_name(name))
        if inherited and self._default_learn_mode != "off":
            return merge_options(StreamOptions(), {"learn": inherited.decode()})
        return StreamOptions(learn=self._default_learn_mode)

    async def get_config(self, name: str) -> StreamConfig:
        """Returns the stream's configuration, or the one that it would be created with."""
        stream = await self.find_stream(name)
        return stream.config if stream else StreamConfig(name, await self.get_default_options(name))

    async def find_or_create(self, name: str, options: StreamOptions, *, with_tracker: bool = False) -> Stream:
        async for _ in retry_on_conflict():
            if stream := await self.find_stream(name, with_tracker=with_tracker):
                break
            uid = await self.connection.run_script(
                "claim_name", [keys.STREAM_UIDS], name, secrets.token_hex(8), self._max_streams
            )
            if uid is None:
                raise ConflictError(
                    f"the limit of {self._max_streams} streams is reached; erase one, or raise TYPICA_MAX_STREAMS"
                )
            transaction = Transaction(Stream.create_empty(name, uid.decode()))
            transaction.update_parts(config=StreamConfig(name, options, created_at=time.time(), backbone_vector="unit"))
            transaction.add_command("HSET", transaction.stream.keys.state, "format", FORMAT_VERSION)
            transaction.increment_revision()
            await self.commit_transaction(transaction)
        assert stream
        return stream

    async def commit_transaction(self, transaction: Transaction) -> bool:
        """Returns False, and writes nothing, if the stream has changed since the transaction read it."""
        transaction.require_same_version()
        if is_committed := await transaction.commit(self.connection):
            self._cache[transaction.stream.name] = transaction.stream
        return is_committed

    async def update_stream(
        self,
        name: str,
        edit: Callable[[Transaction], Awaitable[None] | None],
        *,
        with_tracker: bool = False,
        uid: str | None = None,
    ) -> Stream:
        """Commits `edit`, calling it again on the reloaded stream after each conflict."""
        async with self.get_lock(name):
            async for _ in retry_on_conflict():
                transaction = Transaction(await self.get_stream(name, with_tracker=with_tracker, uid=uid))
                if awaitable := edit(transaction):
                    await awaitable
                if await self.commit_transaction(transaction):
                    break
        return transaction.stream

    async def erase_stream(self, name: str) -> Stream:
        """Deletes every key of the stream and leaves a tombstone. Returns the stream as it was."""

        async def delete_keys(transaction: Transaction) -> None:
            stream, now, client = transaction.stream, time.time(), await self.connection.get_client()
            if stream.options.learn == "auto":
                await client.hdel(keys.INHERITED_LEARN_MODES, _hash_name(name))
            else:
                await self.connection.write_despite_oom(
                    "HSET", keys.INHERITED_LEARN_MODES, _hash_name(name), stream.options.learn
                )
            await record_outbox.add_erased_uid(self.connection, stream)
            retention.discard_keys(transaction, stream.expiries.by_key, now)
            for environment in stream.environments:
                reservoirs.delete_images(transaction, environment, now)
                withheld_batches.discard_batches(transaction, environment, now)
            transaction.stream = stream  # drops the updates of parts, since no part remains
            transaction.delete_keys([stream.keys.state, stream.keys.part_versions, stream.keys.lease])
            transaction.delete_keys(repositories.list_stream_keys(stream))
            transaction.add_command("HSET", stream.keys.state, "version", ERASED_VERSION)
            transaction.purge_log.record_deletion(IMMEDIATELY)

        stream = await self.update_stream(name, delete_keys)
        await self._release_stream_name(stream)
        return stream

    async def _release_stream_name(self, stream: Stream) -> None:
        """The name may be on another cluster node than the stream, so any reader of the tombstone finishes this."""
        self._cache.pop(stream.name, None)
        await self.connection.run_script("release_name", [keys.STREAM_UIDS], stream.name, stream.uid)
        client = await self.connection.get_client()
        await client.expire(stream.keys.state, TOMBSTONE_TTL_SECONDS)

    async def _reload_stream(self, cached: Stream, with_tracker: bool) -> Stream | None:
        """Reads the parts that changed after `cached.version`. Returns None if that stream no longer exists."""
        version, revision, format_version, names_and_values = await self.connection.run_script(
            "load",
            [cached.keys.state, cached.keys.part_versions],
            cached.version,
            cached.tracker_version if with_tracker else -1,
            TRACKER_PREFIX,
        )
        if version == ERASED_VERSION:
            await self._release_stream_name(cached)
        if version < max(cached.version, 1):  # also after Redis has been restored to an earlier state
            return None
        if format_version < FORMAT_VERSION:
            empty_stream = Stream.create_empty(cached.name, cached.uid)
            async with self.get_lock(cached.keys.state):
                await MIGRATIONS[format_version](self.connection, empty_stream)
            return await self._reload_stream(empty_stream, with_tracker)

        parts = {name.decode(): data for name, data in zip(names_and_values[::2], names_and_values[1::2], strict=True)}
        stream = cached.with_parts({name: data for name, data in parts.items() if data})
        stream = replace(stream, version=version, revision=revision)
        if with_tracker and version > cached.tracker_version:
            stream = _update_tracker(stream, parts)
        self._cache[stream.name] = stream
        return stream


def _update_tracker(stream: Stream, parts: dict[str, bytes | None]) -> Stream:
    """`parts` names every stored tracker part, with None for an unchanged one. An absent part has been deleted."""
    tracker = stream.tracker or Tracker()
    names = frozenset(name for name in parts if name.startswith(TRACKER_PREFIX))
    changed = {name: data for name in names if (data := parts[name])}
    changed |= dict.fromkeys(stream.tracker_part_names - names, b"")
    if changed:
        tracker = tracker.apply_changes({name.removeprefix(TRACKER_PREFIX): data for name, data in changed.items()})
    return replace(stream, tracker=tracker, tracker_version=stream.version, tracker_part_names=names)


def _hash_name(name: str) -> bytes:
    return hashlib.blake2b(name.encode(), digest_size=16).digest()
