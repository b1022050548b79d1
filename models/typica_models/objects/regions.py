"""Splits a foreground mask into regions, and tells an object from a shadow, a crowd or a person who stands."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from typica_models.objects.config import OBJECTS
from typica_models.objects.log_images import (
    LogImage,
    Mask,
    compute_difference,
    compute_dissimilarity,
    compute_energy,
    compute_gradients,
    dilate_mask,
    erode_mask,
)
from typica_models.verdict import Box

type ChangeKind = Literal["appeared", "removed"]
type Crop = tuple[slice, slice]


def split_foreground(foreground: Mask) -> Iterator[Mask]:
    """Yields each connected region that is large enough, with its gaps closed and its holes filled."""
    opened = cv2.morphologyEx(foreground.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    closed = cv2.morphologyEx(opened, cv2.MORPH_CLOSE, np.ones((OBJECTS.closing_pixels,) * 2, np.uint8))
    for contour in cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        mask = np.asarray(cv2.drawContours(np.zeros_like(closed), [contour], 0, (1,), cv2.FILLED) > 0)
        if np.count_nonzero(mask) >= OBJECTS.min_area_fraction * mask.size:
            yield mask


def compute_crop(mask: Mask) -> Crop:
    """Returns the rows and the columns of the bounding box of `mask`, with a margin."""
    left, top, width, height = cv2.boundingRect(dilate_mask(mask, OBJECTS.margin_pixels).astype(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def compute_box(mask: Mask) -> Box:
    """Adds a pixel on each side, since an object's outline blends into the background."""
    left, top, width, height = cv2.boundingRect(dilate_mask(mask, 1).astype(np.uint8))
    return left / mask.shape[1], top / mask.shape[0], (left + width) / mask.shape[1], (top + height) / mask.shape[0]


class RegionChange(NamedTuple):
    """A region in the background and in the present, both at one exposure and cropped to `crop`."""

    crop: Crop
    mask: Mask
    before: LogImage
    after: LogImage

    @classmethod
    def from_images(cls, mask: Mask, before: LogImage, after: LogImage) -> Self:
        crop = compute_crop(mask)
        return cls(crop, mask[crop], before[crop], after[crop])

    @property
    def outline(self) -> Mask:
        return dilate_mask(self.mask, 1) & ~erode_mask(self.mask, 1)

    @property
    def mean_difference(self) -> float:
        return float(compute_difference(self.after, self.before)[self.mask].mean())

    @property
    def kind(self) -> ChangeKind:
        """An object's outline is an edge of the image that shows it."""
        outline = self.outline
        before, after = (_compute_mean_gradient(image, outline) for image in (self.before, self.after))
        return "appeared" if after >= before else "removed"

    def is_lighting(self) -> bool:
        """Returns whether light explains the change: it leaves the edges as they were, fades out, or is a shadow."""
        if compute_dissimilarity(self.before, self.after, dilate_mask(self.mask, 1)) < OBJECTS.min_dissimilarity:
            return True
        sharpness = _compute_mean_gradient(self.after - self.before, self.outline) / self.mean_difference
        return sharpness < OBJECTS.min_outline_sharpness or self._is_shadow()

    def is_persistent(self, images: Sequence[LogImage]) -> bool:
        """Returns whether the change lasts from the first of `images` to the last. Some may be occluded."""
        to_before, to_after = (self._compute_distances(images, state) for state in (self.before, self.after))
        is_present = to_after < OBJECTS.present_distance_ratio * to_before
        is_absent = to_before < to_after * OBJECTS.present_distance_ratio
        is_spanning = is_present[0] and is_present[-1]
        return bool(is_spanning and not is_absent.any() and is_present.mean() >= OBJECTS.min_present_fraction)

    def _compute_distances(self, images: Sequence[LogImage], state: LogImage) -> NDArray[np.float32]:
        return np.array([compute_difference(image[self.crop], state)[self.mask].mean() for image in images])

    def _is_shadow(self) -> bool:
        """A shadow, or a patch of light, scales all channels about equally and keeps the texture inside it."""
        interior = erode_mask(self.mask, 2)
        if not interior.any():
            return False
        differences = np.median((self.after - self.before)[interior], 0)
        depth = abs(float(differences.mean()))
        return (
            depth < OBJECTS.max_shadow_difference
            and float(np.ptp(differences)) < OBJECTS.max_shadow_tint * depth
            and compute_dissimilarity(self.before, self.after, interior) < OBJECTS.shadow_dissimilarity
        )


def _compute_mean_gradient(image: LogImage, mask: Mask) -> float:
    return float(np.sqrt(compute_energy(compute_gradients(image))[mask]).mean()) if mask.any() else 0.0
