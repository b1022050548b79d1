"""Frames as JPEG files, alone or side by side under captions."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
import simplejpeg
from PIL import Image, ImageDraw, ImageFont

from typica_models.images import Pixels, Polygons, compute_visibility_mask
from typica_models.verdict import Box

MAX_SIDE = 640  # in pixels: enough to recognise a cause, at about 30 kB
MIN_SIDE = 320  # smaller frames are upscaled to this
MIN_PANEL_WIDTH = 220  # fits a caption
JPEG_QUALITY = 80
CAPTION_HEIGHT, CAPTION_INDENT, FONT_SIZE, PANEL_GAP = 30, 8, 18, 6
BACKGROUND_COLOR, TEXT_COLOR, OUTLINE_COLOR = "#16191d", "#f2f4f7", "#ff4d3d"
MASK_COLOR = (128, 128, 128)
MASK_MARGIN = 2  # pixels by which a mask is dilated, since resampling blurs a region past its outline

type Layout = list[tuple[int, int, int, int]]  # left, top, width and height of each frame in a picture, in pixels


class Panel(NamedTuple):
    caption: str
    pixels: Pixels
    box: Box | None = None  # to outline


def encode_jpeg(pixels: Pixels) -> bytes:
    color_space = "GRAY" if pixels.shape[2] == 1 else "RGB"
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), JPEG_QUALITY, color_space, "420"))


def decode_jpeg(jpeg: bytes) -> Pixels:
    return np.asarray(simplejpeg.decode_jpeg(jpeg), np.uint8)


def render_panels(panels: Sequence[Panel]) -> bytes:
    """Returns a JPEG of `panels` in a row. Its comment holds their `Layout`, for `mask_regions`."""
    layout: Layout = []
    images = [_render_frame(panel) for panel in panels]
    widths = [max(image.width, MIN_PANEL_WIDTH) for image in images]
    height = CAPTION_HEIGHT + max(image.height for image in images)
    canvas = Image.new("RGB", (sum(widths) + PANEL_GAP * (len(images) - 1), height), BACKGROUND_COLOR)
    draw, font, left = ImageDraw.Draw(canvas), ImageFont.load_default(FONT_SIZE), 0
    for panel, image, width in zip(panels, images, widths, strict=True):
        draw.text((left + CAPTION_INDENT, CAPTION_HEIGHT // 2), panel.caption, TEXT_COLOR, font, "lm")
        origin = left + (width - image.width) // 2, CAPTION_HEIGHT
        canvas.paste(image, origin)
        layout.append((*origin, *image.size))
        left += width + PANEL_GAP
    file = io.BytesIO()
    canvas.save(file, "JPEG", quality=JPEG_QUALITY, comment=msgspec.json.encode(layout))
    return file.getvalue()


def mask_regions(jpeg: bytes, polygons: Polygons) -> bytes | None:
    """Fills `polygons` in each frame of a picture from `render_panels`. Returns None if `jpeg` has no layout."""
    with Image.open(io.BytesIO(jpeg)) as image:
        comment, pixels = image.info.get("comment"), np.array(image)
    if comment is None:  # stored by an earlier release
        return None
    kernel = np.ones((2 * MASK_MARGIN + 1,) * 2, np.uint8)
    for left, top, width, height in msgspec.json.decode(comment, type=Layout):
        mask = cv2.dilate((~compute_visibility_mask(polygons, (height, width))).view(np.uint8), kernel)
        pixels[top : top + height, left : left + width][mask > 0] = MASK_COLOR
    return encode_jpeg(pixels)


def _render_frame(panel: Panel) -> Image.Image:
    pixels = panel.pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    if (scale := MIN_SIDE / max(image.size)) > 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    if panel.box:
        corners = np.clip(panel.box, 0, 1) * np.tile(np.subtract(image.size, 1), 2)
        ImageDraw.Draw(image).rectangle(corners.tolist(), outline=OUTLINE_COLOR, width=3)
    return image
