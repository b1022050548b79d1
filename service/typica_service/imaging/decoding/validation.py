"""Limit checks and error formatting that all body types share."""

from collections.abc import Sequence

from typica_service.domain.errors import ApiError, InvalidInputError, TooLargeError
from typica_service.domain.limits import Limits


def quote_value(value: object) -> str:
    """Returns `repr(value)`, truncated to 80 characters, for use of client input in an error message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:40]}…{text[-39:]}"


def build_count_error(field: str, limits: Limits) -> TooLargeError:
    return TooLargeError(f"more than {limits.max_images:,} {field} in one request (max_images): send smaller batches")


def validate_image_count(image_count: int, limits: Limits) -> None:
    if image_count == 0:
        raise InvalidInputError("the batch is empty: send at least one image in `images`")
    if image_count > limits.max_images:
        raise build_count_error("images", limits)


def validate_image_size(height: int, width: int, limits: Limits) -> None:
    if height * width == 0:
        raise InvalidInputError(f"has no pixels: it is {width}×{height}")
    if height * width > limits.max_image_pixels:
        raise TooLargeError(f"is {width}×{height}, over {limits.max_image_pixels:,} pixels (max_image_pixels)")


def validate_pixel_count(pixel_count: int, limits: Limits) -> None:
    if pixel_count > limits.max_request_pixels:
        raise TooLargeError(
            f"the images hold more than {limits.max_request_pixels:,} pixels in all (max_request_pixels): "
            "send smaller batches"
        )


def attach_image_index(index: int, error: ApiError, ids: Sequence[str] | None = None) -> ApiError:
    """Returns `error` with its message, such as "is an empty file", prefixed by the image's index and id."""
    name = f"image {index} ({quote_value(ids[index])})" if ids else f"image {index}"
    indexed_error = type(error)(f"{name} {error}")
    indexed_error.image_index = index
    return indexed_error
