"""Chooses the images that get a thumbnail. The limits apply to each hash, which spans an eighth of `image_ttl`."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_service.storage.records.image_records import SampledImage, ThumbnailIndex

MAX_FLAGGED_THUMBNAILS = 512  # after these, flagged images are sampled like the others
SAMPLE_SIZE = 16  # of each environment's unflagged images, highest scores first
FLAGGED_GROUP = -1
MIN_SCORE_RATIO = 1.005  # over a full sample's lowest score; or a slowly rising score would store every frame


class ThumbnailSelection(NamedTuple):
    new_index: ThumbnailIndex
    added_positions: list[int]
    evicted_positions: list[int]


def select_thumbnails(
    index: ThumbnailIndex,
    start_position: int,
    scores: NDArray[np.float32],
    environments: NDArray[np.float32],
    flags: NDArray[np.bool_],
) -> ThumbnailSelection | None:
    """Returns None if no image of the batch at `start_position` gets a thumbnail."""
    groups, samples, flagged_count = np.where(flags, FLAGGED_GROUP, environments), index.samples, index.flagged_count
    added_positions: list[int] = []
    evicted_positions: list[int] = []
    for group in map(int, set(groups.tolist())):
        sample, quota = samples.get(group, ()), MAX_FLAGGED_THUMBNAILS - flagged_count if group == FLAGGED_GROUP else 0
        min_score = sample[-1].score * MIN_SCORE_RATIO if len(sample) == SAMPLE_SIZE else -math.inf
        if not len(indices := np.flatnonzero((groups == group) & (scores > min_score))):
            continue
        indices = indices[np.argsort(-scores[indices], kind="stable")[: quota + SAMPLE_SIZE]]
        candidates = list(map(SampledImage, scores[indices].tolist(), (start_position + indices).tolist(), strict=True))
        flagged_count += len(candidates[:quota])
        ranked = sorted([*sample, *candidates[quota:]], key=lambda image: -image.score)
        kept = [*candidates[:quota], *ranked[:SAMPLE_SIZE]]
        added_positions += [position for _, position in kept if position >= start_position]
        evicted_positions += [position for _, position in ranked[SAMPLE_SIZE:] if position < start_position]
        samples = samples | {group: tuple(ranked[:SAMPLE_SIZE])}
    if not added_positions:
        return None
    index = ThumbnailIndex(index.first_position, flagged_count, samples)
    return ThumbnailSelection(index, added_positions, evicted_positions)
