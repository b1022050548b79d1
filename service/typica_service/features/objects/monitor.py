"""Runs the object detector on the frames of a batch that are due to be sampled."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from typica_models.objects import ObjectDetector, SampleWindow, TrackedObject, ViewModel, ZoneLayout, compute_box
from typica_models.verdict import Verdict
from typica_service.features.alerts.frame_views import list_frame_views
from typica_service.features.objects import lifecycle
from typica_service.features.objects.layouts import build_layout
from typica_service.features.objects.pictures import PictureSource, store_object_picture
from typica_service.imaging.decoding import DecodedBatch
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.repositories import object_models
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


class _DueFrame(NamedTuple):
    batch_index: int
    capture_time: float
    is_faulty: bool


class _Transition(NamedTuple):
    """An object that `frame` has confirmed, or else has shown to be put right."""

    frame: _DueFrame
    tracked: TrackedObject
    model: ViewModel  # after `frame`
    is_restored: bool


@dataclass(frozen=True)
class ObjectMonitor:
    connection: RedisConnection
    image_ttl: float

    async def process_batch(
        self, transaction: Transaction, previous: Stream, verdict: Verdict, batch: StoredBatch, decoded: DecodedBatch
    ) -> None:
        """Call after `verdict` has been recorded. `previous` is the stream before `batch`."""
        options = transaction.stream.options
        if not options.zones or not decoded.has_pixels:
            return
        for preset, frames in _select_due_frames(transaction.stream, previous, verdict, batch).items():
            layout = build_layout(options, preset)
            assert layout, "only a preset with zones has due frames"
            await self._process_preset(transaction, preset, frames, PictureSource(batch, decoded, layout))

    async def _process_preset(
        self, transaction: Transaction, preset: int | None, frames: Sequence[_DueFrame], source: PictureSource
    ) -> None:
        (model, window), checkpoint_position = await object_models.read_detector(self.connection, transaction, preset)
        # An object has no record once a user has accepted it, or has removed its zone.
        model = model.drop_objects(
            model.get_reported_objects().keys() - lifecycle.get_records_by_serial(transaction.stream, preset)
        )
        detector, transitions = await asyncio.to_thread(
            _run_detector, ObjectDetector(model, window), frames, source.decoded, source.layout
        )
        for frame, tracked, current_model, is_restored in transitions:
            if is_restored:
                record = lifecycle.get_records_by_serial(transaction.stream, preset)[tracked.serial]
                lifecycle.restore_object(transaction, record, frame.capture_time)
                continue
            assert current_model.size
            box = compute_box(tracked.compute_frame_mask(current_model.size))
            event = lifecycle.report_object(transaction, preset, tracked, box, frame.capture_time)
            await store_object_picture(
                transaction, self.connection, event, tracked, current_model, source, frame.batch_index, self.image_ttl
            )
        # The model on disk must agree with the records, and must not keep a region that has since been ignored.
        is_durable = bool(transitions) or bool(model.backgrounds) != bool(detector.model.backgrounds)
        is_durable |= model.ignore != detector.model.ignore
        object_models.put_model(transaction, preset, detector.model, checkpoint_position, is_durable=is_durable)
        object_models.put_window(transaction, preset, detector.window, source.batch.arrival_time, self.image_ttl)


def _select_due_frames(
    stream: Stream, previous: Stream, verdict: Verdict, batch: StoredBatch
) -> dict[int | None, list[_DueFrame]]:
    """Returns, by preset, the first frame of each sampling interval and of each visit. It reads no detector state."""
    options, due_frames = stream.options, defaultdict[int | None, list[_DueFrame]](list)
    views = list_frame_views(stream, verdict)
    presets = [view if options.patrol else None for view, _ in views]
    layouts = {preset: build_layout(options, preset) for preset in set(presets)}
    previous_time = previous.latest.capture_time
    previous_preset = presets[0] if previous.latest.environment == verdict.environment else None
    for index, (preset, capture_time) in enumerate(zip(presets, batch.get_capture_times().tolist(), strict=True)):
        is_in_transit = options.patrol and preset is None
        if not is_in_transit and (layout := layouts[preset]):
            is_new_interval = layout.get_interval_index(capture_time) != layout.get_interval_index(previous_time)
            if is_new_interval or preset != previous_preset:
                due_frames[preset].append(_DueFrame(index, capture_time, views[index].is_faulty))
        previous_time, previous_preset = capture_time, preset
    return due_frames


def _run_detector(
    detector: ObjectDetector, frames: Sequence[_DueFrame], decoded: DecodedBatch, layout: ZoneLayout
) -> tuple[ObjectDetector, list[_Transition]]:
    transitions = []
    for frame in frames:
        if frame.is_faulty:  # the samples from before the fault was confirmed show it too
            detector = ObjectDetector(detector.model, SampleWindow())
            continue
        before = detector.model.get_reported_objects()
        detector = detector.process_frame(decoded.frames[frame.batch_index], frame.capture_time, layout)
        after = detector.model.get_reported_objects()
        # New objects come first, so that the alert continues if an object has only been moved.
        transitions += [_Transition(frame, after[key], detector.model, False) for key in after if key not in before]
        transitions += [_Transition(frame, before[key], detector.model, True) for key in before if key not in after]
    return detector, transitions
