"""Migrates a stream from format 1.

Its state is read in short pages, and one guarded commit then replaces it. So Redis never stalls, replicas may race,
and an interrupted migration starts again with nothing lost.
"""

import asyncio
import logging
import time
from collections import Counter
from datetime import datetime
from typing import Any

import msgspec
import numpy as np

from typica_models.detection.migration import migrate_format_1
from typica_models.learning import Classifier, ClassSums
from typica_models.learning.migrations import upgrade_classifier
from typica_service.domain.options import StreamOptions
from typica_service.domain.structs import replace
from typica_service.storage.connection import RedisConnection
from typica_service.storage.purge_log import PurgeEntry
from typica_service.storage.records.batches import StoredReply
from typica_service.storage.records.environments import Environment, Reservoir
from typica_service.storage.records.labels import LabelState
from typica_service.storage.records.streams import (
    Generation,
    Generations,
    IngestState,
    KeyExpiries,
    QueueName,
    QueueTotals,
)
from typica_service.storage.records.timeline import ChartPoint, LatestVerdict, Visit
from typica_service.storage.repositories import blobs, history, queues
from typica_service.storage.repositories.recent_batches import DURABLE_IMAGES, REPLIES
from typica_service.storage.stream import ENVIRONMENT_PREFIX, TRACKER_PREFIX, Stream
from typica_service.storage.transaction import Transaction

log = logging.getLogger(__name__)

UNCHANGED_PARTS = ("setup", "events", "training", "pins")
REPLIES_PER_COMMIT = 1000
FORMAT_1_LEVELS = (0, 65535)  # it read every 16-bit image at full range
# Format 1 stored these records as maps. Their fields, from the stored name to the attribute:
INGEST_FIELDS = {
    "batches": "batch_count",
    "images": "image_count",
    "time": "last_arrival_time",
    "queued_since": "non_empty_since",
}
LATEST_FIELDS = {
    "batch": "batch_id",
    "since": "visit_start_time",
    "outliers": "outlier_count",
    "atypical_images": "atypical_image_count",
    "cause": "visit_reason",
    "atypical_run": "atypical_run_length",
}

type Parts = dict[str, bytes]


async def migrate_stream(connection: RedisConnection, empty_stream: Stream) -> None:
    """Returns once the stream is in format 2, or another process has changed it."""
    client, keys = await connection.get_client(), empty_stream.keys
    version, revision, format_version = await client.hmget(keys.state, "version", "revision", "format")
    if format_version or int(version or 0) <= 0:
        return
    stream = replace(empty_stream, version=int(version), revision=int(revision))
    log.info("Stream %r: converting from format 1", stream.name)
    parts = await _read_non_empty_fields(connection, keys.state)
    old_history_key = keys.prefix + "history"
    old_reply_keys = [keys.get_generation_key("replies", generation) for generation in (0, 1)]
    points = [_convert_point(event) for event in await _read_json_entries(connection, old_history_key)]
    events = await _read_json_entries(connection, keys.events)
    if not await _copy_replies(connection, stream, old_reply_keys, points):
        return

    transaction = Transaction(stream)
    transaction.require_same_version()
    transaction.delete_keys([keys.state, keys.part_versions, old_history_key, *old_reply_keys])
    transaction.add_command("HSET", keys.state, "format", 2, "revision", stream.revision)
    transaction.stream = stream.with_parts({name: parts[name] for name in UNCHANGED_PARTS if name in parts})
    _convert_ingest_state(transaction, parts)
    _convert_config(transaction)
    _convert_environments(transaction, parts)
    _convert_generations(transaction, parts)
    _convert_latest_verdict(transaction, parts, points)
    if "labels" in parts:
        await _convert_classes(connection, transaction, _decode_part(parts, "labels")["seen"])
    if transaction.stream.options.learn == "off":  # format 1 left these queued
        queues.clear_queue(transaction, "labelled", time.time())
    for point in points:
        history.add_point(transaction, point)
    _add_visits(transaction, events, points)
    _convert_tracker(transaction, parts)
    transaction.purge_log.record_deletion(time.time())  # format 1 did not record the deleted images in the AOF
    await transaction.commit(connection)


