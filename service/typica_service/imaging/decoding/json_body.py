"""Parses JSON bodies. Pixels are parsed incrementally, since Python lists take 20 times the memory of their text."""

import base64
import json
import re
from functools import cache
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from typica_models.images import Pixels
from typica_service.domain.errors import ApiError, InvalidInputError, TooLargeError
from typica_service.domain.limits import Limits
from typica_service.imaging.decoding.arrays import Layout, convert_to_nhwc, infer_axes, validate_array_header
from typica_service.imaging.decoding.batch import ImageSource
from typica_service.imaging.decoding.columns import FIELD_NAMES_HINT, Columns, parse_columns, validate_column_length
from typica_service.imaging.decoding.conversion import convert_to_uint8
from typica_service.imaging.decoding.image_files import FileSource, ImageData
from typica_service.imaging.decoding.levels import FULL_RANGE
from typica_service.imaging.decoding.model_outputs import (
    MATRIX_NAMES,
    PlaceholderSource,
    add_model_outputs,
    build_row_error,
    validate_matrix_shape,
)
from typica_service.imaging.decoding.validation import (
    attach_image_index,
    build_count_error,
    quote_value,
    validate_image_count,
)

MAX_IMAGE_DEPTH = 3  # rows, columns, channels
MAX_LIST_LENGTH = 16_384  # entries in a list whose text exceeds MAX_PARSE_BYTES
MAX_PARSE_BYTES = 1 << 17  # of JSON text converted to Python lists in one call
NULL = Raw(b"null")
LEADING_BRACKETS = re.compile(rb"[\[\s]*")
DECODERS_BY_DEPTH: dict[int, msgspec.json.Decoder[Any]] = {
    1: msgspec.json.Decoder(list[int | float]),
    2: msgspec.json.Decoder(list[list[int | float]]),
    3: msgspec.json.Decoder(list[list[list[int | float]]]),
}
ROW_DECODER = msgspec.json.Decoder(list[float])
SCALAR_DECODER = msgspec.json.Decoder(str | int | float)
TOO_DEEP_MESSAGE = f"is nested too deeply: an image has at most {MAX_IMAGE_DEPTH} levels"
NOT_AN_IMAGE_MESSAGE = "must be a base64 string, or rows of numbers"
RAGGED_MESSAGE = "is ragged: its rows are empty or differ in length"


class _JsonBody(msgspec.Struct, forbid_unknown_fields=True):
    images: Raw = NULL
    labels: Raw = NULL
    old_labels: Raw = NULL
    ids: Raw = NULL
    times: Raw = NULL
    embeddings: Raw = NULL
    probabilities: Raw = NULL


def read_json(body: bytes, layout: Layout | None, limits: Limits) -> tuple[ImageSource, Columns]:
    fields = _parse_fields(body)
    if fields.images == NULL:
        if fields.embeddings == NULL:
            raise InvalidInputError(f"the JSON must be an object with {FIELD_NAMES_HINT}")
        validate_image_count(image_count := len(_split_field("embeddings", fields.embeddings, limits)), limits)
        return PlaceholderSource(image_count), _parse_columns(fields, image_count, limits)
    if layout and layout[0] not in "Nn" and _count_nesting_depth(fields.images) == len(layout):
        images = [fields.images]  # a single image without a batch axis
    else:
        images = _split_field("images", fields.images, limits)
    validate_image_count(len(images), limits)
    columns = _parse_columns(fields, len(images), limits)
    if len(body) > limits.max_json_values and bytes(fields.images).count(b",") >= limits.max_json_values:
        raise TooLargeError(
            f"`images` holds over {limits.max_json_values:,} numbers (max_json_values): send base64 files or npy"
        )
    files: list[ImageData] = []
    try:
        for image in images:
            files.append(
                _decode_base64(image) if memoryview(image)[0] == ord('"') else _parse_pixels(image, layout, limits)
            )
    except ApiError as error:
        raise attach_image_index(len(files), error, columns.ids) from None
    return FileSource(files, columns.ids, limits), columns


def _parse_columns(fields: _JsonBody, image_count: int, limits: Limits) -> Columns:
    columns = parse_columns(lambda name: _parse_scalars(name, getattr(fields, name), limits), image_count, limits)
    return add_model_outputs(columns, lambda name: _parse_matrix(name, getattr(fields, name), image_count, limits))


def _parse_matrix(field: str, array: Raw, image_count: int, limits: Limits) -> NDArray[np.float64] | None:
    if array == NULL:
        return None
    if len(array) > limits.max_json_values and bytes(array).count(b",") >= limits.max_json_values:
        raise TooLargeError(f"`{field}` holds over {limits.max_json_values:,} numbers (max_json_values): send npz")
    entries, rows = _split_field(field, array, limits), list[NDArray[np.float64]]()
    validate_column_length(field, len(entries), image_count)
    for index, entry in enumerate(entries):
        width = bytes(entry).count(b",") + 1  # known before the row is parsed, which bounds the memory used
        if not rows:
            validate_matrix_shape(field, (image_count, width), image_count, limits)
        elif width != len(rows[0]):
            raise build_row_error(field, index, f"has {width:,} values, and row 0 has {len(rows[0]):,}")
        try:
            rows.append(np.array(ROW_DECODER.decode(entry)))
        except msgspec.DecodeError, RecursionError:
            raise build_row_error(field, index, "must be a list of finite numbers") from None
    return np.stack(rows)


