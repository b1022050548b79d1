"""Renders a Pillow image as an image viewer does: EXIF orientation, bit depth, ICC profile and alpha are applied."""

import io
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, TiffImagePlugin

from typica_models.images import Pixels, resize_image
from typica_service.domain.errors import InvalidInputError
from typica_service.imaging.decoding.batch import RenderOptions
from typica_service.imaging.decoding.conversion import (
    composite_on_background,
    convert_to_array,
    convert_to_uint8,
    scale_to_uint8,
)
from typica_service.imaging.decoding.fast_codecs import decode_simple_jpeg
from typica_service.imaging.decoding.levels import FULL_RANGE, Levels

MIN_OVERSAMPLING = 8  # a very large image is first box-filtered to at least this multiple of its final size
PNG_BIT_DEPTH_OFFSET = 24  # byte offset of the bits per channel in a PNG file
STRIP_ROW_COUNT = 50  # output rows per strip in `_downsample_to_srgb`

# EXIF orientation → (whether to transpose, row step, column step)
ORIENTATION_TRANSFORMS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def render_pillow_image(data: bytes, image: Image.Image, options: RenderOptions) -> Pixels:
    """Renders the first frame of `image`, which was opened from the encoded file `data`."""
    height, width = size = options.compute_frame_size((image.height, image.width))
    pixels = decode_simple_jpeg(data, size) if image.format == "JPEG" and "icc_profile" not in image.info else None
    if pixels is None:
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (width, height))
        uint8_image = _load_as_uint8(data, image, options.levels)
        factor = min(uint8_image.height // height, uint8_image.width // width) // MIN_OVERSAMPLING
        pixels = _downsample_to_srgb(uint8_image, image.info.get("icc_profile"), factor)
    pixels = resize_image(pixels, size)
    should_transpose, row_step, column_step = ORIENTATION_TRANSFORMS.get(_read_orientation(image), (False, 1, 1))
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if should_transpose else pixels)[::row_step, ::column_step])


def _downsample_to_srgb(image: Image.Image, profile: object, factor: int) -> Pixels:
    """Converts `image` to sRGB and reduces it by `factor`, in strips, so that no full-size copy is allocated."""
    if factor < 2:
        return convert_to_array(_convert_to_opaque_srgb(image, profile))
    strip_height = STRIP_ROW_COUNT * factor
    boxes = (
        (0, top, image.width, min(top + strip_height, image.height)) for top in range(0, image.height, strip_height)
    )
    return np.concatenate(
        [convert_to_array(_convert_to_opaque_srgb(image.crop(box), profile).reduce(factor)) for box in boxes]
    )


def _read_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation that remains to be applied. Loading already applies it for TIFF and HEIF."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # image viewers ignore corrupt metadata too
        return 1


def _rescale_transparent_colour(image: Image.Image) -> None:
    """Scales a PNG's tRNS colour to 8 bits. Pillow scales the pixels, but not that colour."""
    transparent_colour = image.info.get("transparency")
    if transparent_colour is None or image.format != "PNG" or not isinstance(image, ImageFile.ImageFile):
        return
    raw_mode = image.tile[0].args
    if raw_mode == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in transparent_colour)
    elif raw_mode in ("L;2", "L;4") and transparent_colour <= (white := 3 if raw_mode == "L;2" else 15):
        image.info["transparency"] = transparent_colour * 255 // white


def _load_as_uint8(data: bytes, image: Image.Image, levels: Levels) -> Image.Image:
    """Scales `image` by `levels`. Pillow would clip 16-bit grey to white, and keep only the high byte of colour."""
    if levels != FULL_RANGE and (values := _read_high_depth_colour(data, image)) is not None:
        image.load()
        return Image.fromarray(convert_to_uint8(values, levels))
    _rescale_transparent_colour(image)
    image.load()
    if image.mode == "F":
        return Image.fromarray(convert_to_uint8(np.asarray(image), levels))
    if not image.mode.startswith("I"):
        return image
    tags = _get_tiff_tags(image)
    bit_depth = tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0]
    if bit_depth > 16:
        raise InvalidInputError("has 32-bit integer pixels, which have no agreed white: save it with 8 or 16 bits")
    is_signed = tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 2
    values = np.asarray(image)
    grey = scale_to_uint8(values, (0, 2 ** (bit_depth - is_signed) - 1) if levels == FULL_RANGE else levels)
    white_is_zero = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    uint8_image = Image.fromarray(~grey if white_is_zero else grey)
    if "transparency" in image.info:
        uint8_image.putalpha(Image.fromarray(values != image.info["transparency"]))
    return uint8_image


def read_high_depth_values(data: bytes, image: Image.Image) -> NDArray[Any] | None:
    """Returns the unscaled values, without alpha, of an image of 9 to 16 bits. Returns None for other depths."""
    if image.mode.startswith("I"):
        return np.asarray(image)
    values = _read_high_depth_colour(data, image)
    return None if values is None else values[..., :3]


def _read_high_depth_colour(data: bytes, image: Image.Image) -> NDArray[Any] | None:
    if image.mode not in ("RGB", "RGBA"):
        return None
    if image.format == "PNG":
        is_high_depth = data[PNG_BIT_DEPTH_OFFSET] == 16
    else:
        is_high_depth = _get_tiff_tags(image).get(TiffImagePlugin.BITSPERSAMPLE, (8,))[0] == 16
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if is_high_depth else None
    return None if values is None else values[..., [2, 1, 0, 3][: values.shape[2]]]


def _get_tiff_tags(image: Image.Image) -> dict[int, Any]:
    return dict(image.tag_v2) if isinstance(image, TiffImagePlugin.TiffImageFile) else {}


def _convert_to_opaque_srgb(image: Image.Image, profile: object) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    alpha = None
    if image.has_transparency_data:
        image = _convert_mode(image, mode + "A")
        alpha = image.getchannel("A")
    if image.mode != "CMYK":
        image = _convert_mode(image, mode)
    if isinstance(profile, bytes) and (transform := _build_srgb_transform(profile, image.mode)):
        image = transform.apply(image)
    image = _convert_mode(image, mode)
    return image if alpha is None else composite_on_background(image, alpha)


def _convert_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


@lru_cache(maxsize=8)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns None if `profile` is already sRGB, or if image viewers ignore it: corrupt, or not for `mode`."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ValueError, ImageCms.PyCMSError:
        return None
