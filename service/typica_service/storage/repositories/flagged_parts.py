"""The latest flagged parts, with their images, for a user to review."""

from collections.abc import Iterable

from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.inspection import FlaggedPart, FlaggedParts
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import NO_PENDING_VALUES, PendingValues, Transaction

MAX_FLAGGED_PARTS = 100


def list_parts(stream: Stream, now: float) -> list[FlaggedPart]:
    """Returns the parts whose images have not expired, oldest first."""
    parts = stream.flagged.parts
    return [part for part in parts if stream.is_key_retained(stream.keys.get_flagged_key(part.expires_at), now)]


async def read_image(
    connection: RedisConnection, stream: Stream, part: FlaggedPart, pending: PendingValues = NO_PENDING_VALUES
) -> bytes | None:
    key = stream.keys.get_flagged_key(part.expires_at)
    return pending.get((key, part.position)) or await (await connection.get_client()).hget(key, part.position)


def add_parts(transaction: Transaction, new_parts: Iterable[tuple[FlaggedPart, bytes]], now: float, ttl: float) -> None:
    """`new_parts` pairs each part with its PNG. The oldest parts beyond MAX_FLAGGED_PARTS are deleted."""
    keys, parts = transaction.stream.keys, list_parts(transaction.stream, now)
    for part, png in new_parts:
        key = keys.get_flagged_key(part.expires_at)
        transaction.add_command("HSET", key, part.position, png)
        transaction.pending_values[key, part.position] = png
        retention.retain_key(transaction, key, now, ttl)
        parts.append(part)
    for part in parts[:-MAX_FLAGGED_PARTS]:
        transaction.add_command("HDEL", keys.get_flagged_key(part.expires_at), part.position)
    transaction.update_parts(flagged=FlaggedParts(tuple(parts[-MAX_FLAGGED_PARTS:])))