def _parse_fields(body: bytes) -> _JsonBody:
    try:
        encoding = json.detect_encoding(body)
        return msgspec.json.decode(body if encoding == "utf-8" else body.decode(encoding), type=_JsonBody)
    except RecursionError:
        raise InvalidInputError(f"the JSON {TOO_DEEP_MESSAGE}") from None
    except msgspec.ValidationError as error:
        raise InvalidInputError(
            f"the JSON must be an object with {FIELD_NAMES_HINT}: {quote_value(str(error))}"
        ) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _locate_non_finite_value(body) or InvalidInputError(f"the body is not valid JSON: {error}") from None


def _locate_non_finite_value(body: bytes) -> InvalidInputError | None:
    """Python's `json` writes NaN and Infinity, which are not JSON. Returns an error that names the first such row."""
    positions = [position for token in (b"NaN", b"Infinity") if (position := body.find(token)) >= 0]
    position = min(positions, default=0)
    name_end = body.rfind(b'"', 0, position)
    field = body[body.rfind(b'"', 0, max(name_end, 0)) + 1 : max(name_end, 0)].decode(errors="replace")
    if field not in MATRIX_NAMES:
        return None
    return build_row_error(field, body.count(b"]", name_end, position), "holds NaN or an infinity")


def _split_field(field: str, array: Raw, limits: Limits) -> list[Raw]:
    if memoryview(array)[0] != ord("["):
        raise InvalidInputError(f"`{field}` must be a list, with one entry for each image")
    if (entries := _split_list(array, limits.max_images)) is None:
        raise build_count_error(field, limits)
    return entries


def _split_list(array: Raw, max_length: int) -> list[Raw] | None:
    """Returns the unparsed entries of `array`, or None if there are more than `max_length`."""
    if len(array) > 2 * max_length:
        try:
            msgspec.json.decode(array, type=_build_bounded_list_type(max_length))
        except msgspec.ValidationError:
            return None
    return msgspec.json.decode(array, type=list[Raw])


@cache
def _build_bounded_list_type(length: int) -> type[msgspec.Struct]:
    """Returns a type whose decoding fails at entry `length + 1`. msgspec checks `max_length` only after decoding."""
    entries = [(f"entry{index}", Raw, NULL) for index in range(length)]
    return msgspec.defstruct("Entries", entries, array_like=True, forbid_unknown_fields=True)


def _parse_scalars(field: str, array: Raw, limits: Limits) -> list[object] | None:
    if array == NULL:
        return None
    values: list[object] = []
    try:
        values.extend(map(SCALAR_DECODER.decode, _split_field(field, array, limits)))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise attach_image_index(
            len(values), InvalidInputError(f"needs a string or a number in `{field}`: {error}")
        ) from None
    return values


def _decode_base64(string: Raw) -> bytes:
    """Accepts the standard and URL-safe alphabets, missing padding, line breaks and data URLs."""
    try:
        return msgspec.json.decode(string, type=bytes)
    except msgspec.DecodeError, ValueError:
        pass  # msgspec accepts only standard base64, but is five times as fast as the code below
    try:
        text = msgspec.json.decode(string, type=str).encode("ascii")
        text = (text.partition(b",")[2] if text.startswith(b"data:") else text).translate(None, b" \t\r\n")
        return base64.b64decode(text + b"=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except msgspec.DecodeError, ValueError:
        raise InvalidInputError("is not base64: send the file's content; paths and URLs are never fetched") from None


def _count_nesting_depth(array: Raw) -> int:
    brackets = LEADING_BRACKETS.match(memoryview(array))
    return bytes(brackets[0]).count(b"[") if brackets else 0


def _parse_pixels(image: Raw, layout: Layout | None, limits: Limits) -> Pixels:
    """Parses one image. Values are integers in 0..255, or floats in 0..1 if any has a decimal point or an exponent."""
    if (depth := _count_nesting_depth(image)) not in (2, MAX_IMAGE_DEPTH):
        raise InvalidInputError(TOO_DEEP_MESSAGE if depth > MAX_IMAGE_DEPTH else NOT_AN_IMAGE_MESSAGE)
    try:
        array = _parse_nested_numbers(image, depth)[None]
    except msgspec.ValidationError:
        raise InvalidInputError(NOT_AN_IMAGE_MESSAGE) from None
    except ValueError:
        raise InvalidInputError(RAGGED_MESSAGE) from None
    axes = infer_axes("is a list that, as a batch of one,", array.shape, layout and "N" + layout.lstrip("Nn"))
    validate_array_header("is a list that", array.shape, array.dtype, axes, limits)
    return convert_to_uint8(convert_to_nhwc(array, axes)[0], FULL_RANGE)


def _parse_nested_numbers(nested_lists: Raw, depth: int) -> NDArray[Any]:
    """Returns a uint8 array with `depth` axes, or a float32 array if any number is a float."""
    if len(nested_lists) > MAX_PARSE_BYTES:
        if _count_nesting_depth(nested_lists) != depth:
            raise InvalidInputError(NOT_AN_IMAGE_MESSAGE)
        if (entries := _split_list(nested_lists, MAX_LIST_LENGTH)) is None:
            raise TooLargeError(f"has a list of over {MAX_LIST_LENGTH:,} entries: send it as a base64 file or as npy")
        if depth > 1:
            return np.stack([_parse_nested_numbers(entry, depth - 1) for entry in entries])
    values = np.array(DECODERS_BY_DEPTH[depth].decode(nested_lists))
    if values.size == 0:
        raise InvalidInputError(RAGGED_MESSAGE)
    if values.dtype.kind == "f":
        return values.clip(-1e38, 1e38).astype(np.float32)
    if not 0 <= values.min() <= values.max() <= 255:
        raise InvalidInputError(f"has integers from {values.min()} to {values.max()}: they must lie in 0..255")
    return values.astype(np.uint8)
