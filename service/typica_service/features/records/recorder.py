"""Adds a judged batch's records, vectors and thumbnails to the transaction that stores its reply."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from typica_client.replies import PartVerdict, Region
from typica_models.detection import FeatureBatch
from typica_models.detection.builtin import BuiltinDescriptor
from typica_models.detection.camera.model import CameraModel
from typica_models.images import Frames, Pixels, fit_size, resize_image
from typica_models.thresholds import flag_scores
from typica_models.verdict import Predictions
from typica_service.domain.options import get_ignored_polygons
from typica_service.features.records.thumbnail_selection import ThumbnailSelection, select_thumbnails
from typica_service.features.records.vectors import select_vectors
from typica_service.features.timeline.replies import build_batch_reply
from typica_service.imaging.panels import encode_jpeg
from typica_service.storage import retention
from typica_service.storage.records.base import PackedArray
from typica_service.storage.records.batches import StoredBatch, StoredReply
from typica_service.storage.records.image_records import OutboxEntry, VectorBatch
from typica_service.storage.repositories import record_outbox, thumbnails
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

THUMBNAIL_SIDE = 256  # in pixels, at most
CAMERA_VECTOR_INTERVAL_SECONDS = 10  # of capture time; a fixed camera's frames in between are nearly equal

_ENVIRONMENT_AND_SCORE = [Predictions._fields.index("environment"), Predictions._fields.index("score")]

type AttributeBuilder = Callable[[], NDArray[np.float16]]
"""Returns (N, A): values that are stored and erased with the vectors, and never compared."""


class PartDetails(msgspec.Struct, omit_defaults=True):
    """What a record stores of an inspected part besides its verdict."""

    regions: list[Region] = []
    defect_type: str | None = None


async def record_batch(
    transaction: Transaction,
    previous: Stream,
    batch: StoredBatch,
    reply: StoredReply,
    features: FeatureBatch,
    frames: Frames,
    image_ttl: float,
    build_attributes: AttributeBuilder,
) -> None:
    """`previous` is the stream before `batch`. `frames` is empty if the batch has no images to show."""
    if store_thumbnails := _append_records(
        transaction, previous, batch, reply, features, frames, image_ttl, build_attributes
    ):
        await asyncio.to_thread(store_thumbnails)


def record_queued_batch(
    transaction: Transaction, batch: StoredBatch, reply: StoredReply, pixels: Pixels, image_ttl: float
) -> None:
    """For a batch that a worker has judged, of which only the `pixels` at the working size remain."""
    stream = transaction.stream
    features = BuiltinDescriptor().describe_images(pixels, get_ignored_polygons(stream.options))
    frames = pixels if retention.compute_expiry(batch.arrival_time, image_ttl) > time.time() else ()
    if store_thumbnails := _append_records(transaction, stream, batch, reply, features, frames, image_ttl):
        store_thumbnails()


def _append_records(
    transaction: Transaction,
    previous: Stream,
    batch: StoredBatch,
    reply: StoredReply,
    features: FeatureBatch,
    frames: Frames,
    image_ttl: float,
    build_attributes: AttributeBuilder | None = None,
) -> Callable[[], None] | None:
    """Returns the blocking work that stores the batch's thumbnails, if it has any."""
    stream = transaction.stream
    if not stream.record_outbox.is_enabled:
        return None
    columns = np.frombuffer(reply.predictions, np.float32).reshape(-1, batch.image_count)[_ENVIRONMENT_AND_SCORE]
    environments, scores = columns
    flags = flag_scores(scores, stream.options.threshold)
    entry = OutboxEntry(
        batch.id,
        batch.start_position,
        batch.arrival_time,
        columns.T.tobytes(),
        b"" if batch.capture_times is None else reply.capture_times,
        batch.image_ids,
        flagged_indices=np.flatnonzero(flags).tolist(),
        parts=_describe_parts(stream, reply) if reply.verdicts else None,
    )
    if stream.options.learn == "off":
        record_outbox.append_entry(transaction, entry, None)
        return None

    selection = None
    if len(frames) and stream.options.keeps_pictures:
        index = thumbnails.get_index(stream, batch.start_position, batch.arrival_time, image_ttl)
        selection = select_thumbnails(index, batch.start_position, scores, environments, flags)
    vector_indices = _select_camera_frames(previous, batch, selection) if _is_fixed_camera(stream) else None
    record_outbox.append_entry(transaction, entry, _pack_vectors(features, vector_indices, build_attributes))
    return partial(_store_thumbnails, transaction, batch, frames, selection, image_ttl) if selection else None


def _describe_parts(stream: Stream, reply: StoredReply) -> list[tuple[PartVerdict, str | None]]:
    parts: list[tuple[PartVerdict, str | None]] = []
    for prediction in build_batch_reply(stream, reply, 0).predictions:
        details = msgspec.json.encode(PartDetails(prediction.regions or [], prediction.defect_type)).decode()
        parts.append((prediction.verdict or "unknown", None if details == "{}" else details))
    return parts


def _is_fixed_camera(stream: Stream) -> bool:
    models = stream.tracker.snapshot.registry.models if stream.tracker else {}
    return isinstance(models.get(stream.latest.environment), CameraModel)


def _select_camera_frames(previous: Stream, batch: StoredBatch, selection: ThumbnailSelection | None) -> list[int]:
    """Returns the indices of the first frame of each interval, and of the frames that get a thumbnail."""
    periods = np.append(previous.latest.capture_time, batch.get_capture_times()) // CAMERA_VECTOR_INTERVAL_SECONDS
    shown = (position - batch.start_position for position in (selection.added_positions if selection else ()))
    return sorted({*np.flatnonzero(periods[1:] != periods[:-1]).tolist(), *shown})


def _pack_vectors(
    features: FeatureBatch, indices: list[int] | None, build_attributes: AttributeBuilder | None
) -> VectorBatch | None:
    """`indices` selects images of the batch; None selects all."""

    def pack_rows(array: NDArray[np.float16]) -> PackedArray:
        return PackedArray.from_numpy(array if indices is None else array[indices])

    if indices == []:
        return None
    space, vectors = select_vectors(features)
    attributes = build_attributes() if build_attributes else None
    return VectorBatch(space, pack_rows(vectors), None if attributes is None else pack_rows(attributes), indices)


def _store_thumbnails(
    transaction: Transaction, batch: StoredBatch, frames: Frames, selection: ThumbnailSelection, ttl: float
) -> None:
    jpegs = {}
    for position in selection.added_positions:
        frame = frames[position - batch.start_position]
        jpegs[position] = encode_jpeg(resize_image(frame, fit_size((frame.shape[0], frame.shape[1]), THUMBNAIL_SIDE)))
    thumbnails.put_thumbnails(
        transaction, selection.new_index, jpegs, selection.evicted_positions, batch.arrival_time, ttl
    )
