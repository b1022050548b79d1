"""A change to one stream, built in memory and then applied atomically."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Unpack

from typica_client.replies import Event
from typica_service.domain.errors import UnavailableError
from typica_service.domain.structs import replace
from typica_service.storage import keys
from typica_service.storage.connection import Argument, RedisConnection
from typica_service.storage.purge_log import MAX_COMMIT_SECONDS, PurgeLog
from typica_service.storage.records.environments import Environment
from typica_service.storage.stream import Stream, StreamChanges

LARGE_VALUE_BYTES = 4 << 20  # redis-py sends a memoryview without copying, and copies any other value twice
MAX_MERGED_ARGUMENTS = 1000  # in one command; well within the size of Lua's stack
MAX_ATTEMPTS = 200
BACKOFF_STEP_SECONDS, MAX_BACKOFF_SECONDS = 0.001, 0.02

type PendingValues = Mapping[tuple[str, Argument], bytes]
NO_PENDING_VALUES: PendingValues = {}


async def retry_on_conflict() -> AsyncIterator[int]:
    """Yields the attempt numbers of a compare-and-set loop. One writer wins each conflict, so all make progress."""
    for attempt in range(MAX_ATTEMPTS):
        yield attempt
        if attempt:
            await asyncio.sleep(random.uniform(0, min(BACKOFF_STEP_SECONDS * attempt, MAX_BACKOFF_SECONDS)))
    raise UnavailableError("too many senders are changing this stream at once")


class Transaction:
    def __init__(self, stream: Stream) -> None:
        self.initial_stream = stream
        self.stream = stream
        """The stream as it will be after the commit."""
        self.purge_log = PurgeLog()
        self.pending_values: dict[tuple[str, Argument], bytes] = {}
        """Uncommitted entries of hashes, so that a later batch in this transaction can read an earlier one."""
        self.new_events: list[Event] = []
        """The events that this transaction adds."""
        self._key_indices = {stream.keys.state: 1, stream.keys.part_versions: 2}
        self._guards: list[Argument] = []
        self._commands: list[list[Argument]] = []
        self._last_commands: dict[str, list[Argument]] = {}  # by key
        self._expiry_commands: dict[str, list[Argument]] = {}  # by key
        self._earliest_deadline = math.inf  # of the images that this transaction writes to disk
        self._wake_message: tuple[Argument, ...] = ()

    def update_parts(self, **changes: Unpack[StreamChanges]) -> None:
        self.stream = replace(self.stream, **changes)

    def put_environment(self, environment: Environment) -> None:
        self.stream = replace(self.stream, environments={**self.stream.environments, environment.id: environment})

    def require_field(self, key: str, field: Argument, value: Argument = "") -> None:
        """Commits only if `field` of the hash `key` equals `value`; by default, only if it is absent."""
        self._guards += self._register_key(key), field, value

    def require_same_version(self) -> None:
        self.require_field(self.initial_stream.keys.state, "version", self.initial_stream.version or "")

    def require_same_revision(self) -> None:
        """Weaker than `require_same_version`: batches may have been committed since the stream was read."""
        self.require_field(self.initial_stream.keys.state, "revision", self.initial_stream.revision)

    def increment_revision(self) -> None:
        """Increments the stream's revision, which fails every transaction that called `require_same_revision`."""
        self.stream = replace(self.stream, revision=self.stream.revision + 1)
        self.add_command("HSET", self.stream.keys.state, "revision", self.stream.revision)

    def add_command(self, command: str, key: str, *arguments: Argument, durable: bool = True) -> None:
        """Queues a Redis command. Unless `durable`, it is not written to disk, and a restart of Redis undoes it."""
        prefix: list[Argument] = [int(durable), command, self._register_key(key)]
        queued = self._last_commands.get(key, [])
        if command != "HSET" or queued[:3] != prefix or len(queued) > MAX_MERGED_ARGUMENTS:
            queued = self._last_commands[key] = prefix
            self._commands.append(queued)
        queued += arguments
        if arguments and isinstance(value := queued[-1], bytes) and len(value) > LARGE_VALUE_BYTES:
            queued[-1] = memoryview(value)

    def set_ttl(self, key: str, seconds: float) -> None:
        """Expires `key` `seconds` after the commit. For a key that holds images, use `expire_images_at`."""
        self._expiry_commands[key] = [1, "PEXPIRE", self._register_key(key), max(1, int(seconds * 1000))]

    def expire_images_at(self, key: str, deadline: float, *, durable: bool = True) -> None:
        """Expires `key` at the Unix time `deadline`. Runs once, after all commands, however many batches call it."""
        self._expiry_commands[key] = [int(durable), "PEXPIREAT", self._register_key(key), int(deadline * 1000)]
        if durable:
            self._earliest_deadline = min(self._earliest_deadline, deadline)

    def delete_keys(self, keys: Iterable[str]) -> None:
        """For keys that hold images, use `retention.discard_keys`."""
        for key in keys:
            self.add_command("UNLINK", key)
            self._expiry_commands.pop(key, None)

    def rename_key(self, key: str, target: str) -> None:
        self._register_key(target)
        self._last_commands.pop(target, None)
        self.add_command("RENAME", key, target)

    def wake_workers(self) -> None:
        self._wake_message = keys.WAKE_CHANNEL, self.stream.name

    async def commit(self, connection: RedisConnection) -> bool:
        """Returns True once the change is on disk and `stream` has its new version, or False if a guard failed."""
        changes = self.stream.serialize_changes(self.initial_stream)
        written = {name: part for name, part in changes.items() if part}
        deleted = [name for name in changes if name not in written]
        parts: list[Argument] = []
        for part in written.items():
            parts += part
        groups: list[Sequence[Argument]] = [self._guards, parts, deleted, self._wake_message, *self._commands]
        arguments: list[Argument] = []
        for group in (*groups, *self._expiry_commands.values()):
            arguments += len(group), *group

        if self._earliest_deadline < time.time() + MAX_COMMIT_SECONDS:
            # The images may reach the disk after the rewrite for their deadline, so they need an entry of their own.
            self.purge_log.record_deletion(self._earliest_deadline)
        await self.purge_log.write_before_commit(connection)
        version: int = await connection.run_script("commit", [*self._key_indices], *arguments)
        await self.purge_log.write_after_commit(connection, committed=version >= 0)
        if version > 0:
            self.stream = self.stream.with_committed_version(version, written, deleted)
        return version >= 0

    def _register_key(self, key: str) -> int:
        """Returns the 1-based index of `key` in the commit script's KEYS."""
        return self._key_indices.setdefault(key, len(self._key_indices) + 1)
