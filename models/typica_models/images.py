"""The array types in which images reach the models, with resizing and masking."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.uint8]
"""One image (H, W, C) or a batch (N, H, W, C); C is 1 for grayscale or 3 for RGB."""

type Frames = Pixels | Sequence[Pixels]
"""A batch, or a sequence of images that may differ in size or channel count."""

type Size = tuple[int, int]
"""Height, width."""

type Polygons = tuple[tuple[tuple[float, float], ...], ...]
"""Each polygon is a sequence of (x, y) vertices in 0..1, measured from the top left."""


def fit_size(size: Size, max_side: int) -> Size:
    """Scale `size` down, keeping its aspect ratio, until neither side exceeds `max_side`."""
    scale = min(1.0, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_image(image: Pixels, size: Size) -> Pixels:
    """Resize one image to `size`: by area averaging when downscaling, bilinearly when upscaling."""
    if image.shape[:2] == size:
        return image
    is_downscaling = size[0] <= image.shape[0] or size[1] <= image.shape[1]
    resized = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR)
    return np.asarray(resized, np.uint8).reshape(*size, image.shape[2])


def stack_frames(frames: Frames, size: Size) -> Pixels:
    """Resize `frames` to `size` and return one contiguous (N, H, W, C) array, which is RGB if any frame is."""
    if isinstance(frames, np.ndarray) and frames.shape[1:3] == size:
        return np.ascontiguousarray(frames)
    batch = np.empty((len(frames), *size, max(frame.shape[2] for frame in frames)), np.uint8)
    for row, frame in zip(batch, frames, strict=True):
        row[:] = resize_image(frame, size)
    return batch


@lru_cache(maxsize=256)
def compute_visibility_mask(ignore: Polygons, size: Size) -> NDArray[np.bool_]:
    """Return a read-only (H, W) mask that is true where no polygon of `ignore` covers the pixel."""
    covered = np.zeros(size, np.uint8)
    for polygon in ignore:  # one call each: within a call, overlapping polygons cancel out
        cv2.fillPoly(covered, [np.rint((np.array(polygon) * size[::-1] - 0.5) * 16).astype(np.int32)], 1, shift=4)
    mask = np.asarray(covered == 0)
    mask.flags.writeable = False
    return mask


def mask_frames(frames: Frames, ignore: Polygons) -> Frames:
    """Return copies of `frames` with the `ignore` regions filled with the mean color of the visible pixels."""
    if not ignore:
        return frames
    copies = frames.copy() if isinstance(frames, np.ndarray) else [frame.copy() for frame in frames]
    for frame in copies:
        mask = compute_visibility_mask(ignore, frame.shape[:2])
        frame[~mask] = np.rint(cv2.mean(frame, mask.view(np.uint8))[: frame.shape[2]])
    return copies
