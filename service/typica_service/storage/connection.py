"""The connection to one Redis server or a cluster, opened on first use."""

import asyncio
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript
from redis.exceptions import RedisClusterException, RedisError

from typica_service.storage import keys
from typica_service.storage.durability import require_durable
from typica_service.storage.format_version import FORMAT_VERSION, require_supported_format

type Argument = bytes | memoryview | str | int

REDIS_ERRORS = (RedisError, RedisClusterException)
"""The exceptions that the client raises when Redis is down, loading, out of memory or out of disk space."""

TIMEOUT_SECONDS = 4.0  # longer than a large synced write, short enough for a prompt 503
MAX_CONNECTIONS = 64
PAGE_BYTES = 4 << 20  # a larger reply would block Redis, and with it every other stream
MAX_PAGE_ITEMS = 4096


class RedisConnection:
    def __init__(self, url: str, *, durable: bool = False) -> None:
        """If `durable`, connecting raises FatalError for a server that could lose acknowledged writes."""
        # No retries: a write whose reply was lost may have been applied, and only its sender can tell.
        self._options: dict[str, Any] = {
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "protocol": 2,
        }
        self._url = url
        self._durable = durable
        # The server that `url` names. In a cluster it serves only to discover the other nodes.
        self._seed_node = Redis.from_pool(
            BlockingConnectionPool.from_url(
                url, max_connections=MAX_CONNECTIONS, timeout=TIMEOUT_SECONDS, **self._options
            )
        )
        self._client: Redis | RedisCluster | None = None
        self._scripts: dict[str, AsyncScript] = {}

    async def get_client(self) -> Any:
        """Returns the redis-py client. The first call connects, and checks the stored format and durability."""
        if self._client is None:
            is_cluster = (await self._seed_node.info("cluster")).get("cluster_enabled")
            client: Any = self._seed_node
            if is_cluster:
                client = await RedisCluster.from_url(self._url, max_connections=1 << 16, **self._options)
            stored_format = (await client.get(keys.FORMAT_VERSION) or b"0").decode()
            require_supported_format(stored_format, "Redis")
            if self._durable:
                await require_durable(client)
            if (
                int(stored_format) < FORMAT_VERSION
            ):  # locks older releases out; each stream is migrated on its first read
                await client.set(keys.FORMAT_VERSION, FORMAT_VERSION)
            if self._client is None:
                self._client = client
            elif is_cluster:  # a concurrent call connected first
                await client.aclose()
        return self._client

    async def run_script(self, script: str, keys: list[str], *arguments: Argument) -> Any:
        """Runs the Lua file `scripts/{script}.lua`.

        redis-py sends it a second time only after NOSCRIPT, which means that the first call executed nothing.
        """
        if script not in self._scripts:
            source = files(__package__).joinpath("scripts", f"{script}.lua").read_bytes()
            self._scripts[script] = (await self.get_client()).register_script(source)
        return await self._scripts[script](keys, arguments)

    async def write_despite_oom(self, command: str, key: str, *arguments: Argument) -> None:
        """Runs a small write even if Redis is at `maxmemory`. Erasure needs this, since it is what frees memory."""
        await self.run_script("allow_oom", [key], command, *arguments)

    async def run_pipeline(self, commands: Sequence[Sequence[Argument]]) -> list[Any]:
        """Runs read `commands` in a pipeline, with one round trip to each server."""
        if not commands:
            return []
        async with (await self.get_client()).pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            replies: list[Any] = await pipeline.execute()
        return replies

    async def run_on_primaries(self, *command: Argument) -> list[Any]:
        """Runs `command` on every primary. Replicas serve no request, so their failure must not be an outage."""
        client = await self.get_client()
        if not isinstance(client, RedisCluster):
            return [await client.execute_command(*command)]
        await client.initialize()  # refreshes the topology if a node has failed
        if any(info["role"] != "master" for info in await _run_on_primaries(client, "INFO", "replication")):
            await client.nodes_manager.initialize()  # a planned failover causes no error that would refresh it
        return await _run_on_primaries(client, *command)

    async def ping_primaries(self) -> None:
        await self.run_on_primaries("PING")

    async def run_on_replicas(self, *command: Argument) -> list[Any]:
        """Runs `command` on a cluster's replicas, and returns the replies of those on which it succeeded."""
        client = await self.get_client()
        replicas = client.get_replicas() if isinstance(client, RedisCluster) else []
        replies = await asyncio.gather(
            *(client.execute_command(*command, target_nodes=node) for node in replicas), return_exceptions=True
        )
        return [reply for reply in replies if not isinstance(reply, BaseException)]

    async def read_list(self, key: str, length: int, size: int) -> list[bytes]:
        """Returns the first `length` items of a list, which total about `size` bytes, one page at a time."""
        client = await self.get_client()
        page_length = max(1, min(MAX_PAGE_ITEMS, length * PAGE_BYTES // max(size, 1)))
        items: list[bytes] = []
        for start in range(0, length, page_length):
            items += await client.lrange(key, start, min(start + page_length, length) - 1)
        return items

    async def close(self) -> None:
        if isinstance(self._client, RedisCluster):
            await self._client.aclose()
        await self._seed_node.aclose()


async def _run_on_primaries(client: Any, *command: Argument) -> list[Any]:
    return await asyncio.gather(
        *(client.execute_command(*command, target_nodes=node) for node in client.get_primaries())
    )
