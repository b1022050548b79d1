"""A few past frames of a stream, at exponentially growing intervals, so that an event can show what preceded it.

They are written to Redis's memory only, since they would cost more disk writes than all the rest of a batch.
"""

from typica_service.domain.structs import replace
from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.pictures import CachedFrame
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

TIER_COUNT = 9  # each tier has two slots, and receives a frame half as often as the one before it
PENDING_NAME = "frames"


def get_slot(frame_number: int) -> int:
    """`frame_number` counts from 1. The first frame goes to the slowest tier, so a young stream keeps its start."""
    index = frame_number - 1
    tier = min((index & -index).bit_length() or TIER_COUNT, TIER_COUNT)
    return 2 * tier + (index >> min(tier, TIER_COUNT - 1)) % 2


def add_frame(transaction: Transaction, frame: CachedFrame, ttl: float) -> None:
    stream, data = transaction.stream, frame.to_bytes()
    frame_number = stream.ingest.cached_frame_count + 1
    key = stream.keys.get_frames_key(int(frame.arrival_time // (ttl / 2)))  # so that they never all expire at once
    transaction.update_parts(ingest=replace(stream.ingest, cached_frame_count=frame_number))
    transaction.add_command("HSET", key, get_slot(frame_number), data, durable=False)
    transaction.pending_values[PENDING_NAME, frame_number] = data
    retention.retain_volatile_key(transaction, key, frame.arrival_time, ttl, ttl)


async def read_frames(connection: RedisConnection, transaction: Transaction, now: float) -> list[CachedFrame]:
    """Returns all frames, oldest first, including those that `transaction` itself adds."""
    client = await connection.get_client()
    values = [data for key in _list_live_keys(transaction.stream, now) for data in await client.hvals(key)]
    values += [data for (name, _), data in transaction.pending_values.items() if name == PENDING_NAME]
    return sorted(map(CachedFrame.from_bytes, values), key=lambda frame: frame.position)


async def read_latest_frame(connection: RedisConnection, stream: Stream, now: float) -> CachedFrame | None:
    client = await connection.get_client()
    for key in _list_live_keys(stream, now):
        if data := await client.hget(key, get_slot(stream.ingest.cached_frame_count)):
            return CachedFrame.from_bytes(data)
    return None


def _list_live_keys(stream: Stream, now: float) -> list[str]:
    """Newest first."""
    keys = (key for key in reversed(stream.expiries.by_key) if key.startswith(stream.keys.frames_prefix))
    return [key for key in keys if stream.is_key_retained(key, now)]
