"""The background model of one view in one light: a running median of each pixel, and its usual variation."""

from math import hypot
from typing import Self

import cv2
import numpy as np
from msgspec import Struct

from typica_models.objects.config import OBJECTS
from typica_models.objects.log_images import (
    LogImage,
    Mask,
    Plane,
    add_offset,
    average_channels,
    compute_difference,
    compute_edge_change,
    compute_shift_tolerant_difference,
    erode_mask,
    estimate_offset,
    match_exposure,
)
from typica_models.objects.observation import Observation


class Background(Struct, frozen=True):
    image: np.ndarray  # a LogImage
    spread: np.ndarray  # a Plane: the typical difference of a sample from `image`
    match_count: np.ndarray  # uint8 (H, W): consecutive samples that matched `image`, kept once a pixel has settled
    update_time: float  # capture time up to which samples are not learned

    @classmethod
    def from_observation(cls, observation: Observation) -> Self:
        matches = [_find_matches(image, observation.median) for image in observation.images]
        is_settled = np.mean(matches, 0) >= OBJECTS.settled_sample_fraction
        match_count = np.where(is_settled, OBJECTS.settled_match_count, 0).astype(np.uint8)
        return cls(observation.median, observation.spread, match_count, observation.end_time)

    @property
    def settled_mask(self) -> Mask:
        """The pixels that have been constant for a window. The others may show someone who was only waiting."""
        return np.asarray(self.match_count >= OBJECTS.settled_match_count)

    def learn_sample(self, image: LogImage, capture_time: float, observation: Observation) -> Self:
        """Learns what `image` shares with the later `observation`, by a limited step, so that people leave no trace."""
        if (seconds := capture_time - self.update_time) <= 0:
            return self
        step = OBJECTS.max_learning_step * min(1, seconds / OBJECTS.learning_seconds)
        step = max(step, OBJECTS.min_learning_step)
        relit, later = (match_exposure(other, image, observation.visible) for other in (self.image, observation.median))
        target = np.clip(relit, np.minimum(image, later), np.maximum(image, later))
        spread_change = OBJECTS.spread_rate * (compute_difference(image, relit) - self.spread)
        spread_step = OBJECTS.spread_step_ratio * step
        return type(self)(
            relit + np.clip(OBJECTS.learning_rate * (target - relit), -step, step),
            self.spread + np.clip(spread_change, -spread_step, spread_step),
            np.where(self.settled_mask, self.match_count, (self.match_count + 1) * _find_matches(image, relit)),
            capture_time,
        )

    def replace_region(self, mask: Mask, observation: Observation) -> Self:
        """Takes `observation` as the background within `mask`. Its samples are not learned again."""
        matched = match_exposure(observation.median, self.image, observation.visible)
        return type(self)(
            np.where(mask[..., None], matched, self.image),
            np.where(mask, observation.spread, self.spread),
            np.where(mask, np.uint8(OBJECTS.settled_match_count), self.match_count),
            observation.end_time,
        )

    def compute_foreground(self, image: LogImage, visible: Mask) -> Mask:
        relit = match_exposure(self.image, image, visible)
        threshold = np.maximum(OBJECTS.min_difference, OBJECTS.spread_ratio * self.spread)
        return np.asarray((compute_shift_tolerant_difference(image, relit) > threshold) & visible)

    def is_applicable(self, image: LogImage, visible: Mask) -> bool:
        """Returns False if `image` differs as a whole: in its light, its viewpoint or its focus, or by an occlusion."""
        offset = estimate_offset(self.image, image, visible)
        if np.abs(offset).max() > OBJECTS.max_exposure_change:
            return False
        relit = add_offset(self.image, offset)
        is_changed = compute_shift_tolerant_difference(image, relit) > OBJECTS.min_difference
        if is_changed[visible].mean() > OBJECTS.max_changed_fraction:
            return False
        interior = erode_mask(visible, 1)  # the outline of an ignored region is no edge of the view
        change, total = compute_edge_change(image, self.image)
        is_tile_changed = _pool_tiles(change * interior) > OBJECTS.changed_tile_dissimilarity * _pool_tiles(total)
        if is_tile_changed.mean() > OBJECTS.max_changed_fraction * visible.mean():
            return False
        return not _is_shifted(relit, image, change, interior)


def _find_matches(image: LogImage, reference: LogImage) -> Mask:
    return compute_shift_tolerant_difference(image, reference) <= OBJECTS.min_difference


def _pool_tiles(plane: Plane) -> Plane:
    tile_counts = [max(1, side // OBJECTS.tile_side_pixels) for side in plane.shape]
    return np.asarray(cv2.resize(plane, tile_counts[::-1], interpolation=cv2.INTER_AREA), np.float32)


def _is_shifted(reference: LogImage, image: LogImage, change: Plane, mask: Mask) -> bool:
    """Returns whether a translation explains `change`. In a view with few edges, it alters few tiles."""
    height, width = mask.shape
    taper = np.outer(np.hanning(height), np.hanning(width)).astype(np.float32) * mask
    lumas = [average_channels(compared) for compared in (reference, image)]
    (x, y), _ = cv2.phaseCorrelate(*((luma - luma.mean()) * taper for luma in lumas))
    if not hypot(x, y) >= OBJECTS.min_shift_pixels:
        return False
    matrix = np.array([[1, 0, x], [0, 1, y]])
    shifted = cv2.warpAffine(reference, matrix, (width, height), image.copy(), borderMode=cv2.BORDER_TRANSPARENT)
    shifted_change, _ = compute_edge_change(image, np.asarray(shifted, np.float32))
    return bool(shifted_change[mask].sum() < OBJECTS.shifted_error_ratio * change[mask].sum())
