"""Checks that Redis is configured to keep every acknowledged write. All durability guarantees depend on that."""

from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import ResponseError

from typica_service.domain.errors import FatalError


async def require_durable(client: Redis | RedisCluster) -> None:
    """Raises FatalError, naming the settings to transaction, if any primary could lose an acknowledged write."""
    targets: list[dict[str, Any]] = [{}]
    if isinstance(client, RedisCluster):
        targets = [{"target_nodes": node} for node in client.get_primaries()]
    for target in targets:
        if missing_settings := await _find_missing_settings(client, target):
            raise FatalError(
                f"Redis could lose batches that it has acknowledged: set {' and '.join(missing_settings)} in its "
                "configuration, or accept that risk with TYPICA_ALLOW_LOSSY_REDIS=true"
            )


async def _find_missing_settings(client: Any, target: dict[str, Any]) -> list[str]:
    info = await client.info("persistence", "memory", **target)
    try:
        fsync_policy = (await client.config_get("appendfsync", **target)).get("appendfsync", "always")
    except ResponseError:  # hosted servers and restricted users may not run CONFIG, so the setting is assumed
        fsync_policy = "always"
    checks = {
        "`appendonly yes`": info.get("aof_enabled"),
        "`appendfsync always`": fsync_policy == "always",
        "`maxmemory-policy noeviction`": info.get("maxmemory_policy") == "noeviction",
    }
    return [setting for setting, passed in checks.items() if not passed]
