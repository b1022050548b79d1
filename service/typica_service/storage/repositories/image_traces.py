"""Erases single images from what Redis stores beside their records."""

from collections.abc import Collection, Set

import msgspec

from typica_client.replies import Event
from typica_service.domain.structs import replace
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.batches import StoredReply
from typica_service.storage.records.inspection import FlaggedParts
from typica_service.storage.records.pictures import CachedFrame
from typica_service.storage.repositories import bank_samples, recent_batches
from typica_service.storage.transaction import Transaction


async def erase_traces(
    transaction: Transaction,
    connection: RedisConnection,
    image_id: str,
    positions: Set[int],
    batch_ids: Collection[int],
    now: float,
) -> None:
    """Removes `image_id`, and the pixels that are stored under `positions` or `batch_ids`."""
    stream = transaction.stream
    await _erase_from_replies(transaction, connection, image_id, batch_ids)
    await _erase_from_events(transaction, connection, image_id)
    await _erase_cached_frames(transaction, connection, positions)
    for images in (recent_batches.DURABLE_IMAGES, recent_batches.VOLATILE_IMAGES):
        for key in images.list_keys(stream):
            for batch_id in batch_ids:
                transaction.add_command("HDEL", key, batch_id)
    if erased_parts := [part for part in stream.flagged.parts if part.position in positions]:
        for part in erased_parts:
            transaction.add_command("HDEL", stream.keys.get_flagged_key(part.expires_at), part.position)
        parts = tuple(part for part in stream.flagged.parts if part.position not in positions)
        transaction.update_parts(flagged=FlaggedParts(parts))
    if any(entry.image_id == image_id for entry in stream.feedback.entries):
        entries = tuple(
            replace(entry, image_id=None) if entry.image_id == image_id else entry for entry in stream.feedback.entries
        )
        transaction.update_parts(feedback=replace(stream.feedback, entries=entries))
    for environment in stream.inspection.sample_sets:
        samples = bank_samples.get_samples(stream, environment, now)
        if erased_samples := [sample for sample in samples if sample.position in positions]:
            bank_samples.remove_samples(transaction, environment, erased_samples, now)
            transaction.increment_revision()


async def _erase_from_replies(
    transaction: Transaction, connection: RedisConnection, image_id: str, batch_ids: Collection[int]
) -> None:
    """A retry of one of the batches then gets an empty id for the image."""
    client = await connection.get_client()
    for key in recent_batches.REPLIES.list_keys(transaction.stream):
        for reply in map(StoredReply.from_bytes, filter(None, await client.hmget(key, list(batch_ids)))):
            image_ids = ["" if other_id == image_id else other_id for other_id in reply.image_ids or ()]
            transaction.add_command("HSET", key, reply.batch_id, replace(reply, image_ids=image_ids).to_bytes())


async def _erase_from_events(transaction: Transaction, connection: RedisConnection, image_id: str) -> None:
    """The entries of a Redis stream are immutable, so the log is written again if any event names the image."""
    key, is_changed = transaction.stream.keys.events, False
    entries = await (await connection.get_client()).xrange(key)
    for _, fields in entries:
        event = msgspec.json.decode(fields[b"json"], type=Event)
        if len(top_images := [image for image in event.top_images if image.id != image_id]) < len(event.top_images):
            fields[b"json"], is_changed = msgspec.json.encode(replace(event, top_images=top_images)), True
    if is_changed:
        transaction.delete_keys([key])
        for entry_id, fields in entries:
            transaction.add_command("XADD", key, entry_id, *(value for pair in fields.items() for value in pair))


async def _erase_cached_frames(transaction: Transaction, connection: RedisConnection, positions: Set[int]) -> None:
    stream, client = transaction.stream, await connection.get_client()
    for key in stream.expiries.by_key:
        if key.startswith(stream.keys.frames_prefix):
            for slot, data in (await client.hgetall(key)).items():
                if CachedFrame.from_bytes(data).position in positions:
                    transaction.add_command("HDEL", key, slot)
