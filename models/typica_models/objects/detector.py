"""The object detector: a pure function from a view's state and a sample to the next state.

The median of a window of samples has no passers-by. It is compared with a background model that learns only from the
samples that have left the window. A lasting change then enters the background, and is tracked until it is reversed.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from typica_models.images import Pixels
from typica_models.objects.background import Background
from typica_models.objects.config import OBJECTS
from typica_models.objects.log_images import (
    Mask,
    convert_to_log,
    dilate_mask,
    match_exposure,
)
from typica_models.objects.observation import Observation
from typica_models.objects.regions import RegionChange, split_foreground
from typica_models.objects.tracked_object import TrackedObject
from typica_models.objects.view_model import ViewModel
from typica_models.objects.window import Sample, SampleWindow
from typica_models.objects.zones import ZoneLayout


class ObjectDetector(NamedTuple):
    model: ViewModel = ViewModel()
    window: SampleWindow = SampleWindow()

    def process_frame(self, frame: Pixels, capture_time: float, layout: ZoneLayout) -> ObjectDetector:
        """Returns `self` if the frame is not sampled. New reports are the objects whose `is_reported` turns true."""
        if layout.ignore != self.model.ignore:  # the stored images are black in other regions
            return ObjectDetector(replace(self.model, backgrounds=(), ignore=layout.ignore))
        latest = self.window.samples[-1] if self.window.samples else None
        if latest and layout.get_interval_index(latest.capture_time) == layout.get_interval_index(capture_time):
            return self
        sample = Sample.from_frame(frame, float(capture_time), layout, latest.size if latest else self.model.size)
        if not sample.is_lit(layout):  # an unlit night must not replace the background
            return self
        window, evicted_samples = self.window.add_sample(sample, layout.window_seconds)
        if not window.is_full(layout.window_seconds):
            return ObjectDetector(self.model, window)
        observation = Observation.from_window(window, layout.get_visible_mask(sample.size))
        model = _select_background(_learn_samples(self.model, evicted_samples, observation), observation)
        model = _add_objects(_drop_restored_objects(model, observation), observation, layout)
        return ObjectDetector(_report_objects(model, observation, layout), window)


def _learn_samples(model: ViewModel, samples: tuple[Sample, ...], observation: Observation) -> ViewModel:
    if not model.backgrounds:
        return model
    background = model.backgrounds[0]
    if background.update_time > observation.end_time:  # the camera's clock was set back
        background = replace(background, update_time=observation.end_time)
    for sample in samples:
        background = background.learn_sample(convert_to_log(sample.pixels), sample.capture_time, observation)
    return replace(model, backgrounds=(background, *model.backgrounds[1:]))


def _select_background(model: ViewModel, observation: Observation) -> ViewModel:
    """Moves the background that applies to the front, or else starts another."""
    others = list(model.backgrounds)
    for index, background in enumerate(model.backgrounds):
        if background.is_applicable(observation.median, observation.visible):
            if index == 0:
                return model
            selected = replace(others.pop(index), update_time=observation.end_time)
            break
    else:
        selected = Background.from_observation(observation)
    backgrounds = (selected, *others)[: OBJECTS.max_background_count]
    return replace(model, backgrounds=backgrounds, size=observation.visible.shape)


def _absorb_region(model: ViewModel, mask: Mask, observation: Observation) -> ViewModel:
    """Updates the current background within `mask`. The others would show the change again, so they are dropped."""
    covered = dilate_mask(mask, OBJECTS.margin_pixels // 2)
    return replace(model, backgrounds=(model.backgrounds[0].replace_region(covered, observation),))


def _drop_restored_objects(model: ViewModel, observation: Observation) -> ViewModel:
    if not model.objects:
        return model
    background = match_exposure(model.backgrounds[0].image, observation.median, observation.visible)
    for tracked in model.objects:
        if tracked.is_restored(observation.median, background) and not tracked.is_shown(observation.images[-1]):
            mask = tracked.compute_frame_mask(observation.visible.shape)
            model = _absorb_region(model.drop_objects([tracked.serial]), mask, observation)
    return model


def _add_objects(model: ViewModel, observation: Observation, layout: ZoneLayout) -> ViewModel:
    background, median, visible = model.backgrounds[0], observation.median, observation.visible
    relit = match_exposure(background.image, median, visible)
    for mask in split_foreground(background.compute_foreground(median, visible)):
        if (zone := layout.find_zone(mask)) is None:
            continue
        change = RegionChange.from_images(mask, relit, median)
        if not _is_object(change, background, observation):
            continue
        if _is_part_of_crowd(change, observation, layout.compute_zone_mask(zone, mask.shape)):
            continue
        model = _absorb_region(model, mask, observation)
        if (owner := _find_owner(model, mask)) is not None:
            # The object was shifted or replaced, or more of it has become visible. It still is one change.
            change = RegionChange.from_images(
                mask | owner.compute_frame_mask(mask.shape), owner.undo_change(relit), median
            )
            merged = TrackedObject.from_change(owner.serial, owner.zone, owner.start_time, change)
            merged = replace(merged, kind=owner.kind, is_reported=owner.is_reported)
            model = replace(model, objects=tuple(merged if other is owner else other for other in model.objects))
        elif len(model.objects) < OBJECTS.max_object_count:
            serial = model.last_serial + 1
            tracked = TrackedObject.from_change(serial, zone.name, observation.start_time, change)
            model = replace(model, objects=(*model.objects, tracked), last_serial=serial)
    return model


def _is_object(change: RegionChange, background: Background, observation: Observation) -> bool:
    if not change.is_persistent(observation.images) or change.is_lighting():
        return False
    settled_fraction = background.settled_mask[change.crop][change.mask].mean()
    if change.kind == "removed" and settled_fraction < OBJECTS.min_settled_fraction:
        return False
    # People sway even if they sit, so whatever appeared or was removed must have been rigid.
    image, spread = (
        (change.after, observation.spread) if change.kind == "appeared" else (change.before, background.spread)
    )
    rigid_spread = observation.estimate_rigid_spread(image)[change.mask].mean()
    max_spread = OBJECTS.max_motion_ratio * change.mean_difference + OBJECTS.rigid_spread_ratio * rigid_spread
    return bool(spread[change.crop][change.mask].mean() <= max_spread)


def _is_part_of_crowd(change: RegionChange, observation: Observation, zone_mask: Mask) -> bool:
    is_small = change.mean_difference * np.count_nonzero(change.mask) < OBJECTS.min_crowd_strength * zone_mask.size
    return bool(is_small) and observation.count_moving_regions(zone_mask) >= OBJECTS.crowd_region_count


def _find_owner(model: ViewModel, mask: Mask) -> TrackedObject | None:
    min_area = OBJECTS.same_object_fraction * np.count_nonzero(mask)
    return next((tracked for tracked in model.objects if np.count_nonzero(mask[tracked.crop]) >= min_area), None)


def _report_objects(model: ViewModel, observation: Observation, layout: ZoneLayout) -> ViewModel:
    min_seconds = {zone.name: zone.min_seconds for zone in layout.zones}

    def is_due(tracked: TrackedObject) -> bool:
        has_lasted = observation.end_time - tracked.start_time >= min_seconds.get(tracked.zone, np.inf)
        return not tracked.is_reported and has_lasted and tracked.is_shown(observation.images[-1])

    objects = tuple(replace(tracked, is_reported=True) if is_due(tracked) else tracked for tracked in model.objects)
    return replace(model, objects=objects)
