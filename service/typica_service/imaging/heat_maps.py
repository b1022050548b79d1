"""Renders heat maps, overlays and sample strips as PNG files."""

import io
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from typica_models.images import Pixels, Size

MAX_OVERLAY_OPACITY = 0.45  # at heat 1, so that the defect stays visible
OVERLAY_COLOR_RANGE = 0.7  # fraction of the colour map that an overlay uses: its top is too pale on a light part
OUTLINE_COLOR = (220, 20, 40)
HALO_COLOR = (255, 255, 255)  # around an outline, which keeps it visible on dark and on red parts


def render_heat_map(heat: NDArray[np.float32], size: Size) -> bytes:
    """The scale is fixed: heat 0 is black and heat 1 is nearly white."""
    return _encode_png(_apply_color_map(_resize_heat(heat, size)))


def render_overlay(image: Pixels, heat: NDArray[np.float32], boxes: Iterable[Sequence[float]]) -> bytes:
    """Tints `image` by `heat`, and outlines `boxes`, whose coordinates are in 0..1."""
    height, width = image.shape[:2]
    resized_heat = _resize_heat(heat, (height, width))
    opacity = MAX_OVERLAY_OPACITY * resized_heat[..., None]
    tint = _apply_color_map(OVERLAY_COLOR_RANGE * resized_heat)
    canvas = np.rint((1 - opacity) * image + opacity * tint).astype(np.uint8)
    line_width = max(1, round(max(height, width) / 300))
    for left, top, right, bottom in boxes:
        corners = (round(left * width), round(top * height)), (round(right * width) - 1, round(bottom * height) - 1)
        cv2.rectangle(canvas, *corners, HALO_COLOR, 2 * line_width)
        cv2.rectangle(canvas, *corners, OUTLINE_COLOR, line_width)
    return _encode_png(canvas)


def render_strip(images: Pixels) -> bytes:
    return _encode_png(np.concatenate(list(images), axis=1))


def _resize_heat(heat: NDArray[np.float32], size: Size) -> NDArray[np.float32]:
    return np.asarray(np.clip(cv2.resize(heat, size[::-1], interpolation=cv2.INTER_CUBIC), 0, 1), np.float32)


def _apply_color_map(heat: NDArray[np.float32]) -> Pixels:
    return np.asarray(cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1], np.uint8)


def _encode_png(image: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(file, "PNG")
    return file.getvalue()
