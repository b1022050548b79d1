"""What the API processes share for MQTT: the publisher's lease, its client id, and the devices that it published."""

import math
import secrets
from collections.abc import Sequence

from typica_service.storage import keys
from typica_service.storage.connection import RedisConnection


async def try_acquire_lease(connection: RedisConnection, token: str, ttl: float) -> bool:
    """Acquires or renews the lease for `ttl` seconds. Returns False if another token holds it."""
    return bool(await connection.run_script("mqtt_lease", [keys.MQTT_LEASE], token, math.ceil(ttl * 1000)))


async def release_lease(connection: RedisConnection, token: str) -> None:
    await connection.run_script("mqtt_lease", [keys.MQTT_LEASE], token, 0)


async def get_client_id(connection: RedisConnection) -> str:
    """Returns this installation's random client id, which the first call creates."""
    client = await connection.get_client()
    await client.set(keys.MQTT_CLIENT_ID, f"typica{secrets.token_hex(8)}", nx=True)
    client_id: bytes = await client.get(keys.MQTT_CLIENT_ID)
    return client_id.decode()


async def read_device_ids(connection: RedisConnection) -> set[str]:
    client = await connection.get_client()
    return {device_id.decode() for device_id in await client.smembers(keys.MQTT_DEVICE_IDS)}


async def add_device_ids(connection: RedisConnection, device_ids: Sequence[str]) -> None:
    if device_ids:
        client = await connection.get_client()
        await client.sadd(keys.MQTT_DEVICE_IDS, *device_ids)


async def remove_device_id(connection: RedisConnection, device_id: str) -> None:
    client = await connection.get_client()
    await client.srem(keys.MQTT_DEVICE_IDS, device_id)
