"""Per-image metadata of a request body: label, old label, id and capture time."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_service.domain.errors import ApiError, InvalidInputError, TooLargeError
from typica_service.domain.limits import Limits
from typica_service.imaging.decoding.labels import normalise_label
from typica_service.imaging.decoding.validation import quote_value

FIELD_NAMES = ("images", "labels", "old_labels", "ids", "times")
FIELD_NAMES_HINT = (
    "`images` and, optionally, `labels`, `old_labels`, `ids` and `times`; "
    "npz and JSON also take `embeddings` and `probabilities`"
)
INVALID_CHARACTERS = re.compile("[\0\ud800-\udfff]")
URL_DECODED_PLUS = re.compile(r"(?<=:\d\d)(\.\d+)? (?=\d\d(:?\d\d)?$)")  # URL decoding turns "+02" into " 02"
MAX_UNIX_SECONDS = 253_402_214_400  # the last day of the year 9999


class Columns(NamedTuple):
    labels: list[str] | None = None
    old_labels: list[str] | None = None
    ids: list[str] | None = None
    times: NDArray[np.float64] | None = None
    embeddings: NDArray[np.float32] | None = None
    probabilities: NDArray[np.float32] | None = None


def validate_field_names(names: Iterable[str]) -> None:
    """Rejects unknown field names, so that a misspelt `labels` is not treated as an unlabelled batch."""
    for name in names:
        if name not in FIELD_NAMES:
            raise InvalidInputError(f"unknown field {quote_value(name)}: send {FIELD_NAMES_HINT}")


def validate_column_length(field: str, value_count: int, image_count: int) -> None:
    if value_count != image_count:
        raise InvalidInputError(
            f"`{field}` has {value_count:,} entries for {image_count:,} images: give one for each, or none"
        )


def parse_columns(get_values: Callable[[str], Sequence[object] | None], image_count: int, limits: Limits) -> Columns:
    """Parses every column. `get_values` returns the raw values of a field, or None if it is absent."""

    def parse_column[T](field: str, convert: Callable[[object], T]) -> list[T] | None:
        if (values := get_values(field)) is None:
            return None
        validate_column_length(field, len(values), image_count)
        converted: list[T] = []
        try:
            converted.extend(map(convert, values))
        except (ValueError, ApiError) as error:
            error_type = type(error) if isinstance(error, ApiError) else InvalidInputError
            indexed_error = error_type(
                f"the {field.removesuffix('s').replace('_', ' ')} of image {len(converted)} {error}"
            )
            indexed_error.image_index = len(converted)
            raise indexed_error from None
        return converted

    labels = parse_column("labels", lambda value: parse_label(value, limits))
    old_labels = parse_column("old_labels", lambda value: _parse_label_text(value, limits))  # may name a blank class
    if old_labels and not labels:
        raise InvalidInputError("`old_labels` needs `labels` beside it, to say what each image should have been")
    ids = parse_column("ids", lambda value: _parse_text(value, limits.max_id_length, "max_id_length"))
    times = parse_column("times", parse_time)
    return Columns(labels, old_labels, ids, None if times is None else np.array(times))


def parse_label(value: object, limits: Limits) -> str:
    """Validates a label that may create a class, and returns it as sent. `resolve_labels` maps it to its class."""
    label = _parse_label_text(value, limits)
    if not (normalised_label := normalise_label(label)):
        raise ValueError("is empty, apart from whitespace or invisible characters")
    _parse_label_text(normalised_label, limits)  # NFC can lengthen a string
    return label


def _parse_label_text(value: object, limits: Limits) -> str:
    if value in ("", b""):
        raise ValueError("is empty")
    return _parse_text(value, limits.max_label_length, "max_label_length")


def parse_time(value: object) -> float:
    """Returns Unix seconds for a number, or for ISO 8601 with a time zone. Times before 1970 are clamped to 0."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    seconds = _parse_time_text(value.strip()) if isinstance(value, str) else value
    if not isinstance(seconds, int | float) or seconds != seconds:
        raise ValueError(f"is {quote_value(value)}: give Unix seconds, or ISO 8601 such as 2026-06-20T21:30:00+02:00")
    if seconds > MAX_UNIX_SECONDS:
        raise ValueError(f"is {quote_value(value)}, which is past the year 9999: give seconds, not milliseconds")
    return float(max(seconds, 0))


def _parse_time_text(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        return float(text)
    try:
        timestamp = datetime.fromisoformat(URL_DECODED_PLUS.sub(r"\1+", text.upper()))
    except ValueError:
        return None
    if timestamp.tzinfo is None:
        raise ValueError(f"is {quote_value(text)}, which has no time zone: end it with Z, or an offset such as +02:00")
    return timestamp.timestamp()


def _parse_text(value: object, max_length: int, limit_name: str) -> str:
    """Converts `value` to a string that can be stored and serialised, of at most `max_length` characters."""
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise ValueError("is not UTF-8") from None
    elif type(value) is int or (isinstance(value, float) and value.is_integer()):
        value = str(int(value))
    if not isinstance(value, str):
        raise ValueError(f"is {quote_value(value)}: it must be a string or an integer")
    if INVALID_CHARACTERS.search(value):
        raise ValueError("holds a NUL or half of a surrogate pair")
    if len(value) > max_length:
        raise TooLargeError(f"is over {max_length:,} characters ({limit_name})")
    return value
