"""The picture of each of a stream's latest events, as a JPEG."""

from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.pictures import EventImageIndex
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_EVENT_IMAGES = 200  # in one stream, of up to about 80 kB each


def has_image(stream: Stream, event_id: int, now: float) -> bool:
    first_id = stream.event_images.first_event_ids.get(event_id)
    return first_id is not None and stream.is_key_retained(stream.keys.get_event_images_key(first_id), now)


async def read_image(connection: RedisConnection, stream: Stream, event_id: int, now: float) -> bytes | None:
    if not has_image(stream, event_id, now):
        return None
    key = stream.keys.get_event_images_key(stream.event_images.first_event_ids[event_id])
    jpeg: bytes | None = await (await connection.get_client()).hget(key, event_id)
    return jpeg


def put_image(
    transaction: Transaction, event_id: int, jpeg: bytes, arrival_time: float, ttl: float, now: float
) -> None:
    """The image expires at most `ttl` seconds after `arrival_time`, which is that of its oldest frame."""
    stream, get_key = transaction.stream, transaction.stream.keys.get_event_images_key
    index = {id: first_id for id, first_id in stream.event_images.first_event_ids.items() if has_image(stream, id, now)}
    expires_at = retention.compute_expiry(arrival_time, ttl)
    first_id = next((id for id in index.values() if stream.expiries.by_key[get_key(id)] == expires_at), event_id)
    if len(index) >= MAX_EVENT_IMAGES:
        oldest_id = min(index)
        transaction.add_command("HDEL", get_key(index.pop(oldest_id)), oldest_id)
    transaction.add_command("HSET", get_key(first_id), event_id, jpeg)
    transaction.update_parts(event_images=EventImageIndex(index | {event_id: first_id}))
    retention.retain_key(transaction, get_key(first_id), arrival_time, ttl)
