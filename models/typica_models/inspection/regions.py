"""Bounding boxes of the anomalous areas in a map of patch scores."""

from typing import Final, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from typica_models.inspection.evidence import EVIDENCE_KINDS, EvidenceKind
from typica_models.inspection.part_window import Box

MAX_REGION_COUNT: Final = 8
MAX_MAP_SIDE: Final = 4096  # in patches
MIN_RELATIVE_PEAK: Final = 0.25  # of the image score: a weaker region is more likely a side effect than another defect


class Region(NamedTuple):
    box: Box
    score: float
    evidence: EvidenceKind  # the strongest kind at the region's peak


def find_regions(
    evidence_scores: NDArray[np.float32], view_box: Box, image_score: float, threshold: float
) -> list[Region]:
    """Return the connected regions that reach `threshold`, highest score first, in the whole image's coordinates.

    `evidence_scores` (kinds, rows, columns) cover `view_box` of the image.
    A patch's features depend on its context, so a defect raises its neighbors' scores too. Each region is therefore
    cut at the midpoint between the threshold and its peak.
    """
    patch_scores = evidence_scores.max(0)
    threshold = min(threshold, float(patch_scores.max()))  # rounding must not leave a flagged image without a region
    peak_mask = np.zeros(patch_scores.shape, np.uint8)
    label_count, labels = cv2.connectedComponents((patch_scores >= threshold).astype(np.uint8))
    for label in range(1, label_count):
        if (peak := patch_scores[labels == label].max()) >= MIN_RELATIVE_PEAK * image_score:
            peak_mask[(labels == label) & (patch_scores >= (threshold + peak) / 2)] = 1
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(peak_mask)
    origin = np.array(view_box[:2])
    patch_sides = (view_box[2:] - origin) / patch_scores.shape[::-1]
    regions = []
    for label, (x, y, width, height, _) in enumerate(statistics.tolist()[1:], 1):
        corners = origin + patch_sides * [(x, y), (x + width, y + height)]
        left, top, right, bottom = corners.clip(0, 1).ravel().tolist()
        peaks = evidence_scores[:, labels == label].max(1)
        regions.append(Region((left, top, right, bottom), float(peaks.max()), EVIDENCE_KINDS[peaks.argmax()]))
    regions.sort(key=lambda region: region.score, reverse=True)
    return [region._replace(score=min(region.score, image_score)) for region in regions[:MAX_REGION_COUNT]]


def expand_to_image(view_map: NDArray[np.float32], view_box: Box) -> NDArray[np.float32]:
    """Resample `view_map`, which covers `view_box`, to the whole image at the same density. It is 0 outside the box."""
    left, top, right, bottom = view_box
    row_count, column_count = view_map.shape
    width, height = (
        min(MAX_MAP_SIDE, round(count / side))
        for count, side in ((column_count, right - left), (row_count, bottom - top))
    )
    x_scale, y_scale = (right - left) * width / column_count, (bottom - top) * height / row_count
    transform = [(x_scale, 0, left * width + (x_scale - 1) / 2), (0, y_scale, top * height + (y_scale - 1) / 2)]
    return np.asarray(cv2.warpAffine(view_map, np.array(transform), (width, height)), np.float32)
