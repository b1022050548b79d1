"""Applies harmless variation to training images, so that a memory bank and its calibration include it.

An augmented image replaces its original, so training takes no more passes of the backbone.
"""

from typing import Final

import cv2
import numpy as np

from typica_models.images import Pixels

AUGMENTED_FRACTION: Final = 0.5  # of the training images
MIN_AUGMENTED_SET_IMAGES: Final = 16  # fewer cannot cover the variation, which would only raise the threshold
MAX_SHIFT: Final = 0.025  # of each side: half a patch at the default resolution, which gives every phase of the grid
MAX_ROTATION_DEGREES: Final = 3.0
MAX_LOG_GAIN: Final = 0.2
JPEG_FRACTION: Final = 0.5  # of the augmented images
JPEG_QUALITY_RANGE: Final = (70, 95)


def is_selected_for_augmentation(seed: int) -> bool:
    return bool(np.random.default_rng([seed, 1]).random() < AUGMENTED_FRACTION)


def augment_image(image: Pixels, seed: int) -> Pixels:
    """Return a copy of `image` with another pose, exposure and compression, as `seed` determines."""
    rng = np.random.default_rng(seed)
    height, width = image.shape[:2]
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), MAX_ROTATION_DEGREES * rng.uniform(-1, 1), 1)
    transform = np.asarray(rotation, np.float64)
    transform[:, 2] += MAX_SHIFT * rng.uniform(-1, 1, 2) * (width, height)
    moved = cv2.warpAffine(image, transform, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    result = cv2.convertScaleAbs(moved, alpha=np.exp(MAX_LOG_GAIN * rng.uniform(-1, 1)))
    if rng.random() < JPEG_FRACTION:
        _, jpeg = cv2.imencode(".jpg", result, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*JPEG_QUALITY_RANGE))))
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED), np.uint8).reshape(image.shape)
    return np.asarray(result, np.uint8).reshape(image.shape)