async def _read_non_empty_fields(connection: RedisConnection, key: str) -> Parts:
    """Format 1 left an empty field behind for every batch, so a hash may have millions."""
    fields, cursor = dict[str, bytes](), b"0"
    while True:
        cursor, page = await connection.run_script("scan_non_empty", [key], cursor)
        fields |= {name.decode(): value for name, value in zip(page[::2], page[1::2], strict=True)}
        if cursor == b"0":
            return fields


async def _read_json_entries(connection: RedisConnection, key: str) -> list[dict[str, Any]]:
    return [msgspec.json.decode(fields[b"json"]) for _, fields in await (await connection.get_client()).xrange(key)]


def _decode_part(parts: Parts, name: str) -> Any:
    return msgspec.msgpack.decode(parts[name]) if name in parts else {}


def _convert_ingest_state(transaction: Transaction, parts: Parts) -> None:
    old = _decode_part(parts, "intake")
    fields = {attribute: old[name] for name, attribute in INGEST_FIELDS.items() if name in old}
    enqueued = msgspec.convert(old.get("queued", {}), dict[QueueName, QueueTotals])
    transaction.update_parts(ingest=IngestState(**fields, enqueued=enqueued))


def _convert_config(transaction: Transaction) -> None:
    """Format 1 did not record which options a user had set, so those that differ from the default count as set."""
    stream, defaults = transaction.stream, StreamOptions()
    options = stream.options
    explicit_options = {name for name in options.__struct_fields__ if getattr(options, name) != getattr(defaults, name)}
    if stream.ingest.batch_count:
        options = replace(options, levels=FORMAT_1_LEVELS)
        explicit_options.add("levels")
    transaction.update_parts(
        config=replace(
            stream.config, options=options, explicit_options=frozenset(explicit_options), created_at=time.time()
        )
    )


def _convert_environments(transaction: Transaction, parts: Parts) -> None:
    for name in filter(lambda name: name.startswith(ENVIRONMENT_PREFIX), parts):
        fields = _decode_part(parts, name)
        if reservoir := msgspec.convert(fields.pop("reservoir"), Reservoir | None):
            key = transaction.stream.keys.get_reservoir_key(fields["id"], reservoir.serial)
            transaction.purge_log.record_expiry(PurgeEntry(reservoir.expires_at, key), reservoir.expires_at)
        visit_count = fields.pop("visits")
        transaction.put_environment(Environment(**fields, visit_count=visit_count, reservoir=reservoir))


def _convert_generations(transaction: Transaction, parts: Parts) -> None:
    windows = _decode_part(parts, "windows").get("current", {})
    generations = {
        name: Generation(window["serial"], window["started"], window["size"], window["count"])
        for name, window in windows.items()
        if name != "replies"
    }
    generations[REPLIES.name] = Generation(1, time.time(), REPLIES.generation_bytes)
    transaction.update_parts(generations=Generations(generations))
    if window := windows.get(DURABLE_IMAGES.name):
        expires_at, keys = window["started"] + window["lifetime"], DURABLE_IMAGES.list_keys(transaction.stream)
        transaction.update_parts(expiries=KeyExpiries(dict.fromkeys(keys, expires_at)))
        for key in keys:
            transaction.add_command("PEXPIREAT", key, int(expires_at * 1000), "LT")
            transaction.purge_log.record_expiry(PurgeEntry(expires_at, key), expires_at)


def _convert_latest_verdict(transaction: Transaction, parts: Parts, points: list[ChartPoint]) -> None:
    if old := _decode_part(parts, "latest"):
        reply = _convert_reply(old.pop("reply"), {point.batch_id: point for point in points})
        _put_reply(transaction, reply)
        fields = {LATEST_FIELDS.get(name, name): value for name, value in old.items()}
        reason = reply.reason or "" if reply.state == "atypical" else ""
        transaction.update_parts(latest=LatestVerdict(**fields, capture_time=points[-1].time, atypical_reason=reason))


