"""Resizing for pretrained models."""

import numpy as np
from PIL import Image

from typica_models.images import Pixels, Size, resize_image


def resample_image(image: Pixels, size: Size) -> Pixels:
    """Like `resize_image`, but upscale bicubically, as in pretraining: bilinear artifacts cost much accuracy."""
    if size[0] <= image.shape[0] and size[1] <= image.shape[1]:
        return resize_image(image, size)
    pil_image = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    return np.asarray(pil_image.resize(size[::-1], Image.Resampling.BICUBIC)).reshape(*size, -1)
