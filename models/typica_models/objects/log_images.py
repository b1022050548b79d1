"""Comparisons of images in log RGB, in which a change of exposure or white balance is an offset for each channel."""

from math import isqrt
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from typica_models.images import Pixels
from typica_models.objects.config import OBJECTS

type LogImage = NDArray[np.float32]
"""(H, W, 3)."""

type Plane = NDArray[np.float32]
"""(H, W)."""

type Mask = NDArray[np.bool_]
"""(H, W)."""

_LOG_LEVELS: Final = np.log(np.arange(256) + OBJECTS.intensity_offset).astype(np.float32)
_CHANNEL_MEAN: Final = np.full(3, 1 / 3, np.float32)
_OFFSET_PIXEL_COUNT: Final = 1024  # at most, from which an offset is estimated


def convert_to_log(pixels: Pixels) -> LogImage:
    return np.asarray(cv2.LUT(pixels, _LOG_LEVELS), np.float32)


def convert_to_pixels(image: LogImage) -> Pixels:
    return np.asarray(np.clip(np.exp(image) - OBJECTS.intensity_offset, 0, 255).round(), np.uint8)


def estimate_offset(image: LogImage, reference: LogImage, mask: Mask) -> NDArray[np.float32]:
    """Returns the median of `reference - image` within `mask`, for each channel. It is 0 if `mask` is empty."""
    stride = isqrt(mask.size // _OFFSET_PIXEL_COUNT) + 1
    differences = (reference[::stride, ::stride] - image[::stride, ::stride])[mask[::stride, ::stride]]
    if not len(differences):
        return np.zeros(3, np.float32)
    return np.asarray(np.sort(differences, 0)[len(differences) // 2])


def match_exposure(image: LogImage, reference: LogImage, mask: Mask) -> LogImage:
    return add_offset(image, estimate_offset(image, reference, mask))


def add_offset(image: LogImage, offset: NDArray[np.float32]) -> LogImage:
    """Adds whole rows, since broadcasting over three channels is many times slower."""
    return image + np.tile(offset, (image.shape[1], 1))


def compute_difference(first: LogImage, second: LogImage) -> Plane:
    """Returns the largest absolute difference among the channels."""
    return _reduce_channels(np.abs(first - second))


def compute_shift_tolerant_difference(first: LogImage, second: LogImage) -> Plane:
    """Like `compute_difference`, but 0 where either image lies within the range of the other's 3×3 neighbours."""
    kernel = np.ones((3, 3), np.uint8)

    def compute_excess(image: LogImage, other: LogImage) -> LogImage:
        return np.asarray(np.maximum(image - cv2.dilate(other, kernel), cv2.erode(other, kernel) - image), np.float32)

    return np.maximum(_reduce_channels(np.maximum(compute_excess(first, second), compute_excess(second, first))), 0)


def average_channels(image: LogImage) -> Plane:
    return np.asarray(image @ _CHANNEL_MEAN)


def compute_gradients(image: LogImage) -> NDArray[np.float32]:
    """Returns (2, H, W, 3): the horizontal and the vertical derivative of each channel, per pixel."""
    return np.array([cv2.Sobel(image, cv2.CV_32F, dx, 1 - dx, scale=1 / 8) for dx in (1, 0)], np.float32)


def compute_energy(gradients: NDArray[np.float32]) -> Plane:
    """Returns the squared gradient magnitude, as the mean over the channels."""
    return average_channels(gradients[0] ** 2 + gradients[1] ** 2)


def compute_edge_change(first: LogImage, second: LogImage) -> tuple[Plane, Plane]:
    """Returns the energy of the difference of the gradients, and the sum of the energies of both with that of noise.

    Over an area, the ratio of their sums is the dissimilarity: 0 for the same edges, and 1 for unrelated ones.
    """
    first_gradients, second_gradients = compute_gradients(first), compute_gradients(second)
    total = compute_energy(first_gradients) + compute_energy(second_gradients) + OBJECTS.gradient_noise**2
    return compute_energy(first_gradients - second_gradients), total


def compute_dissimilarity(first: LogImage, second: LogImage, mask: Mask) -> float:
    """Returns the dissimilarity of the edges within `mask`, which must not be empty."""
    change, total = compute_edge_change(first, second)
    return float(change[mask].sum() / total[mask].sum())


def dilate_mask(mask: Mask, radius: int) -> Mask:
    return np.asarray(cv2.dilate(mask.astype(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0)


def erode_mask(mask: Mask, radius: int) -> Mask:
    return ~dilate_mask(~mask, radius)


def _reduce_channels(values: LogImage) -> Plane:
    """Several times faster than `values.max(-1)`."""
    return np.maximum(np.maximum(values[..., 0], values[..., 1]), values[..., 2])
