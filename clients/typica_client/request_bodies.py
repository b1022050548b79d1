"""Encodes images as a request body: arrays as npy or npz, and everything else as multipart files."""

import hashlib
import io
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

import httpx
import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps

from typica_client.errors import TypicaError

type ImageInput = NDArray[Any] | Image.Image | bytes | str | os.PathLike[str]
type Images = ImageInput | Iterable[ImageInput]
"""One array that is a whole batch; or PIL images, paths, encoded files and arrays of one image each."""

type Strings = Iterable[str | int] | NDArray[Any]
type Timestamp = datetime | float | str
"""A datetime or ISO 8601 string, either with a time zone; or Unix seconds."""

type Timestamps = Iterable[Timestamp] | NDArray[Any]
type Layout = Literal["NHW", "NHWC", "NCHW", "HW", "HWC", "CHW"]

NPY_MEDIA_TYPE = "application/x-npy"
CHUNK_BYTES = 1 << 19
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
TIFF_MODES = ("CMYK", "F", "I", "I;16B", "I;16L")
# Indexed by the bytes in a sample, and then by the channel count minus 1.
PIXEL_FORMATS = {1: ("gray", "ya8", "rgb24", "rgba"), 2: ("gray16be", "ya16be", "rgb48be", "rgba64be")}


class RequestBody(NamedTuple):
    chunks: list[memoryview]
    content_type: str
    layout: str | None = None


def encode_body(
    images: Images | None,
    layout: Layout | None = None,
    *,
    times: Timestamps | None = None,
    embeddings: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    **string_columns: Strings | None,
) -> RequestBody:
    """Equal arguments give equal bytes, so that a batch that is sent again matches its idempotency key."""
    columns: dict[str, list[Any]] = {
        name: convert_to_strings(values) for name, values in string_columns.items() if values is not None
    }
    if times is not None:
        columns["times"] = parse_timestamps(times)
    matrices = {
        name: _convert_to_matrix(name, values)
        for name, values in (("embeddings", embeddings), ("probabilities", probabilities))
        if values is not None
    }
    if images is None and embeddings is None:
        raise TypicaError("pass `images`, `embeddings`, or both")
    if images is None or isinstance(images, np.ndarray):
        return _encode_array_body(images, columns | matrices, layout)
    items = [images] if isinstance(images, Image.Image | bytes | str | os.PathLike) else list(images)
    if not items:
        raise TypicaError("there are no images to send")
    for name, values in columns.items():
        if len(values) != len(items):  # a server could split a single form value at its commas
            raise TypicaError(f"`{name}` has {len(values):,} entries for {len(items):,} images: give one for each")
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    if len(arrays) == len(items) and len({(array.shape, array.dtype) for array in arrays}) == 1:
        image_axes = layout.removeprefix("N") if layout else "HW" if arrays[0].ndim == 2 else None
        return _encode_array_body(arrays, columns | matrices, image_axes and f"N{image_axes}")
    files = [_encode_file(index, item, layout) for index, item in enumerate(items)]
    return _encode_json_body(files, columns, matrices) if matrices else _encode_multipart_body(files, columns)


def _convert_to_matrix(name: str, values: ArrayLike) -> NDArray[np.float32]:
    try:
        return np.asarray(values, np.float32)
    except TypeError, ValueError:
        raise TypicaError(f"`{name}` must be rows of numbers, all of one length") from None


def _encode_json_body(
    files: list[tuple[str | None, bytes]], columns: dict[str, list[Any]], matrices: dict[str, NDArray[np.float32]]
) -> RequestBody:
    """The only body that takes both image files and matrices. As in a form, file names are the default ids."""
    ids = {"ids": [name or "" for name, _ in files]} if any(name for name, _ in files) else {}
    rows = {name: matrix.tolist() for name, matrix in matrices.items()}
    body = msgspec.json.encode({"images": [data for _, data in files], **ids, **columns, **rows})
    return RequestBody(_split_into_chunks(body), "application/json")


def decode_path(path: str | os.PathLike[str]) -> str:
    """Returns `path` as valid Unicode, with U+FFFD in place of bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="replace")


def convert_to_strings(values: Strings) -> list[str]:
    entries: list[Any] = (
        values.ravel().tolist()
        if isinstance(values, np.ndarray)
        else [values]
        if isinstance(values, str)
        else list(values)
    )
    return [_convert_to_string(entry.item() if hasattr(entry, "item") else entry) for entry in entries]


def _convert_to_string(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        return value
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    raise TypicaError(f"labels and ids are strings or integers, not {value!r}")


def parse_timestamps(times: Timestamps) -> list[float]:
    """Returns `times` as Unix seconds. NumPy's datetimes have no time zone, and are UTC by its convention."""
    if isinstance(times, np.ndarray) and times.dtype == np.float32:
        raise TypicaError("float32 rounds a time to two minutes: use float64")
    if isinstance(times, np.ndarray) and times.dtype.kind == "M":
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return [parse_timestamp(value) for value in (times.ravel().tolist() if isinstance(times, np.ndarray) else times)]


