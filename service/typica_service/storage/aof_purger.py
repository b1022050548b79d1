"""Deleted images stay in Redis's append-only file (AOF) until it is rewritten. This task requests the rewrites."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from redis.exceptions import ConnectionError, ResponseError

from typica_service.domain.errors import FatalError
from typica_service.domain.settings import Settings
from typica_service.domain.timestamps import MAX_CLOCK_SKEW_SECONDS
from typica_service.storage import keys
from typica_service.storage.connection import REDIS_ERRORS, RedisConnection
from typica_service.storage.embedded import aof_copies, disk
from typica_service.storage.purge_log import IMMEDIATELY, PurgeEntry
from typica_service.storage.retention import EXPIRY_STEPS

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 1.0  # between reads of the purge entries
POLL_INTERVAL_SECONDS = 0.02  # between checks of a rewrite in progress
RETRY_DELAY_SECONDS = 30.0  # after a failed rewrite; each attempt may briefly fill the disk
REPLY_TIMEOUT_SECONDS = 10.0  # how long a request waits for the rewrite
# Each rewrite writes all the data. Erasures beyond this rate share one rewrite, at the end of the window.
MAX_REWRITES_PER_WINDOW = 3
WINDOW_SECONDS = 60

type CommandRunner = Callable[..., Awaitable[list[Any]]]


class RewriteError(Exception):
    pass


class AofPurger:
    def __init__(self, connection: RedisConnection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings
        self._requested = asyncio.Event()
        self._waiters: list[asyncio.Future[bool]] = []

    async def purge_now(self) -> bool:
        """Requests a rewrite, and returns whether all that users have deleted is off the disk.

        After False the purge still happens, as soon as it is possible.
        """
        result = asyncio.get_running_loop().create_future()
        self._waiters.append(result)
        self._requested.set()
        done, _ = await asyncio.wait([result], timeout=REPLY_TIMEOUT_SECONDS)
        return bool(done and result.result())

    async def purge_within_rate_limit(self) -> bool:
        """Like `purge_now`, but returns False at once if the window's rewrites are used up."""
        try:
            if await self._is_rate_limited():
                return False
        except REDIS_ERRORS:
            return False
        return await self.purge_now()

    async def get_overdue_seconds(self) -> float:
        """Returns for how many seconds the AOF has contained images past their due time, or 0."""
        due_times = await self._find_due_entries(ignore_rate_limit=False)
        return max([0.0, *(time.time() - due_time for due_time in due_times.values())])

    async def run(self) -> None:
        delay = CHECK_INTERVAL_SECONDS
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._requested.wait()
            self._requested.clear()
            waiters, self._waiters, delay, is_purged = self._waiters, [], CHECK_INTERVAL_SECONDS, False
            try:
                await self._purge_due_entries(ignore_rate_limit=bool(waiters))
                is_purged = True
            except RewriteError as error:
                log.error(
                    "Deleted images are still on disk, as Redis could not rewrite its append-only file: %s", error
                )
                delay = RETRY_DELAY_SECONDS
            except (*REDIS_ERRORS, FatalError):
                pass  # requests report the outage, and the entries outlast it
            except Exception:
                log.exception("Deleted images may still be on disk")
                delay = RETRY_DELAY_SECONDS
            for waiter in waiters:
                waiter.set_result(is_purged)

    async def _is_rate_limited(self) -> bool:
        return int(await (await self._connection.get_client()).get(keys.REWRITE_COUNT) or 0) >= MAX_REWRITES_PER_WINDOW

    async def _find_due_entries(self, *, ignore_rate_limit: bool) -> dict[bytes, float]:
        """Returns each entry that requires a rewrite now, with the time at which it became due."""
        client, now, interval = await self._connection.get_client(), time.time(), self._settings.purge_interval
        scores = dict(await client.zrangebyscore(keys.PURGE_LOG, "-inf", now - interval, withscores=True))
        is_deferred = IMMEDIATELY in scores.values() and not ignore_rate_limit and await self._is_rate_limited()
        deferral = min(WINDOW_SECONDS, interval) if is_deferred else 0.0
        due_times = {
            member: max(
                PurgeEntry.from_bytes(member).deleted_at + (deferral if score == IMMEDIATELY else 0), score + interval
            )
            for member, score in scores.items()
        }
        return {member: due_time for member, due_time in due_times.items() if due_time < now}

    async def _purge_due_entries(self, *, ignore_rate_limit: bool) -> None:
        await self._reschedule_future_entries()
        while await self._find_due_entries(ignore_rate_limit=ignore_rate_limit):
            primaries = await _wait_until_idle(self._connection.run_on_primaries)
            # Another API process's rewrite may just have ended, and covered the same entries.
            if not (due_entries := await self._find_due_entries(ignore_rate_limit=ignore_rate_limit)):
                return
            scores = await self._find_covered_entries(due_entries)
            if any(primary["aof_enabled"] for primary in primaries) and not await self._rewrite_aof(primaries):
                continue
            await self._rewrite_replica_aofs()
            await self._finish_purge(scores)
            return

    async def _find_covered_entries(self, due_entries: dict[bytes, float]) -> dict[bytes, float]:
        """Returns the entries, with their scores, whose images a rewrite that starts now will not copy."""
        client, now = await self._connection.get_client(), time.time()

        def is_covered(member: bytes, score: float) -> bool:
            # Redis expires keys by its own clock and with a delay, and a rewrite copies them until it has. So the entry
            # of an expiry, whose score is never before its deletion time, needs a margin.
            deleted_at = PurgeEntry.from_bytes(member).deleted_at
            return member in due_entries or deleted_at < now - (MAX_CLOCK_SKEW_SECONDS if score >= deleted_at else 0)

        entries = await client.zrange(keys.PURGE_LOG, 0, -1, withscores=True)
        return {member: score for member, score in entries if is_covered(member, score)}

    async def _finish_purge(self, scores: dict[bytes, float]) -> None:
        """Removes the entries in `scores`. The entries go last, so that a crash repeats the purge."""
        client, has_erasure = await self._connection.get_client(), IMMEDIATELY in scores.values()
        if has_erasure and (data_directory := disk.find_embedded_directory(self._settings)):
            await asyncio.to_thread(aof_copies.delete_all_copies, data_directory)
        if scores:
            await client.zrem(keys.PURGE_LOG, *scores)
        if has_erasure:
            await self._connection.write_despite_oom("INCR", keys.REWRITE_COUNT)
            await client.expire(keys.REWRITE_COUNT, WINDOW_SECONDS, lt=True)

    async def _reschedule_future_entries(self) -> None:
        """Replaces entries from a clock that was ahead. Their images are deleted, or will be within `image_ttl`."""
        client, now, ttl = await self._connection.get_client(), time.time(), self._settings.image_ttl
        latest_valid_score = now + ttl * (1 + 1 / EXPIRY_STEPS) + MAX_CLOCK_SKEW_SECONDS
        if future_entries := await client.zrangebyscore(keys.PURGE_LOG, latest_valid_score, "+inf"):
            await client.zadd(
                keys.PURGE_LOG, {str(PurgeEntry(deleted_at)): deleted_at for deleted_at in (now, now + ttl)}
            )
            await client.zrem(keys.PURGE_LOG, *future_entries)

    async def _rewrite_aof(self, info_before: list[dict[str, Any]]) -> bool:
        """Rewrites each primary's AOF. Returns False if a rewrite that may not cover the entries began first."""
        try:
            await self._connection.run_on_primaries("BGREWRITEAOF")
        except ResponseError as error:
            if "already in progress" in str(error):
                return False
            raise RewriteError(error) from error
        info_after = await _wait_until_idle(self._connection.run_on_primaries)
        if {info["run_id"] for info in info_after} != {info["run_id"] for info in info_before}:
            raise ConnectionError("Redis restarted during the rewrite")
        if any(info["aof_last_bgrewrite_status"] != "ok" for info in info_after):
            raise RewriteError("it needs free disk space for a second copy of the data; Redis's log has the cause")
        return True

    async def _rewrite_replica_aofs(self) -> None:
        """Best effort: a replica that is down must not block the purge of the primaries."""
        run_command = self._connection.run_on_replicas
        if any(info["aof_enabled"] for info in await _wait_until_idle(run_command)):
            await run_command("BGREWRITEAOF")
            await _wait_until_idle(run_command)


async def _wait_until_idle(run_command: CommandRunner) -> list[dict[str, Any]]:
    """Returns each server's INFO once none is rewriting. A running rewrite may copy what was deleted after it began."""
    while True:
        infos = await run_command("INFO", "server", "persistence")
        if not any(info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"] for info in infos):
            return infos
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
