"""The before and after picture of an `object` event."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from typica_client.replies import Event
from typica_models.images import Pixels, resize_image
from typica_models.objects import TrackedObject, ViewModel, ZoneLayout
from typica_service.features.pictures.capture import read_earlier_frames
from typica_service.imaging.decoding import DecodedBatch
from typica_service.imaging.panels import MAX_SIDE, Panel, decode_jpeg, render_panels
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.records.pictures import CachedFrame
from typica_service.storage.repositories import event_images
from typica_service.storage.transaction import Transaction

BATCH_FRAME_LAGS = (1, 2, 4, 8, 16, 32, 64)  # in frames before the change, of the candidates within the batch


class PictureSource(NamedTuple):
    batch: StoredBatch
    decoded: DecodedBatch
    layout: ZoneLayout


async def store_object_picture(
    transaction: Transaction,
    connection: RedisConnection,
    event: Event,
    tracked: TrackedObject,
    model: ViewModel,
    source: PictureSource,
    batch_index: int,
    ttl: float,
) -> None:
    """Shows the latest frame with the old state, or else the background, beside the frame at `batch_index`."""
    if not transaction.stream.options.keeps_pictures:
        return
    now, cached_frames = (
        source.batch.arrival_time,
        await read_earlier_frames(connection, transaction, source.batch, ttl),
    )

    def render_picture() -> tuple[bytes, float]:
        """Returns the picture, and the arrival time of its older frame, from which its retention counts."""
        after = source.decoded.render_image(batch_index, MAX_SIDE)
        for before, arrival_time in _iterate_earlier_frames(source, cached_frames, tracked.start_time):  # noqa: B007
            if model.shows_state_before(before, tracked, source.layout):
                break
        else:
            before, arrival_time = resize_image(model.render_without(tracked), (after.shape[0], after.shape[1])), now
        return render_panels([Panel("Before", before, event.box), Panel("After", after, event.box)]), arrival_time

    jpeg, arrival_time = await asyncio.to_thread(render_picture)
    event_images.put_image(transaction, event.id, jpeg, arrival_time, ttl, now)


def _iterate_earlier_frames(
    source: PictureSource, cached_frames: Sequence[CachedFrame], start_time: float
) -> Iterator[tuple[Pixels, float]]:
    """Yields frames that were taken before `start_time`, the latest first, each with its arrival time."""
    indices = np.flatnonzero(source.batch.get_capture_times() < start_time).tolist()
    for lag in BATCH_FRAME_LAGS:
        if lag <= len(indices):
            yield source.decoded.render_image(indices[-lag], MAX_SIDE), source.batch.arrival_time
    for frame in reversed(cached_frames):
        if frame.capture_time < start_time:
            yield decode_jpeg(frame.jpeg), frame.arrival_time
