"""A set of images as the comparison sees it."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from typica_models.detection.layout import Floats
from typica_models.features.space import FeatureSpace

type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]


class View(NamedTuple):
    """The vectors of a set's images, or of a random sample of them, in one feature space."""

    space: FeatureSpace
    vectors: Floats  # (M, space.dimension)
    indices: Indices  # (M,): the image of each vector

    @classmethod
    def from_all_images(cls, space: FeatureSpace, vectors: Floats) -> Self:
        return cls(space, vectors, np.arange(len(vectors)))


class ImageSet(NamedTuple):
    image_count: int
    views: tuple[View, ...]  # the one that best represents content first; the last covers the first images, or all
    appearance: Floats | None = (
        None  # (N, len(Statistic)), from `measure_appearance`, for the last view; NaN without pixels
    )
    probabilities: Floats | None = None  # (N, K), from the monitored model; a row of NaN where they are unknown
    labels: NDArray[np.int64] | None = None  # (N,): column indices of `probabilities`; -1 where they are unknown
