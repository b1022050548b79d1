"""Records when Redis's append-only file (AOF) comes to contain deleted images. `aof_purger` acts on the entries.

The log is a sorted set. A member holds the time at which its images leave Redis. Its score is the time from which
`TYPICA_PURGE_INTERVAL` counts. A cluster keeps the set on another node than the stream, so an entry cannot be part of
the stream's commit. It is written before the commit: a crash can then leave a redundant entry, but never omit one.
"""

import time
from contextlib import nullcontext, suppress
from typing import NamedTuple

from typica_service.storage import keys
from typica_service.storage.connection import REDIS_ERRORS, RedisConnection

IMMEDIATELY = 0.0  # the score of a deletion that a user requested: an erasure, or `learn: off`
MAX_COMMIT_SECONDS = 10.0  # longer than a commit can take before its writer times out


class PurgeEntry(NamedTuple):
    deleted_at: float
    key: str = ""

    def __str__(self) -> str:
        return f"{self.deleted_at!r} {self.key}"

    @classmethod
    def from_bytes(cls, member: bytes) -> PurgeEntry:
        deleted_at, _, key = member.decode().partition(" ")
        return cls(float(deleted_at), key)


class PurgeLog:
    """The entries of one transaction."""

    def __init__(self) -> None:
        self._expiry_scores: dict[PurgeEntry, float] = {}
        self._cancelled_entries: list[PurgeEntry] = []
        self._deletion_score: float | None = None  # for the images that the commit itself deletes
        self._provisional_entry = PurgeEntry(0)

    def record_expiry(self, entry: PurgeEntry, score: float) -> None:
        """Records images that Redis will expire at `entry.deleted_at`."""
        self._expiry_scores[entry] = score

    def record_deletion(self, score: float, instead_of: PurgeEntry | None = None) -> None:
        """Records that the commit deletes images. `instead_of` is their expiry entry, which becomes redundant."""
        self._deletion_score = score if self._deletion_score is None else min(score, self._deletion_score)
        if instead_of:
            self._cancelled_entries.append(instead_of)

    async def write_before_commit(self, connection: RedisConnection) -> None:
        scores = {str(entry): score for entry, score in self._expiry_scores.items()}
        if self._deletion_score is not None:
            self._provisional_entry = PurgeEntry(time.time() + MAX_COMMIT_SECONDS)
            scores[str(self._provisional_entry)] = self._deletion_score
        if scores:
            await self._add_entries(connection, scores)

    async def write_after_commit(self, connection: RedisConnection, *, committed: bool) -> None:
        """Replaces the provisional entry with the exact deletion time.

        After an outage the provisional entry triggers the purge a little later. A deletion that a user requested raises
        instead, because its reply would claim a purge that is not yet due.
        """
        if self._deletion_score is None:
            return
        with nullcontext() if self._deletion_score == IMMEDIATELY else suppress(*REDIS_ERRORS):
            redundant_entries = [self._provisional_entry]
            if committed:
                await self._add_entries(connection, {str(PurgeEntry(time.time())): self._deletion_score})
                redundant_entries += [entry for entry in self._cancelled_entries if entry not in self._expiry_scores]
            await (await connection.get_client()).zrem(keys.PURGE_LOG, *map(str, redundant_entries))

    async def _add_entries(self, connection: RedisConnection, scores: dict[str, float]) -> None:
        if self._deletion_score == IMMEDIATELY:
            arguments = [argument for member, score in scores.items() for argument in (repr(score), member)]
            await connection.write_despite_oom("ZADD", keys.PURGE_LOG, "LT", *arguments)
        else:
            await (await connection.get_client()).zadd(keys.PURGE_LOG, scores, lt=True)
