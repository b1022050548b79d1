"""The FIFO queues of batches that wait for a worker. A queue's length is the difference of two running totals."""

from typing import NamedTuple, get_args

from typica_service.domain.errors import QueueFullError
from typica_service.domain.structs import replace
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.records.streams import QueueName, QueueTotals
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import EMPTY_TOTALS, Stream
from typica_service.storage.transaction import Transaction

QUEUE_NAMES: tuple[QueueName, ...] = get_args(QueueName.__value__)


class QueueHead(NamedTuple):
    """The oldest batches of a queue."""

    batches: list[StoredBatch]
    byte_count: int


@declare_keys
def list_keys(stream: Stream) -> list[str]:
    return [stream.keys.get_queue_key(name) for name in QUEUE_NAMES]


def require_capacity(stream: Stream, name: QueueName, byte_count: int, max_queue_bytes: int) -> None:
    """Raises QueueFullError if `byte_count` more bytes do not fit. An empty queue accepts any batch."""
    backlog = stream.get_backlog(name)
    if backlog.batch_count and backlog.byte_count + byte_count > max_queue_bytes:
        raise QueueFullError(f"{backlog.image_count} {name} images are waiting for the trainer")


def push_batch(transaction: Transaction, name: QueueName, batch: StoredBatch) -> None:
    stream, data = transaction.stream, batch.to_bytes()
    ingest = stream.ingest
    if not stream.get_backlog(name).batch_count:
        ingest = replace(ingest, non_empty_since={**ingest.non_empty_since, name: batch.arrival_time})
    totals = _add_batches(ingest.enqueued.get(name, EMPTY_TOTALS), QueueHead([batch], len(data)))
    transaction.update_parts(ingest=replace(ingest, enqueued={**ingest.enqueued, name: totals}))
    transaction.add_command("RPUSH", stream.keys.get_queue_key(name), data)
    transaction.wake_workers()


async def read_head(connection: RedisConnection, stream: Stream, name: QueueName, batch_count: int) -> QueueHead:
    """Returns fewer than `batch_count` batches if the queue has been emptied since `stream` was loaded."""
    backlog = stream.get_backlog(name)
    estimated_bytes = backlog.byte_count * batch_count // backlog.batch_count
    items = await connection.read_list(stream.keys.get_queue_key(name), batch_count, estimated_bytes)
    return QueueHead([StoredBatch.from_bytes(item) for item in items], sum(map(len, items)))


def remove_head(transaction: Transaction, name: QueueName, head: QueueHead, now: float) -> None:
    stream = transaction.stream
    transaction.add_command("LTRIM", stream.keys.get_queue_key(name), len(head.batches), -1)
    _set_consumed(transaction, name, _add_batches(stream.training.consumed.get(name, EMPTY_TOTALS), head), now)


def clear_queue(transaction: Transaction, name: QueueName, now: float) -> None:
    stream = transaction.stream
    if stream.get_backlog(name).batch_count:
        transaction.delete_keys([stream.keys.get_queue_key(name)])
        _set_consumed(transaction, name, stream.ingest.enqueued[name], now)


def _add_batches(totals: QueueTotals, head: QueueHead) -> QueueTotals:
    return QueueTotals(
        totals.batch_count + len(head.batches),
        totals.image_count + sum(batch.image_count for batch in head.batches),
        totals.byte_count + head.byte_count,
        head.batches[-1].arrival_time,
    )


def _set_consumed(transaction: Transaction, name: QueueName, totals: QueueTotals, now: float) -> None:
    training = transaction.stream.training
    transaction.update_parts(training=replace(training, consumed={**training.consumed, name: totals}))
    transaction.purge_log.record_deletion(now)
