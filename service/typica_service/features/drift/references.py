"""Turns enrolled images into a reference set, and keeps the drift state in step with a user's changes."""

import time

import xxhash

from typica_models.detection.camera.model import CameraModel
from typica_service.domain.settings import Settings
from typica_service.features.alerts.state import clear_condition
from typica_service.features.drift.measurements import build_attributes, parse_class_indices
from typica_service.features.records.vectors import LAYOUT_SPACE, select_vectors
from typica_service.imaging.panels import encode_jpeg
from typica_service.inference.prepared_batch import PreparedBatch
from typica_service.storage.records.drift import DriftCheck, ReferenceImage
from typica_service.storage.repositories import reference_sets
from typica_service.storage.repositories.reference_sets import ReferenceBatch
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

ALERT_SOURCE = "drift_test"


def needs_content_backbone(space: str, settings: Settings) -> bool:
    """A stream's own embeddings or `backbone` already represent its content."""
    return space == LAYOUT_SPACE and settings.content_backbone != "off"


def prepare_reference(prepared: PreparedBatch, settings: Settings) -> ReferenceBatch:
    """Blocks. Raises InvalidInputError for a label that is no column of the batch's probabilities."""
    decoded, labels = prepared.decoded, parse_class_indices(prepared.decoded).tolist()
    space, vectors = select_vectors(prepared.features)
    if prepared.config.options.learn == "off":
        return ReferenceBatch(space, {}, {})
    attributes = build_attributes(prepared.image_rows, decoded, decoded.class_count)
    indices = {xxhash.xxh3_64_intdigest(vector.tobytes()): index for index, vector in enumerate(vectors)}
    kept = sorted(indices.items())[: reference_sets.MAX_REFERENCE_IMAGES]
    images = {
        digest: ReferenceImage(vectors[index].tobytes(), attributes[index].tobytes(), labels[index])
        for digest, index in kept
    }
    shown = kept[: reference_sets.MAX_CONTENT_REFERENCE_IMAGES] if needs_content_backbone(space, settings) else []
    shown.sort(key=lambda item: item[1])  # a compressed body is cheap to read only in order
    return ReferenceBatch(space, images, {digest: encode_jpeg(decoded.frames[index]) for digest, index in shown})


def store_reference(transaction: Transaction, environment: int, batch: ReferenceBatch, now: float, ttl: float) -> None:
    """A fixed camera gets no reference set: its frames are not independent samples, as the tests assume."""
    stream = transaction.stream
    assert stream.tracker, "an enrolment loads the tracker"
    is_camera = isinstance(stream.tracker.snapshot.registry.models.get(environment), CameraModel)
    if (
        batch.images
        and stream.options.learn != "off"
        and stream.environments[environment].is_enrolled
        and not is_camera
    ):
        reference_sets.add_images(transaction, environment, batch, now, ttl)


def list_reference_environments(stream: Stream, environment: int) -> list[int]:
    """Returns the environments with a reference set that are `environment`, or are merged with it."""
    target = stream.resolve_alias(environment)
    return [id for id in stream.references.by_environment if stream.resolve_alias(id) == target]


def apply_options(transaction: Transaction) -> None:
    """Call after a change of options. Images from before a new `expect` are no evidence against it."""
    stream = transaction.stream
    expected = None if stream.options.learn == "off" else stream.options.expect
    if stream.options.learn == "off":
        reference_sets.delete_references(transaction)
    if expected != stream.drift_check.environment:
        position = stream.ingest.image_count
        transaction.update_parts(
            drift_check=DriftCheck(stream.drift_check.count, expected, position, position, time.time())
        )
        clear_condition(transaction, ALERT_SOURCE, stream.latest.capture_time)
