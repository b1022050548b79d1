"""Fast paths for simple JPEG and PNG files, which give the same pixels as Pillow without its overhead.

Each returns None for a file that is corrupt or needs further processing. Pillow then decodes it or reports the error.
"""

import math
import re
import struct
from collections.abc import Sequence

import numpy as np
import simplejpeg
from PIL import Image
from zlib_ng import zlib_ng

from typica_models.images import Pixels, Size

JPEG_SIGNATURE = b"\xff\xd8\xff"
JPEG_START_OF_SCAN = b"\xff\xda"
JPEG_METADATA_MARKER = re.compile(rb"\xff[\xe1-\xef]")
JPEG_COLOUR_SPACES = {"Gray": "GRAY", "YCbCr": "RGB"}
PNG_PREFIX = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PNG_HEADER = struct.Struct(">16xIIBB2x?8x4s")  # width, height, bits, colour type, interlacing, next chunk
PNG_SUFFIX = b"IEND\xaeB`\x82"
PNG_DATA_SLICE = slice(41, -16)  # compressed data of a file with only IHDR, one IDAT and IEND
PNG_MODES = {0: "L", 2: "RGB"}
MAX_SIMPLE_PNG_PIXEL_COUNT = 256 * 256  # above this, Pillow's overhead is negligible


def read_simple_png_size(data: bytes) -> Size | None:
    """Returns the size of a small, non-interlaced 8-bit PNG with no ancillary chunks, and otherwise None."""
    if not (data.startswith(PNG_PREFIX) and data.endswith(PNG_SUFFIX) and len(data) >= PNG_HEADER.size):
        return None
    width, height, bit_depth, colour_type, interlaced, next_chunk_type = PNG_HEADER.unpack_from(data)
    is_supported = bit_depth == 8 and colour_type in PNG_MODES and not interlaced and next_chunk_type == b"IDAT"
    has_one_data_chunk = int.from_bytes(data[33:37]) == len(data) + PNG_DATA_SLICE.stop - PNG_DATA_SLICE.start
    return (
        (height, width)
        if is_supported and has_one_data_chunk and 0 < height * width <= MAX_SIMPLE_PNG_PIXEL_COUNT
        else None
    )


def decode_simple_pngs(files: Sequence[bytes]) -> Pixels | None:
    """Decodes `files` of equal size and mode into one (N, H, W, C) array.

    They are concatenated vertically and decoded once, since decoder setup costs more than a small image's pixels. PNG
    filters refer to the previous row, which is zero for a first row, so a black row is inserted above each image.
    """
    header = files[0][: PNG_DATA_SLICE.start - 8]
    if not (size := read_simple_png_size(files[0])) or not all(
        file.startswith(header) and read_simple_png_size(file) for file in files
    ):
        return None
    (height, width), mode = size, PNG_MODES[header[25]]
    black_row, rows = bytes(1 + width * len(mode)), list[bytes]()
    try:
        for file in files:
            decompressor = zlib_ng.decompressobj()
            rows += black_row, decompressor.decompress(file[PNG_DATA_SLICE], height * len(black_row) + 1)
            if not decompressor.eof or len(rows[-1]) != height * len(black_row):
                return None
        zlib_stream = zlib_ng.compress(b"".join(rows), level=0)
        concatenated = Image.frombytes(mode, (width, len(files) * (1 + height)), zlib_stream, "zip", mode)
    except zlib_ng.error, ValueError:  # type: ignore[misc]  # the stub declares the class as an instance
        return None
    return np.ascontiguousarray(np.asarray(concatenated).reshape(len(files), 1 + height, width, -1)[:, 1:])


def read_jpeg_size(data: bytes) -> Size | None:
    if not data.startswith(JPEG_SIGNATURE):
        return None
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
    except ValueError, KeyError:  # KeyError: an uncommon chroma subsampling
        return None
    return height, width


def is_jpeg_without_metadata(data: bytes) -> bool:
    """Returns True if no orientation, ICC profile or other metadata precedes the scan, as in most camera snapshots."""
    return data.startswith(JPEG_SIGNATURE) and not JPEG_METADATA_MARKER.search(
        data, 0, max(0, data.find(JPEG_START_OF_SCAN))
    )


def decode_simple_jpeg(data: bytes, size: Size) -> Pixels | None:
    """Decodes `data`, ignoring metadata, at the smallest of 1, 1/2, 1/4 or 1/8 scale that is at least `size`."""
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        if colour_space not in JPEG_COLOUR_SPACES:
            return None
        max_scale = min(height // size[0], width // size[1])
        scale = next((scale for scale in (8, 4, 2) if scale <= max_scale), 1)
        min_size = {"min_height": math.ceil(height / scale), "min_width": math.ceil(width / scale)}
        return np.asarray(simplejpeg.decode_jpeg(data, JPEG_COLOUR_SPACES[colour_space], **min_size), np.uint8)
    except ValueError, KeyError:
        return None
