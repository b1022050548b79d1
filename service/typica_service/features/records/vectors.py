"""The vectors that are stored with records. Their spaces are fixed, so training never invalidates them."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from typica_models.detection import FeatureBatch
from typica_models.detection.layout import COLOUR, FEATURES, GRID_SIZE, LIGHT

LAYOUT_SPACE = "layout-1"  # luma on an 8×8 grid, and colour on 4×4
COLOUR_WEIGHT = 0.3  # of a log ratio, relative to luma in 0..1; it is noisier, in dark cells above all
# A near copy's distance, at most, relative to the usual one. Noise moves a network's vector further than a layout.
LAYOUT_DUPLICATE_RATIO, EMBEDDING_DUPLICATE_RATIO = 0.1, 0.25


class ImageVectors(NamedTuple):
    space: str
    vectors: NDArray[np.float16]  # (N, D), compared by Euclidean distance


def select_vectors(features: FeatureBatch) -> ImageVectors:
    """Returns the vectors of the best space that `features` has: an embedding, or else the descriptor's layout."""
    rows = features.rows
    embeddings = rows[:, FEATURES] if rows.shape[1] > FEATURES.start else features.features
    if embeddings is not None:
        norms = np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), np.finfo(np.float32).tiny)
        return ImageVectors(f"embedding-{embeddings.shape[1]}", (embeddings / norms).astype(np.float16))
    layout = np.concatenate([np.exp(rows[:, LIGHT]), (255 * COLOUR_WEIGHT) * rows[:, COLOUR]], 1)
    # OpenCV converts to float16 in hardware, several times as fast as NumPy.
    return ImageVectors(LAYOUT_SPACE, np.asarray(cv2.divide(layout, np.array(255.0), dtype=cv2.CV_16F), np.float16))


def convert_distance(space: str, squared_distance: float) -> float:
    """Returns the cosine distance of embeddings, or about the root mean square difference of layouts, in 0..1."""
    return squared_distance**0.5 / GRID_SIZE if space == LAYOUT_SPACE else squared_distance / 2


def get_duplicate_ratio(space: str) -> float:
    return LAYOUT_DUPLICATE_RATIO if space == LAYOUT_SPACE else EMBEDDING_DUPLICATE_RATIO
