"""Parses NumPy's npy and npz formats. Each header is validated before its data is read, and nothing is unpickled."""

import io
import math
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from typica_service.domain.errors import InvalidInputError, TooLargeError
from typica_service.domain.limits import Limits
from typica_service.imaging.decoding.arrays import (
    ArraySource,
    Layout,
    Shape,
    convert_to_nhwc,
    infer_axes,
    validate_array_header,
)
from typica_service.imaging.decoding.batch import CHUNK_BYTES, ImageSource
from typica_service.imaging.decoding.columns import (
    FIELD_NAMES_HINT,
    Columns,
    parse_columns,
    validate_column_length,
    validate_field_names,
)
from typica_service.imaging.decoding.model_outputs import (
    MATRIX_NAMES,
    PlaceholderSource,
    add_model_outputs,
    validate_matrix_shape,
)
from typica_service.imaging.decoding.validation import quote_value, validate_image_count

MAX_HEADER_BYTES = 4096  # NumPy writes 128 for any plain array
DECOMPRESS_CHUNK_BYTES = 1 << 18
ZIP_LOCAL_HEADER = struct.Struct(
    "<26xHH"
)  # ends with the lengths of the filename and extra fields, which precede the data


class NpyHeader(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: np.dtype[Any]
    length: int

    def view_array(self, file: bytes | memoryview) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, file, self.length, order="F" if self.fortran_order else "C")


def read_npy(body: bytes, layout: Layout | None, limits: Limits) -> tuple[ImageSource, Columns]:
    header = _read_npy_header("the array", body, len(body))
    axes = infer_axes("the array", header.shape, layout)
    validate_array_header("the array", header.shape, header.dtype, axes, limits)
    return ArraySource.from_array(header.view_array(body), axes), Columns()


def read_npz(body: bytes, layout: Layout | None, limits: Limits) -> tuple[ImageSource, Columns]:
    with _translate_zip_errors():
        archive = _NpzArchive(body, zipfile.ZipFile(_BoundedReader(body)), limits)
        if not archive.has_member("images"):
            image_count = (*archive.read_header("embeddings").shape, 1)[0]
            validate_image_count(image_count, limits)
            columns = archive.read_columns(image_count, limits)
            return PlaceholderSource(image_count), columns
        header = archive.read_header("images")
        axes = infer_axes("`images`", header.shape, layout)
        image_count = validate_array_header("`images`", header.shape, header.dtype, axes, limits)
        columns = archive.read_columns(image_count, limits)
        return archive.open_images(header, axes), columns


@contextmanager
def _translate_zip_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError) as error:
        raise InvalidInputError(f"the body is not a readable npz file: {quote_value(str(error))}") from None