def _convert_tracker(transaction: Transaction, parts: Parts) -> None:
    keys, version = transaction.stream.keys, transaction.stream.version + 1
    old = {name.removeprefix(TRACKER_PREFIX): data for name, data in parts.items() if name.startswith(TRACKER_PREFIX)}
    for name, data in migrate_format_1(old).items():
        transaction.add_command("HSET", keys.state, TRACKER_PREFIX + name, data)
        transaction.add_command("ZADD", keys.part_versions, version, TRACKER_PREFIX + name)


async def _convert_classes(connection: RedisConnection, transaction: Transaction, seen_labels: list[str]) -> None:
    """Format 1 stored the names of the classes, but neither their counts nor the bounds that `known` needs."""
    stream, counts = transaction.stream, Counter[str]()
    if batch_count := stream.get_backlog("labelled").batch_count:
        head = await queues.read_head(connection, stream, "labelled", batch_count)
        counts.update(label for batch in head.batches for label in batch.labels or ())
    learned_counts = dict.fromkeys(seen_labels if stream.options.method == "ircl" else (), 0)  # it counted no images
    if sums_blob := await blobs.read_blob(connection, stream, "sums"):
        sums = await asyncio.to_thread(ClassSums.from_bytes, sums_blob)
        classifier = Classifier.from_bytes(await blobs.read_blob(connection, stream, "classifier"))
        if classifier.bounds is None:  # otherwise another process has migrated it, and this commit will fail
            completed_blob = await asyncio.to_thread(lambda: upgrade_classifier(classifier, sums).to_bytes())
            blobs.delete_blob(transaction, "classifier")
            transaction.add_command("RPUSH", stream.keys.get_blob_key("classifier"), completed_blob)
        learned_counts = sums.counts
    counts.update(learned_counts)
    transaction.update_parts(
        labels=LabelState(dict(counts)), training=replace(stream.training, class_counts=learned_counts)
    )


async def _copy_replies(
    connection: RedisConnection, stream: Stream, old_keys: list[str], points: list[ChartPoint]
) -> bool:
    """Lets a retry across the upgrade get its first reply. Returns False if another process has changed the stream."""
    old_replies = [data for key in old_keys for data in (await _read_non_empty_fields(connection, key)).values()]
    points_by_batch = {point.batch_id: point for point in points}
    for start in range(0, len(old_replies), REPLIES_PER_COMMIT):
        transaction = Transaction(stream)
        transaction.require_same_version()
        for data in old_replies[start : start + REPLIES_PER_COMMIT]:
            _put_reply(transaction, _convert_reply(data, points_by_batch))
        if not await transaction.commit(connection):
            return False
    return True


def _put_reply(transaction: Transaction, reply: StoredReply) -> None:
    key = transaction.stream.keys.get_generation_key(REPLIES.name, 1)
    transaction.add_command("HSET", key, reply.batch_id, reply.to_bytes())


def _convert_reply(data: bytes, points_by_batch: dict[int, ChartPoint]) -> StoredReply:
    old = msgspec.json.decode(data)
    rows, point = old["predictions"], points_by_batch.get(int(old["batch_id"]))
    columns = [[row[name] for row in rows] for name in ("environment", "probability", "score", "percentile")]
    return StoredReply(
        batch_id=int(old["batch_id"]),
        start_position=point.image_count - old["count"] if point else 0,
        image_count=old["count"],
        capture_times=np.float64(point.time if point else 0).tobytes(),
        predictions=np.array(columns, np.float32).tobytes(),
        image_ids=None if rows[0]["id"] is None else [row["id"] for row in rows],
        **{name: old[name] for name in ("environment", "state", "atypicality", "latent_kl", "model_version", "reason")},
    )


def _parse_timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _convert_point(old: dict[str, Any]) -> ChartPoint:
    return ChartPoint(batch_id=int(old.pop("batch_id")), time=_parse_timestamp(old.pop("time")), **old)


def _add_visits(transaction: Transaction, events: list[dict[str, Any]], points: list[ChartPoint]) -> None:
    for event in events:
        if event["type"] in ("opened", "returned"):
            start_time = _parse_timestamp(event["began"])
            position = max((point.image_count for point in points if point.time < start_time), default=0)
            history.add_visit(transaction, Visit(position, start_time, event["environment"], int(event["batch_id"])))
