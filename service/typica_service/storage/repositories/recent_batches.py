"""The replies and the images of a stream's latest batches."""

import math
from collections.abc import Sequence

from typica_service.domain.limits import MIB
from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.generational_map import GenerationalMap
from typica_service.storage.records.batches import StoredBatch, StoredReply
from typica_service.storage.repositories import declare_keys
from typica_service.storage.repositories.receipts import RECEIPT_TTL_SECONDS
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import NO_PENDING_VALUES, PendingValues, Transaction

MAX_LOOKBACK_IMAGES = 1024  # how far back a verdict may refer

# Each maps a batch id to a record.
REPLIES = GenerationalMap("said", 2 * MIB, MAX_LOOKBACK_IMAGES)
DURABLE_IMAGES = GenerationalMap("recent", 4 * MIB, MAX_LOOKBACK_IMAGES)  # of environments that are being learned
VOLATILE_IMAGES = GenerationalMap("cached", 4 * MIB, MAX_LOOKBACK_IMAGES)  # of all others, in memory only


@declare_keys
def list_keys(stream: Stream) -> list[str]:
    return [key for entries in (REPLIES, DURABLE_IMAGES, VOLATILE_IMAGES) for key in entries.list_keys(stream)]


def put_reply(transaction: Transaction, reply: StoredReply, now: float) -> None:
    """Replies never expire by time alone, since the slowest camera's next verdict refers to its last images."""
    stream = transaction.stream
    has_enough_images = REPLIES.get_generation(stream).image_count >= REPLIES.generation_images
    rotate = has_enough_images and REPLIES.is_half_expired(stream, now, RECEIPT_TTL_SECONDS)
    REPLIES.put_value(transaction, reply.batch_id, reply.to_bytes(), now, image_count=reply.image_count, rotate=rotate)


async def read_reply(connection: RedisConnection, stream: Stream, batch_id: int) -> StoredReply | None:
    (data,) = await REPLIES.read_values(connection, stream, [batch_id])
    return StoredReply.from_bytes(data) if data else None


async def read_replies_since(
    connection: RedisConnection, transaction: Transaction, position: int, batch: StoredBatch
) -> list[StoredReply]:
    """Returns the stored replies from the one that covers image `position` up to `batch` (exclusive), oldest first."""
    replies: list[StoredReply] = []
    position = max(position, batch.start_position - 2 * MAX_LOOKBACK_IMAGES)
    oldest_id, start_position, image_count = batch.id, batch.start_position, batch.image_count
    while start_position > position and oldest_id > 1:
        batch_ids = range(max(1, oldest_id - math.ceil((start_position - position) / image_count)), oldest_id)
        page = await REPLIES.read_values(connection, transaction.stream, batch_ids, transaction.pending_values)
        replies[:0] = [StoredReply.from_bytes(data) for data in page if data]
        if not all(page):
            break
        oldest_id, start_position, image_count = replies[0].batch_id, replies[0].start_position, replies[0].image_count
    return [reply for reply in replies if reply.end_position > position]


def put_durable_images(transaction: Transaction, batch: StoredBatch, ttl: float) -> None:
    key = _put_images(DURABLE_IMAGES, transaction, batch, ttl, durable=True)
    retention.retain_key(transaction, key, batch.arrival_time, ttl)


def put_volatile_images(transaction: Transaction, batch: StoredBatch, ttl: float, disk_ttl: float) -> None:
    """Writes to Redis's memory only. A copy that a rewrite makes leaves the disk within `disk_ttl`."""
    key = _put_images(VOLATILE_IMAGES, transaction, batch, ttl, durable=False)
    retention.retain_volatile_key(transaction, key, batch.arrival_time, ttl, disk_ttl)


async def read_images(
    connection: RedisConnection, stream: Stream, batch_ids: Sequence[int], pending: PendingValues = NO_PENDING_VALUES
) -> list[StoredBatch]:
    """Returns those of the batches whose pixels are still stored, in the order of `batch_ids`."""
    data_by_id: dict[int, bytes] = {}
    for images in (DURABLE_IMAGES, VOLATILE_IMAGES):
        missing_ids = [batch_id for batch_id in batch_ids if batch_id not in data_by_id]
        values = await images.read_values(connection, stream, missing_ids, pending)
        data_by_id |= {batch_id: data for batch_id, data in zip(missing_ids, values, strict=True) if data}
    batches = (StoredBatch.from_bytes(data_by_id[batch_id]) for batch_id in batch_ids if batch_id in data_by_id)
    return [batch for batch in batches if batch.pixels]


def _put_images(
    images: GenerationalMap, transaction: Transaction, batch: StoredBatch, ttl: float, *, durable: bool
) -> str:
    stream, now = transaction.stream, batch.arrival_time
    current_key = stream.keys.get_generation_key(images.name, images.get_generation(stream).serial)
    rotate = images.is_half_expired(stream, now, ttl) or not stream.is_key_retained(current_key, now)
    return images.put_value(
        transaction, batch.id, batch.to_bytes(), now, image_count=batch.image_count, rotate=rotate, durable=durable
    )