class _BoundedReader(io.BytesIO):
    """Bounds the size of the zip directory, which zipfile loads in its only large read, with an object per entry."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > DECOMPRESS_CHUNK_BYTES:
            raise TooLargeError(f"the npz holds too many arrays: send {FIELD_NAMES_HINT}")
        return super().read(size)


class _NpzArchive:
    def __init__(self, body: bytes, file: zipfile.ZipFile, limits: Limits) -> None:
        self._body = body
        self._file = file
        self._members = {member.filename.removesuffix(".npy"): member for member in file.infolist()}
        if not (self.has_member("images") or self.has_member("embeddings")):
            names = quote_value(list(self._members))
            raise InvalidInputError(f"the npz has no array named `images` or `embeddings`; it holds {names}")
        validate_field_names(name for name in self._members if name not in MATRIX_NAMES)
        if sum(member.file_size for member in self._members.values()) > limits.max_unpacked_bytes:
            raise TooLargeError(f"the npz unpacks to over {limits.max_unpacked_bytes:,} bytes (max_unpacked_bytes)")
        if any(
            member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in self._members.values()
        ):
            raise InvalidInputError(
                "the npz uses a compression that NumPy does not write: use savez or savez_compressed"
            )

    def has_member(self, name: str) -> bool:
        return name in self._members

    def read_header(self, name: str) -> NpyHeader:
        member = self._members[name]
        with self._file.open(member) as stream:
            return _read_npy_header(f"`{name}`", stream.read(MAX_HEADER_BYTES), member.file_size)

    def open_images(self, header: NpyHeader, axes: str) -> ArraySource:
        """A large compressed array is decompressed on demand, in slices, if each image is contiguous in it."""
        member = self._members["images"]
        can_read_whole = member.compress_type == zipfile.ZIP_STORED or member.file_size <= CHUNK_BYTES
        if can_read_whole or header.fortran_order or "N" not in axes:
            return ArraySource.from_array(header.view_array(self.read_member("images")), axes)
        stream, stream_lock = self._file.open(member), threading.Lock()
        image_count, bytes_per_image = header.shape[0], (member.file_size - header.length) // header.shape[0]

        def read_slice(indices: slice) -> NDArray[Any]:
            start, stop, _ = indices.indices(image_count)
            with stream_lock, _translate_zip_errors():
                stream.seek(header.length + start * bytes_per_image)
                values = np.frombuffer(_read_chunked(stream, (stop - start) * bytes_per_image), header.dtype)
                return convert_to_nhwc(values.reshape(stop - start, *header.shape[1:]), axes)

        return ArraySource(image_count, read_slice, is_compressed=True)

    def read_member(self, name: str) -> memoryview:
        member = self._members[name]
        if member.compress_type == zipfile.ZIP_STORED:  # zero-copy, as for an npy body
            start = member.header_offset + ZIP_LOCAL_HEADER.size
            start += sum(ZIP_LOCAL_HEADER.unpack_from(self._body, member.header_offset))
            data = memoryview(self._body)[start : start + member.file_size]
        else:
            with self._file.open(member) as stream:
                data = _read_chunked(stream, member.file_size)
        if len(data) != member.file_size:
            raise InvalidInputError(f"`{name}` is cut short")
        return data

    def read_columns(self, image_count: int, limits: Limits) -> Columns:
        columns = parse_columns(lambda name: self._read_column(name, image_count), image_count, limits)
        return add_model_outputs(columns, lambda name: self._read_matrix(name, image_count, limits))

    def _read_matrix(self, name: str, image_count: int, limits: Limits) -> NDArray[Any] | None:
        if name not in self._members:
            return None
        header = self.read_header(name)
        if header.dtype.kind not in "iuf":
            raise InvalidInputError(f"`{name}` has dtype {quote_value(str(header.dtype))}: send numbers")
        validate_matrix_shape(name, header.shape, image_count, limits)
        return header.view_array(self.read_member(name))

    def _read_column(self, name: str, image_count: int) -> list[object] | None:
        if name not in self._members:
            return None
        header = self.read_header(name)
        if header.dtype.kind not in ("iufUSM" if name == "times" else "iufUS") or header.dtype.itemsize == 0:
            raise InvalidInputError(f"`{name}` has dtype {quote_value(str(header.dtype))}: send strings or numbers")
        if header.shape[1:] not in ((), (1,)):
            raise InvalidInputError(f"`{name}` has shape {header.shape}: send one value for each image")
        validate_column_length(name, math.prod(header.shape), image_count)
        values = header.view_array(self.read_member(name)).ravel()
        if values.dtype.kind == "U" and values.view(values.dtype.str[0] + "u4").max() > 0x10FFFF:
            raise InvalidInputError(f"`{name}` holds characters that are not Unicode")
        if values.dtype.kind == "M":
            values = (values.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        elif name == "times" and values.dtype.kind == "f" and values.dtype.itemsize < 8 and values.max() > 2**24:
            raise InvalidInputError(
                f"`times` has dtype {values.dtype}, which cannot hold a date to the second: send float64"
            )
        return list(values.tolist())


def _read_chunked(stream: IO[bytes], length: int) -> memoryview:
    buffer = bytearray()
    while chunk := stream.read(min(DECOMPRESS_CHUNK_BYTES, length - len(buffer))):
        buffer += chunk
    return memoryview(buffer)


def _read_npy_header(name: str, leading_bytes: bytes, file_size: int) -> NpyHeader:
    """Parses the header in `leading_bytes`, and validates it against `file_size`."""
    if not leading_bytes.startswith(npy_format.MAGIC_PREFIX):
        hint = ": it is a zip file, so send it as application/x-npz" if leading_bytes.startswith(b"PK") else ""
        raise InvalidInputError(f"{name} is not in npy format, as numpy.save writes it{hint}")
    prefix_length = 10 if leading_bytes[6:7] == b"\1" else 12
    length = prefix_length + int.from_bytes(leading_bytes[8:prefix_length], "little")
    header = _parse_npy_header(leading_bytes[:length]) if length <= MAX_HEADER_BYTES else None
    if header is None:
        raise InvalidInputError(f"{name} has a damaged npy header")
    if header.dtype.hasobject:
        raise InvalidInputError(f"{name} holds Python objects, which are never unpickled: save numbers or strings")
    expected_bytes, actual_bytes = math.prod(header.shape) * header.dtype.itemsize, file_size - length
    if expected_bytes != actual_bytes:
        raise InvalidInputError(
            f"{name} has {actual_bytes:,} bytes of data, but its shape {header.shape} takes {expected_bytes:,}"
        )
    return header


@lru_cache(maxsize=256)
def _parse_npy_header(header: bytes) -> NpyHeader | None:
    """Returns None for an invalid header. Cached, since clients repeat one header and parsing dominates decoding."""
    file = io.BytesIO(header)
    try:
        major_version, _ = npy_format.read_magic(file)
        read_header = npy_format.read_array_header_1_0 if major_version == 1 else npy_format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
    except Exception:  # the header is a Python literal, whose parser raises many exception types
        return None
    if len(shape) > 32 or not all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
        return None
    return NpyHeader(shape, fortran_order, dtype, len(header))
