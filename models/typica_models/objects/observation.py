"""What a full window shows: its temporal median, which has no passers-by, and how much a rigid object varies in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from typica_models.objects.config import OBJECTS
from typica_models.objects.log_images import (
    LogImage,
    Mask,
    Plane,
    compute_difference,
    compute_energy,
    compute_gradients,
    compute_shift_tolerant_difference,
    convert_to_log,
    match_exposure,
)
from typica_models.objects.regions import split_foreground
from typica_models.objects.window import SampleWindow


@dataclass(frozen=True)
class Observation:
    images: Sequence[LogImage]  # the samples, at the exposure of the latest
    median: LogImage
    visible: Mask
    start_time: float
    end_time: float

    @classmethod
    def from_window(cls, window: SampleWindow, visible: Mask) -> Self:
        log_images = [convert_to_log(sample.pixels) for sample in window.samples]
        images = [match_exposure(image, log_images[-1], visible) for image in log_images]
        start_time, end_time = window.samples[0].capture_time, window.samples[-1].capture_time
        return cls(images, _compute_median(images), visible, start_time, end_time)

    @cached_property
    def spread(self) -> Plane:
        """The median difference of each pixel from `median`."""
        return _compute_median([compute_difference(image, self.median) for image in self.images])

    def estimate_rigid_spread(self, image: LogImage) -> Plane:
        """Returns the spread that the camera's noise and shake would give to `image`, if nothing in it moved."""
        noise, shake_pixels = self._noise_and_shake
        return noise + shake_pixels * np.sqrt(compute_energy(compute_gradients(image)))

    def count_moving_regions(self, zone_mask: Mask) -> float:
        """Returns the median number of separate regions of `zone_mask` in which a sample differs from `median`."""
        differences = (compute_shift_tolerant_difference(image, self.median) for image in self.images[::2])
        foregrounds = ((difference > OBJECTS.min_difference) & zone_mask for difference in differences)
        return float(np.median([len(list(split_foreground(foreground))) for foreground in foregrounds]))

    @cached_property
    def _noise_and_shake(self) -> tuple[float, float]:
        """Shake changes a pixel in proportion to its gradient. Medians leave out the areas in which people move."""
        gradients, spreads = (
            np.sqrt(compute_energy(compute_gradients(self.median)))[self.visible],
            self.spread[self.visible],
        )
        is_edge = gradients >= max(float(np.quantile(gradients, OBJECTS.edge_quantile)), OBJECTS.gradient_noise)
        shake_pixels = float(np.median(spreads[is_edge] / gradients[is_edge])) if is_edge.any() else 0.0
        return float(np.median(spreads)), shake_pixels


def _compute_median(arrays: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
    """Returns the element-wise median. Bubble passes over whole arrays are several times faster than `np.median`."""
    ordered, count = [array.copy() for array in arrays], len(arrays)
    for end in range(count - 1, (count - 1) // 2 - 1, -1):
        for index in range(end):
            smaller = cv2.min(ordered[index], ordered[index + 1])
            cv2.max(ordered[index], ordered[index + 1], ordered[index + 1])
            ordered[index] = np.asarray(smaller, np.float32)
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
