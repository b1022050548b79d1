"""What the API processes share about each notification receiver."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from typica_service.storage import keys
from typica_service.storage.connection import RedisConnection

LOCK_TTL_SECONDS = 5


@asynccontextmanager
async def lock_receiver(connection: RedisConnection, receiver_id: str) -> AsyncIterator[bool]:
    """Yields False if another process holds the lock. It is advisory: leases prevent duplicate messages."""
    client, key = await connection.get_client(), keys.RECEIVER_LOCK_PREFIX + receiver_id
    is_locked = bool(await client.set(key, 1, nx=True, ex=LOCK_TTL_SECONDS))
    try:
        yield is_locked
    finally:
        if is_locked:
            await client.delete(key)


async def register_receiver(connection: RedisConnection, receiver_id: str, process_start_time: float) -> float:
    """Returns the earliest start time of any process that had this receiver. It is sent nothing from before then."""
    client = await connection.get_client()
    if (first_time := await client.hget(keys.RECEIVERS, receiver_id)) is None:
        await client.hsetnx(keys.RECEIVERS, receiver_id, process_start_time)
    elif float(first_time) > time.time():  # the clock has been set back
        await client.hset(keys.RECEIVERS, receiver_id, first_time := min(process_start_time, time.time()))
    return float(first_time or process_start_time)
