"""Measures how well anomaly scores separate good parts from defective ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from typica_client.replies import Region

type Scores = NDArray[np.float64]  # ascending

TABLE_FALSE_REJECT_RATES = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2)  # each gives the table one threshold
MAX_SIGNIFICANT_DIGITS = 12
CONFIDENCE_Z_SCORE = 1.645  # of a one-sided 95% bound


class ScoredFile(Struct, frozen=True):
    file: str
    score: float
    regions: list[Region]
    defect_type: str | None


class OperatingPoint(Struct, frozen=True):
    """The errors at one threshold. Each `max_` rate is a one-sided 95% confidence bound for new parts."""

    threshold: float
    escape_count: int  # defective parts that score under the threshold
    escape_rate: float
    max_escape_rate: float
    false_reject_count: int  # good parts that score at or over it
    false_reject_rate: float
    max_false_reject_rate: float


class Evaluation(Struct, frozen=True):
    good_count: int
    bad_count: int
    auroc: float
    current: OperatingPoint
    recommended: OperatingPoint
    operating_points: list[OperatingPoint]  # by ascending threshold
    escapes: list[ScoredFile]  # at the current threshold, lowest score first
    false_rejects: list[ScoredFile]  # at the current threshold, highest score first


class ScoreDistributions(NamedTuple):
    good: Scores
    bad: Scores

    def compute_auroc(self) -> float:
        """Returns the probability that a defective part outscores a good one. A tie counts half."""
        ranks = np.searchsorted(self.good, self.bad, "left") + np.searchsorted(self.good, self.bad, "right")
        return float(ranks.mean() / 2 / len(self.good))

    def measure_errors(self, threshold: float) -> OperatingPoint:
        escape_count = int(np.searchsorted(self.bad, threshold))
        false_reject_count = len(self.good) - int(np.searchsorted(self.good, threshold))
        return OperatingPoint(
            threshold,
            escape_count,
            escape_count / len(self.bad),
            _compute_upper_bound(escape_count, len(self.bad)),
            false_reject_count,
            false_reject_count / len(self.good),
            _compute_upper_bound(false_reject_count, len(self.good)),
        )

    def list_thresholds(self) -> list[float]:
        """Returns, ascending, one positive threshold for each way to split the scores."""
        bounds = np.unique(np.concatenate([[0], self.good, self.bad])).tolist()
        return list(map(_choose_round_number, bounds, [*bounds[1:], 1.2 * bounds[-1] + 0.1], strict=True))


def evaluate_scores(
    good: Sequence[ScoredFile], bad: Sequence[ScoredFile], threshold: float, escape_cost: float
) -> Evaluation:
    """Neither `good` nor `bad` may be empty, and `threshold` is the stream's.

    The recommended threshold minimizes `escape_cost` × the escape rate + the false reject rate. Of equal costs, the
    current threshold is preferred, and then the lowest, which lets the fewest defects escape.
    """
    scores = ScoreDistributions(np.sort([item.score for item in good]), np.sort([item.score for item in bad]))
    current, points = scores.measure_errors(threshold), list(map(scores.measure_errors, scores.list_thresholds()))
    recommended = min(
        [current, *points], key=lambda point: round(escape_cost * point.escape_rate + point.false_reject_rate, 12)
    )
    rows = [
        *(next(point for point in points if point.false_reject_rate <= rate) for rate in TABLE_FALSE_REJECT_RATES),
        *[point for point in points if not point.escape_count][-1:],
    ]
    distinct_rows = {(row.escape_count, row.false_reject_count): row for row in rows}
    for point in (current, recommended):
        distinct_rows.pop((point.escape_count, point.false_reject_count), None)
    return Evaluation(
        good_count=len(good),
        bad_count=len(bad),
        auroc=scores.compute_auroc(),
        current=current,
        recommended=recommended,
        operating_points=sorted({current, recommended, *distinct_rows.values()}, key=lambda point: point.threshold),
        escapes=sorted((item for item in bad if item.score < threshold), key=lambda item: item.score),
        false_rejects=sorted((item for item in good if item.score >= threshold), key=lambda item: -item.score),
    )


def _choose_round_number(low: float, high: float) -> float:
    """Returns a number with few digits from the middle half of the interval from `low` to `high`."""
    midpoint = (low + high) / 2
    candidates = (float(f"{midpoint:.{digit_count}g}") for digit_count in range(1, MAX_SIGNIFICANT_DIGITS))
    return next((value for value in candidates if abs(value - midpoint) <= (high - low) / 4), high)


def _compute_upper_bound(error_count: int, total_count: int) -> float:
    """Returns the upper end of the Wilson score interval of the error rate."""
    z_squared = CONFIDENCE_Z_SCORE**2
    spread = CONFIDENCE_Z_SCORE * math.sqrt(error_count * (total_count - error_count) / total_count + z_squared / 4)
    return min(1.0, (error_count + z_squared / 2 + spread) / (total_count + z_squared))
