"""Chooses and stores the pictures of a batch: a cached frame at intervals, and one picture for each event."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_client.replies import Event
from typica_models.verdict import Box, Verdict
from typica_service.imaging.decoding import DecodedBatch
from typica_service.imaging.panels import MAX_SIDE, Panel, decode_jpeg, encode_jpeg, render_panels
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.records.pictures import CachedFrame
from typica_service.storage.repositories import event_images, frame_cache
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

FRAME_INTERVAL_SECONDS = 2.0  # of arrival time between cached frames; encoding one costs as much as judging a few
MIN_CAPTURE_GAP_SECONDS = 30.0  # of capture time that caches a frame sooner, as in an archive
# A change is detected a little after it starts, so the "before" frame is taken from further back:
LEAD_SECONDS = 2.0  # among cached frames
LEAD_IMAGES = 8  # within a batch
TIME_RESOLUTION_SECONDS = 1e-6  # of an event's times


class _SwitchPositions(NamedTuple):
    previous_start: int  # of the visit that ended
    start: int
    middle: int  # of the new visit's images in this batch


async def store_event_pictures(
    transaction: Transaction,
    events: Sequence[Event],
    verdict: Verdict,
    scores: NDArray[np.float32],
    batch: StoredBatch,
    decoded: DecodedBatch,
    connection: RedisConnection,
    ttl: float,
) -> None:
    """Stores a picture for each of `events`, which `batch` has just caused."""
    if not events or not decoded.has_pixels or not transaction.stream.options.keeps_pictures:
        return
    now, batch_start = batch.arrival_time, batch.start_position
    earlier_frames = await read_earlier_frames(connection, transaction, batch, ttl)
    switch_positions = _locate_switches(transaction.stream, events, verdict, batch)
    capture_times, last_position = batch.get_capture_times(), batch.end_position - 1

    def create_panel(caption: str, position: int, box: Box | None = None) -> Panel:
        return Panel(caption, decoded.render_image(position - batch_start, MAX_SIDE), box)

    def render_event(event: Event) -> tuple[bytes, float]:
        """Returns the picture, and the arrival time of its older frame, from which its retention counts."""
        if event.type == "burst":
            return render_panels([create_panel("Flagged", batch_start + int(scores.argmax()))]), now
        start_time = event.began.timestamp()
        if (positions := switch_positions.get(event.id)) is None:
            offset = int(np.argmax(capture_times >= start_time - TIME_RESOLUTION_SECONDS))
            positions = _SwitchPositions(batch_start, batch_start + offset, last_position)
        after = create_panel("After", min(positions.middle, last_position), event.box)
        if positions.start > batch_start:
            lead = min(LEAD_IMAGES, max(0, positions.start - 1 - max(positions.previous_start, batch_start)) // 2)
            return render_panels([create_panel("Before", max(positions.start - 1 - lead, batch_start)), after]), now
        start_position = positions.start if event.id in switch_positions else None
        if frame := _find_frame_before(earlier_frames, start_position, start_time):
            return render_panels([Panel("Before", decode_jpeg(frame.jpeg)), after]), frame.arrival_time
        return render_panels([after]), now

    for event in events[-event_images.MAX_EVENT_IMAGES :]:
        jpeg, arrival_time = await asyncio.to_thread(render_event, event)
        event_images.put_image(transaction, event.id, jpeg, arrival_time, ttl, now)


async def read_earlier_frames(
    connection: RedisConnection, transaction: Transaction, batch: StoredBatch, ttl: float
) -> list[CachedFrame]:
    """Returns the cached frames that precede `batch` and have at least half of `ttl` left, oldest first."""
    return [
        frame
        for frame in await frame_cache.read_frames(connection, transaction, batch.arrival_time)
        if frame.position < batch.start_position and frame.arrival_time > batch.arrival_time - ttl / 2
    ]


async def store_stale_picture(transaction: Transaction, connection: RedisConnection, now: float, ttl: float) -> None:
    """Gives the last cached frame to the `stale` event of `transaction`, if it has one."""
    if transaction.new_events and (frame := await frame_cache.read_latest_frame(connection, transaction.stream, now)):
        jpeg = render_panels([Panel("The last frame kept", decode_jpeg(frame.jpeg))])
        event_images.put_image(transaction, transaction.new_events[-1].id, jpeg, frame.arrival_time, ttl, now)


async def cache_frame_if_due(
    transaction: Transaction, previous: Stream, batch: StoredBatch, decoded: DecodedBatch, ttl: float, *, force: bool
) -> None:
    """Caches the last image of `batch`. `previous` is the stream before that batch."""
    if not decoded.has_pixels:
        return
    if not transaction.stream.options.keeps_pictures or not (force or _is_frame_due(previous, batch)):
        return
    index = batch.image_count - 1
    jpeg = await asyncio.to_thread(lambda: encode_jpeg(decoded.render_image(index, MAX_SIDE)))
    frame = CachedFrame(batch.start_position + index, float(batch.get_capture_times()[index]), jpeg, batch.arrival_time)
    frame_cache.add_frame(transaction, frame, ttl)


def _is_frame_due(previous: Stream, batch: StoredBatch) -> bool:
    if batch.arrival_time // FRAME_INTERVAL_SECONDS != previous.ingest.last_arrival_time // FRAME_INTERVAL_SECONDS:
        return True
    if batch.capture_times is None:
        return False
    return bool(abs(batch.get_capture_times()[-1] - previous.latest.capture_time) >= MIN_CAPTURE_GAP_SECONDS)


def _locate_switches(
    stream: Stream, events: Sequence[Event], verdict: Verdict, batch: StoredBatch
) -> dict[int, _SwitchPositions]:
    """Matches the events of switches to `verdict.switches`, and returns their positions by event id."""
    switch_events, positions = [event for event in events if event.type in ("opened", "returned")], {}
    starts = [batch.start_position, *(switch.start_position for switch in verdict.switches), batch.end_position]
    for index, switch in enumerate(verdict.switches):
        if switch_events and switch_events[0].environment == stream.resolve_alias(switch.environment):
            middle = max(
                (switch.start_position + starts[index + 2]) // 2, switch.confirmed_position or 0, batch.start_position
            )
            positions[switch_events.pop(0).id] = _SwitchPositions(starts[index], switch.start_position, middle)
    return positions


def _find_frame_before(frames: Sequence[CachedFrame], position: int | None, start_time: float) -> CachedFrame | None:
    """Compares by `position` where that is known, since a camera's clock may have been set."""
    if position is None:
        candidates = [frame for frame in frames if frame.capture_time < start_time - TIME_RESOLUTION_SECONDS]
    else:
        candidates = [frame for frame in frames if frame.position < position]
    with_lead = [frame for frame in candidates[-2:] if frame.capture_time <= start_time - LEAD_SECONDS]
    return (with_lead or candidates)[-1] if candidates else None