def parse_timestamp(value: Timestamp) -> float:
    """Returns `value` as Unix seconds."""
    try:
        if isinstance(value, np.datetime64):
            return parse_timestamps(np.array([value]))[0]
        parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
        if not isinstance(parsed, datetime):
            return float(parsed)
    except TypeError, ValueError:
        raise TypicaError(f"a time is a datetime, an ISO 8601 string or Unix seconds, not {value!r}") from None
    if parsed.utcoffset() is None:
        raise TypicaError(f"the time {value} has no time zone: add one, such as Z or +02:00")
    return parsed.timestamp()


def _encode_array_body(
    images: NDArray[Any] | list[NDArray[Any]] | None, columns: Mapping[str, Any], layout: str | None
) -> RequestBody:
    arrays: dict[str, Any] = {} if images is None else {"images": np.ascontiguousarray(images)}
    buffer = io.BytesIO()
    if arrays and arrays["images"].dtype.hasobject:
        raise TypicaError("an array of Python objects is not a batch of images: pass a list")
    if columns:
        np.savez(buffer, allow_pickle=False, **arrays, **columns)
    else:
        np.save(buffer, arrays["images"])
    content_type = "application/x-npz" if columns else NPY_MEDIA_TYPE
    return RequestBody(_split_into_chunks(buffer.getvalue()), content_type, layout)


def _split_into_chunks(body: bytes) -> list[memoryview]:
    """httpx copies the unsent remainder of a chunk at each system call, which is quadratic in the chunk's size."""
    return [memoryview(body)[offset : offset + CHUNK_BYTES] for offset in range(0, len(body), CHUNK_BYTES)]


def _encode_multipart_body(files: list[tuple[str | None, bytes]], columns: dict[str, list[Any]]) -> RequestBody:
    """Each value of a column is a form field of its own, so it may contain commas."""
    digest = hashlib.sha256(repr(columns).encode())
    for _, data in files:
        digest.update(data)
    content_type = f"multipart/form-data; boundary={digest.hexdigest()}"
    parts = [("images", (name, data, "application/octet-stream")) for name, data in files]
    request = httpx.Request("POST", "/", files=parts, data=columns, headers={"Content-Type": content_type})
    return RequestBody(_split_into_chunks(request.read()), content_type)


def _encode_file(index: int, image: ImageInput, layout: Layout | None) -> tuple[str | None, bytes]:
    """Returns the file name, if `image` has one, and the encoded file. `index` is for error messages."""
    if isinstance(image, bytes):
        return None, image
    if isinstance(image, str | os.PathLike):
        return decode_path(Path(image).name), Path(image).read_bytes()
    if isinstance(image, np.ndarray):
        return None, _encode_png(index, np.moveaxis(image, 0, -1) if layout in ("CHW", "NCHW") else image)
    if not isinstance(image, Image.Image):
        raise TypicaError(f"image {index} is a {type(image).__name__}, not an array, a PIL image, a path or bytes")
    oriented, buffer = ImageOps.exif_transpose(image), io.BytesIO()
    if oriented.mode in TIFF_MODES:
        oriented.save(buffer, "TIFF", compression="raw")
    else:
        (oriented if oriented.mode in PNG_MODES else oriented.convert("RGBA")).save(buffer, "PNG", compress_level=1)
    return None, buffer.getvalue()


def _encode_png(index: int, array: NDArray[Any]) -> bytes:
    """Encodes an array that cannot be stacked with the rest of its batch, keeping its bit depth."""
    import av  # Pillow cannot write 16-bit colour; imported here because FFmpeg is slow to load

    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise TypicaError(f"image {index} has shape {array.shape}: pass (H,W), (H,W,C), or (C,H,W) with layout='CHW'")
    if array.dtype.kind != "u" or array.itemsize > 2:
        levels = np.rint(array * 255.0)
        if array.dtype.kind not in "fb" or not (levels.min() >= 0 and levels.max() <= 255):
            raise TypicaError(f"image {index} must be uint8, uint16, or floats in 0..1")
        array = levels.astype(np.uint8)
    height, width, channel_count = np.atleast_3d(array).shape
    frame = av.VideoFrame(width, height, PIXEL_FORMATS[array.itemsize][channel_count - 1])
    rows = np.ascontiguousarray(array, array.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    np.asarray(frame.planes[0], np.uint8).reshape(height, -1)[:, : rows.shape[1]] = rows
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = width, height, frame.format.name
    return b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None)))
