"""NumPy arrays of pixels: axis order, validation, and conversion to frames."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from typica_models.images import Pixels, resize_image
from typica_service.domain.errors import ApiError, InvalidInputError
from typica_service.domain.limits import Limits
from typica_service.imaging.decoding.batch import RenderOptions
from typica_service.imaging.decoding.conversion import composite_on_background, convert_to_array, convert_to_uint8
from typica_service.imaging.decoding.validation import (
    attach_image_index,
    quote_value,
    validate_image_count,
    validate_image_size,
    validate_pixel_count,
)

type Layout = Literal["NHW", "NHWC", "NCHW", "HW", "HWC", "CHW", "nhw", "nhwc", "nchw", "hw", "hwc", "chw"]
type Shape = tuple[int, ...]

COMMON_CHANNEL_COUNTS = (1, 3, 4)
MAX_CHANNEL_COUNT = 4  # grey, grey and alpha, RGB, RGBA


def infer_axes(name: str, shape: Shape, layout: str | None) -> str:
    """Returns the axis order of `shape`, such as `NHWC`. An ambiguous `shape` requires `layout`.

    `name` is the subject of the error message.
    """
    if layout is not None:
        if len(layout) != len(shape):
            raise InvalidInputError(f"{name} has shape {shape}, which does not fit layout={layout}")
        return layout.upper()
    if len(shape) == 3 and shape[2] > MAX_CHANNEL_COUNT:
        return "NHW"
    if len(shape) == 4:
        first_length, last_length = shape[1], shape[3]
        if first_length not in COMMON_CHANNEL_COUNTS or shape[1:] == (1, 1, 1):
            return "NCHW" if first_length <= MAX_CHANNEL_COUNT < last_length else "NHWC"
        if last_length not in COMMON_CHANNEL_COUNTS:
            return "NCHW"
    hint = {
        2: "which has no batch axis: add one, or pass ?layout=HW for one grey image",
        3: "which reads two ways: pass ?layout=HWC for one image with channels, or ?layout=NHW for narrow grey ones",
        4: "which reads two ways: pass ?layout=NHWC for channels last, or ?layout=NCHW for channels first",
    }.get(len(shape), "but images are (N,H,W), (N,H,W,C) or (N,C,H,W)")
    raise InvalidInputError(f"{name} has shape {shape}, {hint}")


def validate_array_header(name: str, shape: Shape, dtype: np.dtype[Any], axes: str, limits: Limits) -> int:
    """Validates `shape` and `dtype` against `limits` without reading data, and returns the image count."""
    if not (dtype.kind in "fb" or (dtype.kind == "u" and dtype.itemsize <= 2)):
        raise InvalidInputError(f"{name} has dtype {quote_value(str(dtype))}: send uint8, uint16, or floats in 0..1")
    axis_lengths = dict(zip(axes, shape, strict=True))
    image_count, channel_count = axis_lengths.get("N", 1), axis_lengths.get("C", 1)
    validate_image_count(image_count, limits)
    if not 1 <= channel_count <= MAX_CHANNEL_COUNT:
        raise InvalidInputError(f"{name} has shape {shape}: an image has 1 to 4 channels, not {channel_count}")
    try:
        validate_image_size(axis_lengths["H"], axis_lengths["W"], limits)
    except ApiError as error:
        raise type(error)(f"each image in {name} {error}") from None
    validate_pixel_count(image_count * axis_lengths["H"] * axis_lengths["W"], limits)
    return image_count


def convert_to_nhwc(array: NDArray[Any], axes: str) -> NDArray[Any]:
    """Returns an (N, H, W, C) view of a validated `array` whose axis order is `axes`."""
    if "N" not in axes:
        array = array[None]
    if "C" not in axes:
        return array[..., None]
    return array if axes.endswith("C") else array.transpose(0, 2, 3, 1)


def render_frame(values: NDArray[Any], options: RenderOptions) -> Pixels:
    """Converts one (H, W, C) array of any supported dtype to an opaque, resized uint8 frame."""
    pixels = np.ascontiguousarray(convert_to_uint8(values, options.levels))
    if values.shape[2] in (2, 4):
        image = Image.fromarray(pixels)
        pixels = convert_to_array(composite_on_background(image, image.getchannel("A")))
    return resize_image(pixels, options.compute_frame_size((values.shape[0], values.shape[1])))


class ArraySource:
    """The images of one array. `read_slice` returns a slice as (N, H, W, C), so only that slice must be in memory."""

    def __init__(
        self, image_count: int, read_slice: Callable[[slice], NDArray[Any]], *, is_compressed: bool = False
    ) -> None:
        self._read_slice = read_slice
        first_image = read_slice(slice(0, 1))
        self._is_high_depth = first_image.dtype.kind == "u" and first_image.dtype.itemsize == 2
        self.sizes = [(first_image.shape[1], first_image.shape[2])] * image_count
        self.buffer_bytes_per_image = first_image.nbytes if is_compressed else 0

    @classmethod
    def from_array(cls, array: NDArray[Any], axes: str) -> ArraySource:
        images = convert_to_nhwc(array, axes)
        return cls(len(images), images.__getitem__)

    def read_high_depth_values(self, index: int) -> NDArray[Any] | None:
        if not self._is_high_depth:
            return None
        values: NDArray[Any] = self._read_slice(slice(index, index + 1))[0]
        return values[..., : 1 if values.shape[2] < 3 else 3]

    def read_frames(self, indices: range, options: RenderOptions) -> Pixels:
        """Returns a view of the array, with no copy, if it needs no conversion."""
        array = self._read_slice(slice(indices.start, indices.stop))
        size, channel_count = options.compute_frame_size(self.sizes[0]), 1 if array.shape[3] < 3 else 3
        if array.dtype == np.uint8 and array.shape[1:] == (*size, channel_count):
            return np.ascontiguousarray(array)
        frames = np.empty((len(array), *size, channel_count), np.uint8)
        for index, frame, values in zip(indices, frames, array, strict=True):
            try:
                frame[:] = render_frame(values, options)
            except ApiError as error:
                raise attach_image_index(index, error) from None
        return frames
