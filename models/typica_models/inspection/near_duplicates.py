"""Finds training images that show the same physical part.

Such images are not independent samples, so they must not count as each other's neighbors, nor be held out alone.
"""

import math
from typing import Final

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

type Indices = NDArray[np.intp]
type PairMask = NDArray[np.bool_]  # (N, N), over images

# The two ratios are relative to an image's squared distance to its lower-quartile neighbor.
DUPLICATE_RATIO: Final = 0.25  # below it, two images are near-duplicates in any order of arrival
SIMILAR_RATIO: Final = 0.9  # a part that has moved is below it, but so is another part in a similar pose
MAX_RUN_LENGTH: Final = 12  # frames of one part; a longer run of similar images is treated as a lot or a variant
MIN_RUN_Z_SCORE: Final = 3.0  # of the count of similar consecutive pairs, relative to a random order


def find_near_duplicates(distances: Tensor, source_images: Tensor, arrival_order: Indices) -> PairMask:
    """Return which pairs of the N images are near-duplicates.

    `distances` (K, N) holds the squared distances from K patches to each image, `source_images` (K,) the index of each
    patch's image, and `arrival_order` (N,) the position at which each image arrived.
    """
    image_count = len(arrival_order)
    ratios = np.full((image_count, image_count), np.inf)
    for image_index in set(source_images.tolist()):
        medians = distances[source_images == image_index].median(0).values  # (N,)
        ratios[image_index] = (medians / medians.kthvalue(image_count // 4 + 1).values).cpu().numpy()
    duplicates, by_arrival = ratios < DUPLICATE_RATIO, np.ix_(*[np.argsort(arrival_order)] * 2)
    duplicates[by_arrival] |= _find_similar_runs((np.minimum(ratios, ratios.T) < SIMILAR_RATIO)[by_arrival])
    return duplicates


def _find_similar_runs(is_similar: PairMask) -> PairMask:
    """Mark each image's run of consecutive similar images, such as frames of one passing part or of a moving web."""
    image_count, runs = len(is_similar), np.zeros_like(is_similar)
    max_length = min(MAX_RUN_LENGTH, image_count // 3)  # so that every patch keeps neighbors in other images
    expected_count = (image_count - 1) * is_similar.mean()
    if is_similar.diagonal(1).sum() > expected_count + MIN_RUN_Z_SCORE * math.sqrt(expected_count + 1):
        for index, row in enumerate(is_similar):
            dissimilar = np.flatnonzero(~row & (np.arange(image_count) != index))
            start = dissimilar[dissimilar < index].max(initial=-1) + 1
            stop = dissimilar[dissimilar > index].min(initial=image_count)
            runs[index, start:stop] = stop - start <= max_length
    return runs
