"""Stores images for training: the latest batches until the tracker confirms them, and then in reservoirs."""

from collections.abc import Sequence

from typica_models.learning import compute_reservoir_capacity
from typica_models.verdict import Span
from typica_service.domain.settings import Settings
from typica_service.domain.structs import replace
from typica_service.features.training.environment_trainer import is_training_due
from typica_service.features.training.methods import get_method
from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.records.environments import Reservoir
from typica_service.storage.repositories import recent_batches, reservoirs
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

UNKNOWN_CAPACITY = 1 << 62  # until the first images show their size


def store_recent_images(transaction: Transaction, batch: StoredBatch, settings: Settings) -> None:
    """Writes to disk only images that may be trained on, since a slow camera's wait hours for confirmation."""
    if batch.pixels is None:
        return
    stream, ttl = transaction.stream, settings.image_ttl
    batch = replace(batch, image_ids=None, labels=None, features=None, capture_times=None)
    if get_method(stream).collects_images(stream, stream.latest.environment, batch.arrival_time):
        recent_batches.put_durable_images(transaction, batch, ttl)
    else:
        recent_batches.put_volatile_images(transaction, batch, min(ttl, settings.recent_ttl), disk_ttl=ttl)


async def collect_confirmed_images(
    transaction: Transaction, spans: Sequence[Span], batch: StoredBatch, connection: RedisConnection, settings: Settings
) -> None:
    """Copies the images of `spans` from the recent batches, `batch` included, to their environments' reservoirs."""
    stream, now = transaction.stream, batch.arrival_time
    spans = [span for span in spans if get_method(stream).collects_images(stream, span.environment, now)]
    if not spans:
        return
    replies = await recent_batches.read_replies_since(connection, transaction, min(span.start for span in spans), batch)
    batch_ids = [reply.batch_id for reply in replies]
    earlier_batches = await recent_batches.read_images(connection, stream, batch_ids, transaction.pending_values)
    for span in spans:
        fill_reservoir(transaction, span, [*earlier_batches, batch], now, settings)


def fill_reservoir(
    transaction: Transaction, span: Span, batches: Sequence[StoredBatch], now: float, settings: Settings
) -> None:
    """Adds the images of `span` to its environment's reservoir, up to its capacity and the stream's byte budget."""
    stream, environment = transaction.stream, span.environment
    remaining_bytes = settings.max_reservoir_bytes - sum(other.byte_count for other in stream.list_reservoirs(now))
    initial = stream.get_reservoir(environment, now) or _create_reservoir(stream, environment, now, settings.image_ttl)
    reservoir, chunks = initial, []
    for batch in batches:
        if batch.pixels is None or batch.start_position >= span.stop or batch.end_position <= span.start:
            continue
        _, height, width, channels = batch.pixels.shape
        capacity = min(reservoir.capacity, compute_reservoir_capacity((height, width), channels))
        max_count = min(capacity - reservoir.total_count, remaining_bytes // (height * width * channels))
        rows = slice(max(span.start - batch.start_position, 0), span.stop - batch.start_position)
        chunk = batch.pixels.to_numpy()[rows][: max(max_count, 0)]
        if len(chunk):
            chunks.append(chunk)
            remaining_bytes -= chunk.nbytes
            reservoir = replace(
                reservoir,
                image_count=reservoir.image_count + len(chunk),
                byte_count=reservoir.byte_count + chunk.nbytes,
                chunk_count=reservoir.chunk_count + 1,
                updated_at=now,
                capacity=capacity,
            )
        elif reservoir.image_count and capacity < reservoir.capacity:  # a change from grey to colour has filled it
            reservoir = replace(reservoir, capacity=capacity)
    if reservoir is initial:
        return
    progress = stream.get_progress(environment)
    if reservoir.due_at_learned_count != progress.learned_count and is_training_due(reservoir, progress):
        reservoir = replace(reservoir, due_at_learned_count=progress.learned_count, due_since=now)
    reservoirs.append_images(transaction, environment, reservoir, chunks, is_new=not initial.image_count)
    transaction.wake_workers()


def _create_reservoir(stream: Stream, environment: int, now: float, ttl: float) -> Reservoir:
    previous = stream.environments[environment].reservoir
    return Reservoir(
        serial=previous.serial + 1 if previous else 1,
        created_at=now,
        expires_at=retention.compute_expiry(now, ttl),
        updated_at=now,
        prior_count=stream.get_progress(environment).learned_count,
        capacity=UNKNOWN_CAPACITY,
    )
