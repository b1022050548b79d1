"""Thumbnails of recorded images, as JPEGs. Each hash holds a range of positions, and expires as a whole.

They are in Redis and not in the record database, so that they expire on time even while that is down.
"""

from collections.abc import Iterable, Mapping

from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.image_records import ThumbnailIndex
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


def get_index(stream: Stream, position: int, arrival_time: float, ttl: float) -> ThumbnailIndex:
    """Returns the index of the hash for the batch at `position`. It is a new one once the deadline differs."""
    expires_at = stream.expiries.by_key.get(stream.keys.get_thumbnails_key(stream.thumbnails.first_position))
    return stream.thumbnails if expires_at == retention.compute_expiry(arrival_time, ttl) else ThumbnailIndex(position)


def put_thumbnails(
    transaction: Transaction,
    index: ThumbnailIndex,
    jpegs_by_position: Mapping[int, bytes],
    evicted_positions: Iterable[int],
    arrival_time: float,
    ttl: float,
) -> None:
    key = transaction.stream.keys.get_thumbnails_key(index.first_position)
    for position, jpeg in jpegs_by_position.items():
        transaction.add_command("HSET", key, position, jpeg)
    for position in evicted_positions:
        transaction.add_command("HDEL", key, position)
    transaction.update_parts(thumbnails=index)
    retention.retain_key(transaction, key, arrival_time, ttl)


def delete_thumbnails(transaction: Transaction, positions: Iterable[int], now: float) -> None:
    keys_by_first_position = _get_live_keys(transaction.stream, now)
    for position in positions:
        if key := _find_key(keys_by_first_position, position):
            transaction.add_command("HDEL", key, position)


def discard_thumbnails(transaction: Transaction, now: float) -> None:
    retention.discard_keys(transaction, _get_live_keys(transaction.stream, now).values(), now)


async def read_thumbnail(connection: RedisConnection, stream: Stream, position: int, now: float) -> bytes | None:
    key = _find_key(_get_live_keys(stream, now), position)
    return await (await connection.get_client()).hget(key, position) if key else None


async def read_positions(
    connection: RedisConnection, stream: Stream, now: float, among: Iterable[int] | None = None
) -> set[int]:
    """Returns positions that have a thumbnail. With `among`, reads only the hashes that could hold those."""
    live_keys = _get_live_keys(stream, now)
    keys = live_keys.values() if among is None else {_find_key(live_keys, position) for position in among}
    replies = await connection.run_pipeline([("HKEYS", key) for key in keys if key])
    return {int(field) for fields in replies for field in fields}


def _get_live_keys(stream: Stream, now: float) -> dict[int, str]:
    """Returns the keys that have not expired, by their first position, in descending order."""
    prefix = stream.keys.thumbnails_prefix
    keys = (key for key in stream.expiries.by_key if key.startswith(prefix) and stream.is_key_retained(key, now))
    return dict(sorted(((int(key.removeprefix(prefix)), key) for key in keys), reverse=True))


def _find_key(keys_by_first_position: Mapping[int, str], position: int) -> str | None:
    return next((key for first_position, key in keys_by_first_position.items() if first_position <= position), None)
