"""What is kept of each image for a comparison: its record's vector, and a row of attributes beside it.

The attributes are the statistics of appearance, then the logarithms of the probabilities. NaN marks an unknown value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_models.comparison import ImageSet, View
from typica_models.comparison.appearance import Statistic, measure_appearance
from typica_models.features import FeatureSpace
from typica_service.features.records.vectors import LAYOUT_SPACE
from typica_service.imaging.decoding import DecodedBatch
from typica_service.imaging.decoding.model_outputs import build_row_error

MIN_PROBABILITY = 1e-12
UNKNOWN_LABEL = -1


class ContentSample(NamedTuple):
    """A backbone's vectors of some or all images of a set."""

    vectors: NDArray[Any]
    indices: Sequence[int]


def build_attributes(
    image_rows: NDArray[np.float32] | None, decoded: DecodedBatch, class_count: int | None
) -> NDArray[np.float16]:
    """Returns (N, len(Statistic) + class_count). `image_rows` are a descriptor's, or None without pixels."""
    attributes = np.full((len(decoded.frames), len(Statistic) + (class_count or 0)), np.nan, np.float16)
    if image_rows is not None:
        attributes[:, : len(Statistic)] = measure_appearance(image_rows)
    if decoded.probabilities is not None:  # as logarithms, since float16 would round a confident row to 0 and 1
        attributes[:, len(Statistic) :] = np.log(np.maximum(decoded.probabilities, MIN_PROBABILITY))
    return attributes


def parse_class_indices(decoded: DecodedBatch) -> NDArray[np.int64]:
    """Returns a reference's labels as column indices of its probabilities."""
    if decoded.labels is None or decoded.class_count is None:
        return np.full(len(decoded.frames), UNKNOWN_LABEL)
    indices = {str(index): index for index in range(decoded.class_count)}
    for row_index, label in enumerate(decoded.labels):
        if label not in indices:
            problem = f"must be a column index of `probabilities`, from 0 to {decoded.class_count - 1}"
            raise build_row_error("labels", row_index, problem)
    return np.array([indices[label] for label in decoded.labels])


def build_image_set(
    space_name: str,
    vectors: NDArray[Any],
    attributes: NDArray[Any],
    labels: NDArray[np.int64] | None = None,
    content: ContentSample | None = None,
) -> ImageSet:
    """`content` may index images beyond those of `vectors`, of which nothing else is known."""
    space = FeatureSpace(space_name, "", vectors.shape[1], "euclidean" if space_name == LAYOUT_SPACE else "cosine")
    views, image_count = [View.from_all_images(space, vectors.astype(np.float32))], len(vectors)
    if content:
        content_space = FeatureSpace("backbone-unit", "", content.vectors.shape[1], "cosine")
        views.insert(0, View(content_space, content.vectors.astype(np.float32), np.array(content.indices, np.intp)))
        image_count = max(image_count, max(content.indices) + 1)
    appearance, log_probabilities = np.split(attributes.astype(np.float32), [len(Statistic)], axis=1)
    probabilities = np.pad(np.exp(log_probabilities), ((0, image_count - len(vectors)), (0, 0)), constant_values=np.nan)
    return ImageSet(
        image_count,
        tuple(views),
        appearance if appearance.size else None,
        probabilities if probabilities.size else None,
        labels,
    )
