"""Encoded image files: sizes are validated from headers, then pixels are decoded in a thread pool."""

import io
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from typica_models.images import Frames, Pixels, Size, resize_image
from typica_service.domain.errors import ApiError, InvalidInputError, TooLargeError
from typica_service.domain.limits import Limits
from typica_service.imaging.decoding.arrays import render_frame
from typica_service.imaging.decoding.batch import RenderOptions
from typica_service.imaging.decoding.fast_codecs import (
    decode_simple_jpeg,
    decode_simple_pngs,
    is_jpeg_without_metadata,
    read_jpeg_size,
    read_simple_png_size,
)
from typica_service.imaging.decoding.pillow_codec import read_high_depth_values, render_pillow_image
from typica_service.imaging.decoding.validation import (
    attach_image_index,
    quote_value,
    validate_image_size,
    validate_pixel_count,
)

# Pillow supports more formats, but some of those start subprocesses (EPS runs Ghostscript).
ALLOWED_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "TGA")
MIN_PARALLEL_PIXEL_COUNT = 100_000  # mean per image; below it, GIL contention costs more than threads save
MAX_STACKED_FRAME_BYTES = 3 * 64 * 64  # for larger frames, the copy costs more than stacking saves
LARGE_IMAGE_PIXEL_COUNT = 32_000_000  # larger images are decoded serially: each takes hundreds of megabytes

pillow_heif.register_heif_opener(depth_images=False, aux_images=False)
warnings.filterwarnings("ignore", module=r"PIL\.")  # keeps warnings about clients' metadata out of the log

_decode_pool = ThreadPoolExecutor(min(8, os.process_cpu_count() or 1), thread_name_prefix="decode")
_large_image_lock = threading.Lock()


type ImageData = bytes | NDArray[np.uint8]
"""An encoded file, or (H, W, C) pixels from the nested lists of a JSON body."""


class FileSource:
    buffer_bytes_per_image = 0

    def __init__(self, files: Sequence[ImageData], ids: Sequence[str] | None, limits: Limits) -> None:
        # Pillow's decompression bomb check covers allocations in `open`. It must not be below `max_image_pixels`.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, limits.max_image_pixels)
        self._files, self._ids, self._limits = files, ids, limits
        self.sizes = [self._apply_to_file(index, self._read_size) for index in range(len(files))]
        validate_pixel_count(sum(height * width for height, width in self.sizes), limits)

    def read_high_depth_values(self, index: int) -> NDArray[Any] | None:
        return self._apply_to_file(index, self._read_high_depth_values)

    def read_frames(self, indices: range, options: RenderOptions) -> Frames:
        """Returns one stacked array if the frames are small and of equal shape, which the models process faster."""

        def read_frame(index: int) -> Pixels:
            return self._apply_to_file(index, lambda file: self._decode_frame(file, self.sizes[index], options))

        if (stack := self._decode_small_pngs(indices, options)) is not None:
            return stack
        pixel_count = sum(height * width for height, width in self.sizes[indices.start : indices.stop])
        use_threads = len(indices) > 1 and pixel_count > MIN_PARALLEL_PIXEL_COUNT * len(indices)
        frames = list((_decode_pool.map if use_threads else map)(read_frame, indices))
        should_stack = frames[0].size <= MAX_STACKED_FRAME_BYTES and len({frame.shape for frame in frames}) == 1
        return np.stack(frames) if should_stack else frames

    def _decode_small_pngs(self, indices: range, options: RenderOptions) -> Pixels | None:
        size, files = self.sizes[indices.start], self._files[indices.start : indices.stop]
        encoded_files = [file for file in files if isinstance(file, bytes)]
        is_small = 3 * size[0] * size[1] <= MAX_STACKED_FRAME_BYTES and options.compute_frame_size(size) == size
        return decode_simple_pngs(encoded_files) if is_small and len(encoded_files) == len(files) else None

    def _apply_to_file[T](self, index: int, function: Callable[[ImageData], T]) -> T:
        """Calls `function` on the file at `index`, and adds that index to any API error."""
        try:
            return function(self._files[index])
        except ApiError as error:
            raise attach_image_index(index, error, self._ids) from None

    def _read_size(self, file: ImageData) -> Size:
        if not isinstance(file, bytes):
            size = file.shape[0], file.shape[1]
        elif header_size := read_simple_png_size(file) or read_jpeg_size(file):
            size = header_size
        else:
            with _open_image(file, self._limits) as image:
                size = image.height, image.width
        validate_image_size(*size, self._limits)
        return size

    def _read_high_depth_values(self, file: ImageData) -> NDArray[Any] | None:
        if not isinstance(file, bytes):
            return None
        with _open_image(file, self._limits) as image, _lock_if_large(image):
            return read_high_depth_values(file, image)

    def _decode_frame(self, file: ImageData, original_size: Size, options: RenderOptions) -> Pixels:
        if not isinstance(file, bytes):
            return render_frame(file, options)
        size, use_fast_path = (
            options.compute_frame_size(original_size),
            is_jpeg_without_metadata(file) and original_size[0] * original_size[1] <= LARGE_IMAGE_PIXEL_COUNT,
        )
        if use_fast_path and (pixels := decode_simple_jpeg(file, size)) is not None:
            return resize_image(pixels, size)
        if (stack := decode_simple_pngs([file])) is not None:
            return resize_image(stack[0], size)
        with _open_image(file, self._limits) as image, _lock_if_large(image):
            return render_pillow_image(file, image, options)


def _lock_if_large(image: Image.Image) -> AbstractContextManager[object]:
    return _large_image_lock if image.height * image.width > LARGE_IMAGE_PIXEL_COUNT else nullcontext()


@contextmanager
def _open_image(file: bytes, limits: Limits) -> Iterator[Image.Image]:
    """Opens `file` with Pillow, and converts every decoding exception to an API error."""
    if not file:
        raise InvalidInputError("is an empty file")
    try:
        with Image.open(io.BytesIO(file), formats=ALLOWED_FORMATS) as image:
            validate_image_size(image.height, image.width, limits)
            yield image
    except ApiError:
        raise
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise TooLargeError(f"is over {limits.max_image_pixels:,} pixels (max_image_pixels)") from None
    except UnidentifiedImageError:
        raise InvalidInputError(f"is not an image in a readable format ({', '.join(ALLOWED_FORMATS)})") from None
    except Exception as error:  # each codec raises different exception types for a corrupt file
        raise InvalidInputError(f"is damaged or cut short: {quote_value(str(error))}") from None
