"""A change that has entered the background model, with what is needed to recognise its reversal in any light."""

from typing import Self

import numpy as np
from msgspec import Struct

from typica_models.images import Size
from typica_models.objects.config import OBJECTS
from typica_models.objects.log_images import (
    LogImage,
    Mask,
    compute_difference,
    compute_dissimilarity,
    compute_edge_change,
    dilate_mask,
    match_exposure,
)
from typica_models.objects.regions import ChangeKind, Crop, RegionChange


class TrackedObject(Struct, frozen=True):
    serial: int  # unique within its view
    zone: str
    kind: ChangeKind
    start_time: float  # capture time of the first sample that showed it
    top: int  # of the patch, in pixels
    left: int
    mask: np.ndarray  # the object's pixels in the patch
    before: np.ndarray  # the patch without the change, as a LogImage
    after: np.ndarray  # the patch with it
    is_reported: bool = False  # whether it has lasted for its zone's `min_seconds`

    @classmethod
    def from_change(cls, serial: int, zone: str, start_time: float, change: RegionChange) -> Self:
        top, left = change.crop[0].start, change.crop[1].start
        return cls(serial, zone, change.kind, start_time, top, left, change.mask, change.before, change.after)

    @property
    def crop(self) -> Crop:
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def compute_frame_mask(self, size: Size) -> Mask:
        mask = np.zeros(size, bool)
        mask[self.crop] = self.mask
        return mask

    def undo_change(self, image: LogImage) -> LogImage:
        """Returns a copy of `image`, a whole view, with the object's pixels as they were before."""
        result, covered = image.copy(), dilate_mask(self.mask, 1)
        result[self.crop][covered] = match_exposure(self.before, image[self.crop], ~covered)[covered]
        return result

    def is_shown(self, image: LogImage) -> bool:
        """Returns whether `image` clearly shows the change, and so not if the patch is occluded."""
        to_before, to_after = (self.compute_distance(image, state) for state in (self.before, self.after))
        return to_after < OBJECTS.state_distance_ratio * to_before

    def is_restored(self, image: LogImage, background: LogImage) -> bool:
        """Returns whether `image` shows the patch as it was before. `background` has the object, at the same exposure.

        A person, a cover or fog hides an object too. So the margin must be unchanged, and the old edges visible.
        """
        patch, margin = image[self.crop], ~dilate_mask(self.mask, 1)
        margin_differences = compute_difference(patch, background[self.crop])[margin]
        if len(margin_differences) and np.median(margin_differences) > OBJECTS.min_difference:
            return False
        to_before, to_after = (self.compute_distance(image, state) for state in (self.before, self.after))
        to_background = self.compute_distance(image, background[self.crop])
        dissimilarity = compute_dissimilarity(patch, self.before, dilate_mask(self.mask, 1))
        if to_before < OBJECTS.state_distance_ratio * min(to_after, to_background):  # the patch has just changed
            return dissimilarity < OBJECTS.restored_dissimilarity
        return to_before < OBJECTS.unobserved_restored_ratio * to_after and dissimilarity < OBJECTS.min_dissimilarity

    def compute_distance(self, image: LogImage, state: LogImage) -> float:
        """Compares the patch of `image` with `state`, by their edges, and by their colours relative to the margin."""
        patch, covered = image[self.crop], dilate_mask(self.mask, 1)
        edge_change, _ = compute_edge_change(patch, state)
        difference = compute_difference(patch, match_exposure(state, patch, ~covered))
        return float(
            np.sqrt(edge_change[covered]).mean() + OBJECTS.colour_distance_weight * difference[self.mask].mean()
        )
