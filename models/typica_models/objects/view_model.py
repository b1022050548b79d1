"""The long-term state of one view, and read-only queries on it."""

from collections.abc import Collection
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from typica_models.images import Pixels, Polygons, Size
from typica_models.objects.background import Background
from typica_models.objects.log_images import LogImage, Mask, convert_to_log, convert_to_pixels, match_exposure
from typica_models.objects.regions import RegionChange, split_foreground
from typica_models.objects.tracked_object import TrackedObject
from typica_models.objects.window import Sample
from typica_models.objects.zones import ZoneLayout


class ViewModel(Struct, frozen=True):
    size: Size | None = None  # of its images; None until the first window is full
    ignore: Polygons = ()  # the regions that are black in them
    backgrounds: tuple[Background, ...] = ()  # the most recently used first
    objects: tuple[TrackedObject, ...] = ()
    last_serial: int = 0

    def get_reported_objects(self) -> dict[int, TrackedObject]:
        return {tracked.serial: tracked for tracked in self.objects if tracked.is_reported}

    def drop_objects(self, serials: Collection[int]) -> Self:
        """The background already has each object, so this accepts them."""
        return replace(self, objects=tuple(tracked for tracked in self.objects if tracked.serial not in serials))

    def render_without(self, tracked: TrackedObject) -> Pixels:
        """Returns the current background as it was before the change `tracked`."""
        return convert_to_pixels(tracked.undo_change(self.backgrounds[0].image))

    def shows_state_before(self, frame: Pixels, tracked: TrackedObject, layout: ZoneLayout) -> bool:
        """Returns whether `frame` is of this view and light, and shows the area of `tracked` before that change."""
        image, background = self._convert_frame(frame, layout), self.backgrounds[0]
        visible = layout.get_visible_mask(background.spread.shape)
        relit = match_exposure(background.image, image, visible)
        return tracked.is_restored(image, relit) and background.is_applicable(image, visible)

    def find_changed_regions(self, frame: Pixels, layout: ZoneLayout) -> list[Mask]:
        """Returns the tracked objects that `frame` shows, and what else in its zones differs from the background."""
        if self.size is None:
            return []
        image, visible = self._convert_frame(frame, layout), layout.get_visible_mask(self.size)
        masks = [tracked.compute_frame_mask(self.size) for tracked in self.objects if tracked.is_shown(image)]
        background = next((other for other in self.backgrounds if other.is_applicable(image, visible)), None)
        if background is None or layout.ignore != self.ignore:
            return masks
        relit = match_exposure(background.image, image, visible)
        foreground = background.compute_foreground(image, visible)
        for tracked in self.objects:  # the background has the object, so a frame without it differs
            foreground[tracked.crop] = np.False_
        return masks + [
            mask
            for mask in split_foreground(foreground)
            if layout.find_zone(mask) and not RegionChange.from_images(mask, relit, image).is_lighting()
        ]

    def _convert_frame(self, frame: Pixels, layout: ZoneLayout) -> LogImage:
        return convert_to_log(Sample.from_frame(frame, 0, layout, self.size).pixels)
