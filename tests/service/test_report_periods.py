"""The arithmetic and the formatting of reports."""

from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from typica_service.features.reports.formatting import Formatter
from typica_service.features.reports.periods import MAX_BUCKET_COUNT, Period, measure_union, split_period


def test_a_union_counts_each_second_once():
    rng = np.random.default_rng(0)
    for _ in range(200):
        within, *periods = (Period(*sorted(bounds)) for bounds in rng.integers(0, 50, (rng.integers(1, 6), 2)).tolist())
        covered = {second for period in periods for second in range(*period)}
        assert measure_union(periods, within) == len(covered & set(range(*within)))


@pytest.mark.parametrize("timezone", [UTC, ZoneInfo("Europe/Paris"), ZoneInfo("Asia/Kathmandu")])
def test_buckets_partition_any_period(timezone):
    rng = np.random.default_rng(0)
    clock_changes = [datetime(2024, *date, 1, tzinfo=UTC).timestamp() for date in ((3, 31), (10, 27))]
    for _ in range(300):
        seconds = 10 ** rng.uniform(-2, 9)
        start = rng.choice(clock_changes) - seconds * rng.random()
        buckets = split_period(Period(start, start + seconds), timezone)
        assert (buckets[0].start, buckets[-1].end) == (start, start + seconds)
        assert all(earlier.end == later.start for earlier, later in pairwise(buckets))
        assert all(bucket.seconds > 0 for bucket in buckets)
        assert len(buckets) <= MAX_BUCKET_COUNT + 1


def test_days_start_at_local_midnight_across_a_clock_change():
    paris = ZoneInfo("Europe/Paris")
    period = Period(datetime(2024, 3, 20, tzinfo=paris).timestamp(), datetime(2024, 4, 10, tzinfo=paris).timestamp())
    assert [datetime.fromtimestamp(bucket.start, paris).hour for bucket in split_period(period, paris)] == [0] * 21


@pytest.mark.parametrize(
    ("fraction", "expected"), [(1, "100%"), (0.99999, "99.9%"), (0.1234, "12.3%"), (1e-6, "0.1%"), (0, "0%")]
)
def test_a_percentage_is_never_rounded_to_none_or_all(fraction, expected):
    assert Formatter.format_percentage(fraction) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(0, "0 s"), (0.2, "1 s"), (7500, "2 h 5 min"), (86_460, "1 d")])
def test_a_duration_has_at_most_two_units(seconds, expected):
    assert Formatter.format_duration(seconds) == expected
