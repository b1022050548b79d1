"""Parses multipart/form-data bodies."""

import re
from dataclasses import dataclass

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from typica_service.domain.errors import InvalidInputError
from typica_service.domain.limits import Limits
from typica_service.imaging.decoding.batch import ImageSource
from typica_service.imaging.decoding.columns import FIELD_NAMES, Columns, parse_columns, validate_field_names
from typica_service.imaging.decoding.image_files import FileSource
from typica_service.imaging.decoding.validation import build_count_error, quote_value, validate_image_count

HEADER_CHARSET = "latin-1"  # preserves every byte, since a filename may not be valid UTF-8
# Swagger UI and other OpenAPI tools join a list with bare commas. A comma followed by whitespace is punctuation.
LIST_SEPARATOR = re.compile(r",(?!\s)")


@dataclass(slots=True)
class _Part:
    filename: str
    data: bytes = b""


def read_multipart(body: bytes, content_type: str, limits: Limits) -> tuple[ImageSource, Columns]:
    parts = _parse_parts(body, content_type, limits)
    image_parts = parts["images"]
    validate_image_count(len(image_parts), limits)
    columns = parse_columns(
        lambda name: _get_column_values(name, parts[name], len(image_parts)), len(image_parts), limits
    )
    if columns.ids is None and any(part.filename for part in image_parts):
        columns = columns._replace(ids=[part.filename[-limits.max_id_length :] for part in image_parts])
    return FileSource([part.data for part in image_parts], columns.ids, limits), columns


def _parse_parts(body: bytes, content_type: str, limits: Limits) -> dict[str, list[_Part]]:
    """Groups parts by field name. Raises as soon as a field has more than `limits.max_images` parts."""
    if not (boundary := parse_options_header(content_type)[1].get("boundary")):
        raise InvalidInputError("multipart/form-data needs a boundary: let the HTTP client set Content-Type itself")
    parts: dict[str, list[_Part]] = {name: [] for name in FIELD_NAMES}
    try:
        parser = PushMultipartParser(boundary, header_charset=HEADER_CHARSET)
        for event in parser.parse(body):
            if isinstance(event, MultipartSegment):
                validate_field_names([name := _decode_header(event.name).removesuffix("[]")])
                parts[name].append(part := _Part(_decode_header(event.filename)))
                if len(parts[name]) > limits.max_images:
                    raise build_count_error(name, limits)
            elif event:
                part.data += event
    except MultipartError as error:
        raise InvalidInputError(f"the multipart body is malformed: {quote_value(str(error))}") from None
    try:
        parser.close()
    except MultipartError:
        raise InvalidInputError("the multipart body is cut short: its closing boundary is missing") from None
    return parts


def _decode_header(header: str | None) -> str:
    return (header or "").encode(HEADER_CHARSET, "replace").decode(errors="replace").replace("\0", "\ufffd")


def _get_column_values(field: str, parts: list[_Part], image_count: int) -> list[bytes] | None:
    """Returns None if `field` is absent, or has the single empty value that an unfilled form field sends."""
    values = [part.data for part in parts]
    if values in ([], [b""]):
        return None
    return _split_joined_values(field, values[0], image_count) if len(values) == 1 and image_count > 1 else values


def _split_joined_values(field: str, joined_values: bytes, image_count: int) -> list[bytes]:
    """Splits a comma-joined list into exactly `image_count` values. In `times`, every comma is a separator."""
    if field == "times":
        values = joined_values.split(b",", image_count)
    else:
        texts = LIST_SEPARATOR.split(joined_values.decode(errors="surrogateescape"), image_count)
        values = [text.encode(errors="surrogateescape") for text in texts]
    if len(values) != image_count:
        raise InvalidInputError(
            f"`{field}` does not have one entry for each of {image_count:,} images: repeat the field for each image, "
            "or join the values with commas and no spaces"
        )
    return [value.strip() for value in values]
