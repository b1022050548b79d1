"""The outputs of a user's own model in a request body: `embeddings` and `probabilities`."""

from collections.abc import Callable
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from typica_service.domain.errors import InvalidInputError, TooLargeError
from typica_service.domain.limits import Limits
from typica_service.imaging.decoding.arrays import ArraySource, Shape
from typica_service.imaging.decoding.columns import Columns, validate_column_length

MATRIX_NAMES: Final = ("embeddings", "probabilities")
MIN_COLUMN_COUNT: Final = 2
SUM_TOLERANCE: Final = 0.02  # of a row of probabilities, which may be rounded or in half precision
PLACEHOLDER_SHAPE: Final = (16, 16, 1)


class PlaceholderSource(ArraySource):
    """Black frames that stand for the images of a body that has only embeddings."""

    def __init__(self, image_count: int) -> None:
        super().__init__(image_count, np.zeros((image_count, *PLACEHOLDER_SHAPE), np.uint8).__getitem__)


def build_row_error(field: str, row_index: int, problem: str) -> InvalidInputError:
    error = InvalidInputError(f"row {row_index} of `{field}` {problem}")
    error.image_index = row_index
    return error


def get_max_column_count(field: str, limits: Limits) -> tuple[int, str]:
    """Returns the limit, and the name of its setting."""
    name = "max_embedding_dimension" if field == "embeddings" else "max_classes"
    return getattr(limits, name), name


def validate_matrix_shape(field: str, shape: Shape, image_count: int, limits: Limits) -> None:
    if len(shape) != 2:
        raise InvalidInputError(f"`{field}` has shape {shape}: send one row of numbers for each image")
    validate_column_length(field, shape[0], image_count)
    if shape[1] < MIN_COLUMN_COUNT:
        raise build_row_error(field, 0, f"has {shape[1]} values, and needs at least {MIN_COLUMN_COUNT}")
    max_count, limit_name = get_max_column_count(field, limits)
    if shape[1] > max_count:
        raise TooLargeError(f"`{field}` has {shape[1]:,} columns; the limit is {max_count:,} ({limit_name})")


def add_model_outputs(columns: Columns, read_matrix: Callable[[str], NDArray[Any] | None]) -> Columns:
    """`read_matrix` returns a field whose shape it has validated, or None if the field is absent."""
    embeddings, probabilities = map(read_matrix, MATRIX_NAMES)
    return columns._replace(
        embeddings=None if embeddings is None else _normalise_embeddings(embeddings),
        probabilities=None if probabilities is None else _normalise_probabilities(probabilities),
    )


def _require_rows(field: str, is_valid: NDArray[np.bool_], problem: str) -> None:
    if not is_valid.all():
        raise build_row_error(field, int(is_valid.argmin()), problem)


def _convert_to_finite(field: str, matrix: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore", invalid="ignore"):
        values = matrix.astype(np.float32, order="C")
    _require_rows(field, np.isfinite(values).all(1), "holds NaN, or a value beyond the range of float32")
    return values


def _normalise_embeddings(matrix: NDArray[Any]) -> NDArray[np.float32]:
    vectors = _convert_to_finite("embeddings", matrix)
    peaks = np.abs(vectors).max(1, keepdims=True)
    _require_rows("embeddings", peaks[:, 0] > 0, "is all zeros, so it has no direction to compare")
    vectors /= peaks  # so that the squares neither overflow nor underflow
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def _normalise_probabilities(matrix: NDArray[Any]) -> NDArray[np.float32]:
    values = _convert_to_finite("probabilities", matrix)
    is_in_range = ((values >= 0) & (values <= 1 + SUM_TOLERANCE)).all(1)
    _require_rows("probabilities", is_in_range, "has a value outside 0..1: apply softmax to logits")
    sums = values.sum(1, keepdims=True)
    _require_rows("probabilities", np.abs(sums[:, 0] - 1) <= SUM_TOLERANCE, "does not sum to 1")
    values /= sums
    return values
