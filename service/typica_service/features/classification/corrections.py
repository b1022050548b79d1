"""`POST /corrections`: gives new labels to images that were sent before. The change detector does not see them again.

Corrected images are remembered by their content, so a repeated correction moves nothing, however it is batched.
"""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from typica_service.domain.errors import ConflictError, InvalidInputError
from typica_service.domain.limits import Limits
from typica_service.features.classification.labels import queue_labelled_batch, validate_class_count
from typica_service.features.training.methods import get_method
from typica_service.imaging.decoding import resolve_labels
from typica_service.inference.extractor import FeatureExtractor
from typica_service.inference.image_reader import Upload
from typica_service.inference.prepared_batch import PreparedBatch
from typica_service.storage.connection import RedisConnection
from typica_service.storage.idempotency import apply_once
from typica_service.storage.records.base import PackedArray
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.repositories import corrected_images, queues
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction


async def correct_labels(
    store: StreamStore, extractor: FeatureExtractor, stream: Stream, upload: Upload, idempotency_key: str | None
) -> tuple[Stream, int]:
    """Returns the stream after the correction, and the number of images that it moved."""
    get_method(stream).require_editable_labels()
    prepared = await extractor.prepare_batch(stream.config, upload)

    async def move_images(transaction: Transaction) -> bytes:
        return b"%d" % await _queue_moves(transaction, store.connection, prepared, extractor.limits)

    stream, reply = await apply_once(store, stream.name, idempotency_key, prepared.fingerprint, move_images)
    return stream, int(reply or prepared.image_count)  # a receipt of an earlier release has no reply


async def record_new_copies(
    transaction: Transaction, connection: RedisConnection, model_inputs: NDArray[Any], labels: Sequence[str], now: float
) -> None:
    """Counts each corrected image that a labelled batch adds again, so that this copy can be corrected too."""
    if not corrected_images.has_records(transaction.stream):
        return
    digests = _hash_images(model_inputs)
    copy_counts = await corrected_images.read_copy_counts(connection, transaction, digests)
    for digest, label in zip(digests, labels, strict=True):
        if (counts := copy_counts.get(digest)) is not None:
            counts[label] = counts.get(label, 0) + 1
    corrected_images.put_copy_counts(transaction, copy_counts, now)


async def _queue_moves(
    transaction: Transaction, connection: RedisConnection, prepared: PreparedBatch, limits: Limits
) -> int:
    """Queues the images that have not left their old class yet, and returns their count."""
    stream, decoded, now = transaction.stream, prepared.decoded, time.time()
    if not decoded.old_labels or not decoded.labels:
        raise InvalidInputError(
            "a correction needs `old_labels`, as the images were sent, and `labels`, as they should be"
        )
    if stream.options.learn == "off":
        raise ConflictError("no image is stored for the trainer under `learn: off`, so set `learn` to auto first")
    if not prepared.is_valid_for(stream.config):
        raise ConflictError("the stream's options changed while these images were read; send them again")

    class_counts = stream.get_current_labels().counts
    old_labels, labels = resolve_labels(decoded.old_labels, class_counts), resolve_labels(decoded.labels, class_counts)
    indices = await _record_moves(transaction, connection, prepared.model_inputs, old_labels, labels, now)
    if not indices:
        return 0
    old_labels, labels = [old_labels[index] for index in indices], [labels[index] for index in indices]
    _validate_old_labels(old_labels, class_counts)
    validate_class_count(labels, stream, limits, old_labels)
    queues.require_capacity(stream, "labelled", prepared.pixels.nbytes, limits.max_queue_bytes)
    features = prepared.classifier_features
    batch = StoredBatch(
        id=0,
        start_position=0,
        image_count=len(indices),
        arrival_time=now,
        pixels=PackedArray.from_numpy(prepared.pixels[indices]) if decoded.has_pixels else None,
        labels=labels,
        features=None if features is None else PackedArray.from_numpy(features[indices]),
        old_labels=old_labels,
    )
    queue_labelled_batch(transaction, batch)
    return len(indices)


async def _record_moves(
    transaction: Transaction,
    connection: RedisConnection,
    model_inputs: NDArray[Any],
    old_labels: Sequence[str],
    labels: Sequence[str],
    now: float,
) -> list[int]:
    """Records a correction, and returns the indices of the images that it moves.

    An image is skipped if earlier corrections have taken every known copy of it out of its old class.
    """
    digests = _hash_images(model_inputs)
    copy_counts = await corrected_images.read_copy_counts(connection, transaction, digests)
    for (digest, old_label), count in Counter(zip(digests, old_labels, strict=True)).items():
        copy_counts.setdefault(digest, {}).setdefault(old_label, count)  # no record: the request is taken as correct
    moved_indices = []
    for index, (digest, old_label, label) in enumerate(zip(digests, old_labels, labels, strict=True)):
        if old_label != label and copy_counts[digest][old_label]:
            copy_counts[digest][old_label] -= 1
            moved_indices.append(index)
    for index in moved_indices:
        counts = copy_counts[digests[index]]
        counts[labels[index]] = counts.get(labels[index], 0) + 1
    moved_counts = {digests[index]: copy_counts[digests[index]] for index in moved_indices}
    corrected_images.put_copy_counts(transaction, moved_counts, now)
    return moved_indices


def _validate_old_labels(old_labels: list[str], class_counts: dict[str, int]) -> None:
    for label, count in Counter(old_labels).items():
        if label not in class_counts:
            raise InvalidInputError(f"there is no class {label!r}; send images that are in no class to /batches")
        if class_counts[label] < count:
            raise InvalidInputError(
                f"{count} images have the old label {label!r}, and that class has only {class_counts[label]}"
            )


def _hash_images(model_inputs: NDArray[Any]) -> list[bytes]:
    """Hashes three channels, since a greyscale image has one or three, depending on the rest of its batch."""
    shape = model_inputs.shape[1:] if model_inputs.ndim == 2 else (*model_inputs.shape[1:3], 3)
    return [xxhash.xxh3_128_digest(np.broadcast_to(image, shape).tobytes()) for image in model_inputs]
