"""The limits on thumbnails and on the size of records."""

import numpy as np
import pytest

from typica_service.features.records.maintenance import compute_size_limit
from typica_service.features.records.thumbnail_selection import (
    MAX_FLAGGED_THUMBNAILS,
    MIN_SCORE_RATIO,
    SAMPLE_SIZE,
    select_thumbnails,
)
from typica_service.storage.records.image_records import ThumbnailIndex


def select_positions(scores, environments, batch_size):
    """Returns the positions that have a thumbnail at the end, and how many were ever encoded."""
    index, positions, encoded_count = ThumbnailIndex(), set(), 0
    for start in range(0, len(scores), batch_size):
        rows = slice(start, start + batch_size)
        if selection := select_thumbnails(index, start, scores[rows], environments[rows], scores[rows] >= 1):
            assert positions >= set(selection.evicted_positions)
            positions = positions.union(selection.added_positions).difference(selection.evicted_positions)
            index, encoded_count = selection.new_index, encoded_count + len(selection.added_positions)
    return np.array(sorted(positions)), encoded_count


@pytest.mark.parametrize("batch_size", [1, 64, 5000])
def test_thumbnails_are_bounded_and_include_the_highest_scores(batch_size):
    rng = np.random.default_rng(batch_size)
    scores, environments = rng.exponential(0.6, 5000).astype("f4"), rng.integers(2, size=5000).astype("f4")
    positions, _ = select_positions(scores, environments, batch_size)
    is_flagged = scores >= 1
    assert is_flagged[positions].sum() == MAX_FLAGGED_THUMBNAILS + SAMPLE_SIZE
    assert scores.argmax() in positions
    for is_member in (~is_flagged & (environments == environment) for environment in (0, 1)):
        sample_scores = scores[positions[is_member[positions]]]
        assert len(sample_scores) == SAMPLE_SIZE
        assert sample_scores.min() * MIN_SCORE_RATIO >= np.sort(scores[is_member])[-SAMPLE_SIZE]


@pytest.mark.parametrize("last_score", [0.5, 0.55])
def test_a_constant_or_slowly_rising_score_encodes_few_thumbnails(last_score):
    _, encoded_count = select_positions(np.linspace(0.5, last_score, 10_000, dtype="f4"), np.zeros(10_000, "f4"), 10)
    assert encoded_count < 400


@pytest.mark.parametrize(
    ("sizes", "expected_limit"), [([], 100), ([30, 70], 100), ([500], 100), ([10, 20, 500], 70), ([10, 60, 500], 45)]
)
def test_the_size_limit_takes_from_the_largest_streams(sizes, expected_limit):
    assert compute_size_limit(sizes, 100) == expected_limit
