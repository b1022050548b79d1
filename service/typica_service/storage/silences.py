"""The silences of all streams."""

from collections.abc import Collection

from typica_service.storage import keys
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.alerts import SilenceRecord


async def read_silences(connection: RedisConnection) -> list[SilenceRecord]:
    """Returns them oldest first, including those that have ended."""
    values = await (await connection.get_client()).hvals(keys.SILENCES)
    return sorted(map(SilenceRecord.from_bytes, values), key=lambda silence: silence.start_time)


async def put_silence(connection: RedisConnection, silence: SilenceRecord) -> None:
    await (await connection.get_client()).hset(keys.SILENCES, silence.id, silence.to_bytes())


async def delete_silences(connection: RedisConnection, ids: Collection[str]) -> None:
    if ids:
        await (await connection.get_client()).hdel(keys.SILENCES, *ids)
