"""Tracks which workers are alive, and delivers the messages that wake them.

A worker subscribes to a channel whose name describes it, so its presence costs no write and ends with its connection.
"""

import logging
import socket
import uuid
from collections.abc import AsyncIterator
from typing import NamedTuple

import tenacity
from redis.asyncio import RedisCluster
from redis.exceptions import NoPermissionError

from typica_service.storage import keys
from typica_service.storage.connection import REDIS_ERRORS, RedisConnection

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 2.0  # between checks that the subscription is still on a primary
RESUBSCRIBE_DELAY_SECONDS = 1.0


class Presence(NamedTuple):
    host: str
    device: str


async def list_workers(connection: RedisConnection) -> list[Presence]:
    """Returns one entry for each connected worker."""
    replies = await connection.run_on_primaries("PUBSUB CHANNELS", keys.WORKER_CHANNEL_PREFIX + "*")
    names = sorted(
        {channel.decode().removeprefix(keys.WORKER_CHANNEL_PREFIX) for channels in replies for channel in channels}
    )
    return [Presence(*name.split(" ")[:2]) for name in names]


async def subscribe_worker(connection: RedisConnection, device: str) -> AsyncIterator[str]:
    """Registers a worker, and yields the name of each stream that gets new work.

    A lost subscription is renewed without raising, so that training jobs on other cluster nodes continue.
    """
    worker_channel = f"{keys.WORKER_CHANNEL_PREFIX}{socket.gethostname()} {device} {uuid.uuid4().hex}"
    try:
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(REDIS_ERRORS)
            & tenacity.retry_if_not_exception_type(NoPermissionError),
            wait=tenacity.wait_fixed(RESUBSCRIBE_DELAY_SECONDS),
        ):
            with attempt:
                while True:
                    async for stream_name in _receive_messages(connection, worker_channel):
                        yield stream_name
    except NoPermissionError:
        log.warning(
            "This Redis user may not use channels (ACL `&typica:*`). Training will start some seconds late, "
            "and this worker will be missing from `typica_workers` and fail `typica worker --check`"
        )


async def _receive_messages(connection: RedisConnection, worker_channel: str) -> AsyncIterator[str]:
    """Subscribes on one primary and yields its wake messages. Returns when a failover has replaced that primary."""
    client = await connection.get_client()
    is_cluster = isinstance(client, RedisCluster)
    if is_cluster:
        await client.exists(keys.WAKE_CHANNEL)  # unlike a failed subscription, a failed command updates the topology
    # A cluster forwards each published message to every node. The client subscribes on the primary of WAKE's slot.
    async with client.pubsub(ignore_subscribe_messages=True) as subscription:
        await subscription.subscribe(keys.WAKE_CHANNEL, worker_channel)
        while not is_cluster or client.get_node_from_key(keys.WAKE_CHANNEL).name == subscription.node.name:
            if message := await subscription.get_message(timeout=CHECK_INTERVAL_SECONDS):
                yield message["data"].decode()
            elif is_cluster:
                # A dead node may never close its connections. A command for this slot updates the topology.
                await client.exists(keys.WAKE_CHANNEL)
