"""Pixel value conversions: scaling to 8 bits, and alpha compositing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from typica_models.images import Pixels
from typica_service.domain.errors import InvalidInputError
from typica_service.imaging.decoding.levels import FULL_RANGE, Levels

BACKGROUND_COLOUR = "#808080"  # black and white drawings on transparency both stay visible on mid grey
FLOAT_TOLERANCE = 0.004  # one 8-bit step: allows rounding errors at the ends of 0..1, but no other scale
CHUNK_VALUE_COUNT = 1 << 20  # values converted at a time, which bounds the temporary float32 array


def convert_to_uint8(values: NDArray[Any], levels: Levels) -> Pixels:
    """Converts one image's uint8, uint16, boolean or 0..1 float `values` to 0..255. `levels` apply to uint16 only."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "f":
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            raise InvalidInputError("has NaN or infinite pixels")
        if low < -FLOAT_TOLERANCE or high > 1 + FLOAT_TOLERANCE:
            raise InvalidInputError(
                f"has floating-point pixels from {low:.4g} to {high:.4g}: "
                "floats must lie in 0..1, and 0..255 must be sent as integers (uint8)"
            )
    if values.dtype.kind != "u":
        return scale_to_uint8(values, (0, 1))
    pixels = scale_to_uint8(values, levels)
    if values.shape[2:] in ((2,), (4,)):  # levels apply to intensity, not to alpha
        pixels[..., -1] = scale_to_uint8(values[..., -1], FULL_RANGE)
    return pixels


def scale_to_uint8(values: NDArray[Any], levels: Levels) -> Pixels:
    """Maps the range `levels` linearly to 0..255, and clips values outside it."""
    black, white = levels
    pixels = np.empty(values.shape, np.uint8)
    rows_per_chunk = max(1, CHUNK_VALUE_COUNT // values[0].size)
    for first_row in range(0, len(values), rows_per_chunk):
        chunk = values[first_row : first_row + rows_per_chunk].astype(np.float32)
        chunk -= black
        chunk *= 255 / (white - black)
        pixels[first_row : first_row + rows_per_chunk] = np.rint(chunk, out=chunk).clip(0, 255, out=chunk)
    return pixels


def composite_on_background(image: Image.Image, alpha: Image.Image) -> Image.Image:
    composite = Image.new("L" if image.mode in ("L", "LA") else "RGB", image.size, BACKGROUND_COLOUR)
    composite.paste(image, mask=alpha)
    return composite


def convert_to_array(image: Image.Image) -> Pixels:
    return np.asarray(image).reshape(image.height, image.width, -1)
