"""Adds one batch's effects to a transaction: its id, its verdict, its timeline entries and its stored images."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from typica_service.domain.errors import InvalidInputError
from typica_service.domain.settings import Settings
from typica_service.domain.structs import replace
from typica_service.features.classification import corrections, labels
from typica_service.features.drift.measurements import build_attributes
from typica_service.features.embeddings.queries import compute_latent_kl
from typica_service.features.mqtt.payloads import queue_results
from typica_service.features.objects.monitor import ObjectMonitor
from typica_service.features.pictures.capture import cache_frame_if_due, store_event_pictures
from typica_service.features.pipeline import ScoredBatch, StreamPipeline
from typica_service.features.records.recorder import record_batch
from typica_service.features.timeline.staleness import record_arrival
from typica_service.features.timeline.verdicts import find_earliest_position, record_verdict
from typica_service.features.training.image_collection import collect_confirmed_images, store_recent_images
from typica_service.features.training.methods import get_method
from typica_service.inference.model_cache import ModelCache
from typica_service.inference.prepared_batch import PreparedBatch
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.base import PackedArray
from typica_service.storage.records.batches import StoredBatch, StoredReply
from typica_service.storage.repositories import queues, recent_batches, record_outbox
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


class IncomingBatch(NamedTuple):
    pipeline: StreamPipeline
    prepared: PreparedBatch
    scored: ScoredBatch


@dataclass(frozen=True)
class BatchProcessor:
    connection: RedisConnection
    model_cache: ModelCache
    settings: Settings
    keeps_records: bool

    def validate_batch(self, prepared: PreparedBatch, stream: Stream) -> None:
        """Raises for every reason to reject a decoded batch, so that `apply_batch` rejects none."""
        if prepared.decoded.old_labels:
            raise InvalidInputError("`old_labels` make a correction: send it to POST /corrections")
        if batch_labels := labels.get_accepted_labels(prepared, stream):
            labels.validate_class_count(batch_labels, stream, self.settings)
        for queue_name in get_method(stream).select_queues(is_labelled=batch_labels is not None):
            queues.require_capacity(stream, queue_name, prepared.pixels.nbytes, self.settings.max_queue_bytes)
        if self.keeps_records:
            record_outbox.require_capacity(stream, self.settings.max_record_backlog_bytes)

    async def apply_batch(self, transaction: Transaction, incoming: IncomingBatch, now: float) -> StoredReply | None:
        """Returns the reply, or None if a worker has yet to judge the batch."""
        (pipeline, prepared, scored), connection, ttl = incoming, self.connection, self.settings.image_ttl
        previous, previous_event_count = transaction.stream, len(transaction.new_events)
        batch = _register_batch(transaction, prepared, now)
        record_outbox.set_enabled(transaction, self.keeps_records)
        if batch.labels:
            warning = await labels.find_label_warning(batch.labels, prepared, transaction.stream, self.model_cache)
            await corrections.record_new_copies(transaction, connection, prepared.model_inputs, batch.labels, now)
            batch = replace(batch, label_warning=warning)
        store_recent_images(transaction, batch, self.settings)
        verdict = await pipeline.change_detector.process_batch(transaction, batch, prepared.features)
        if batch.labels:
            batch = labels.queue_streamed_labels(transaction, batch, verdict)
        if verdict is None:
            await cache_frame_if_due(transaction, previous, batch, prepared.decoded, ttl, force=False)
            return None

        scores = scored.get_scores(transaction.stream, verdict)
        latent_kl = None
        if prepared.decoded.has_pixels:
            latent_kl = await compute_latent_kl(self.model_cache, transaction.stream, prepared.pixels)
        earliest_position = find_earliest_position(verdict, batch)
        earlier_replies = await recent_batches.read_replies_since(connection, transaction, earliest_position, batch)
        reply = record_verdict(transaction, verdict, scores, batch, prepared.features, latent_kl, earlier_replies)

        if reply.verdicts and self.settings.mqtt_url:
            queue_results(transaction, reply)
        frames = prepared.decoded.frames if prepared.decoded.has_pixels else ()
        measure = partial(
            build_attributes, prepared.image_rows, prepared.decoded, transaction.stream.config.class_count
        )
        await record_batch(transaction, previous, batch, reply, prepared.features, frames, ttl, measure)
        await scored.store_images(transaction, verdict, reply, now)
        await collect_confirmed_images(transaction, verdict.confirmed_spans, batch, connection, self.settings)
        if events := transaction.new_events[previous_event_count:]:
            await store_event_pictures(
                transaction, events, verdict, scores.measured_scores, batch, prepared.decoded, connection, ttl
            )
        await ObjectMonitor(connection, ttl).process_batch(transaction, previous, verdict, batch, prepared.decoded)
        await cache_frame_if_due(transaction, previous, batch, prepared.decoded, ttl, force=bool(events))
        return reply


def _register_batch(transaction: Transaction, prepared: PreparedBatch, now: float) -> StoredBatch:
    """Assigns the batch its id and its positions in the stream."""
    stream, decoded = transaction.stream, prepared.decoded
    batch_labels = labels.get_accepted_labels(prepared, stream)
    # A queued batch needs a working size now, even if only the placeholder is available.
    is_queued = bool(get_method(stream).select_queues(is_labelled=batch_labels is not None))
    has_size = prepared.has_working_size or (is_queued and decoded.has_pixels)
    if (config := prepared.infer_config(stream.config, sets_size=has_size)) is not stream.config:
        transaction.update_parts(config=config)

    features = prepared.classifier_features
    batch = StoredBatch(
        id=stream.ingest.batch_count + 1,
        start_position=stream.ingest.image_count,
        image_count=prepared.image_count,
        arrival_time=now,
        image_ids=decoded.ids,
        pixels=PackedArray.from_numpy(prepared.pixels) if has_size and stream.options.learn != "off" else None,
        labels=batch_labels,
        features=None if features is None else PackedArray.from_numpy(features),
        capture_times=None if decoded.times is None else PackedArray.from_numpy(decoded.times),
    )
    record_arrival(transaction, batch.id, now, now if decoded.times is None else float(decoded.times[0]))
    ingest = replace(transaction.stream.ingest, batch_count=batch.id, image_count=batch.end_position)
    transaction.update_parts(ingest=ingest)
    return batch
