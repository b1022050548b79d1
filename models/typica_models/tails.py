"""Tail probabilities, written out because importing scipy would slow every start.

A surprise is -log p in nats, which does not underflow.
"""

from math import cbrt, comb, erfc, exp, expm1, fsum, lgamma, log, log1p, pi, sqrt
from typing import Final

import numpy as np
from numpy.typing import NDArray


def _compute_normal_surprise(z_score: float) -> float:
    if z_score < 30:  # `erfc` underflows soon after, and the asymptote is exact enough
        return -log(erfc(z_score / sqrt(2)) / 2)
    return z_score * z_score / 2 + log(z_score * sqrt(2 * pi))


_Z_SCORES: Final = np.linspace(-7, 57, 2049)
_SURPRISES: Final = np.array([_compute_normal_surprise(z_score) for z_score in _Z_SCORES.tolist()])


def convert_z_to_surprise(z_scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the surprise of a standard normal variable exceeding each of `z_scores`."""
    return np.asarray(np.interp(z_scores, _Z_SCORES, _SURPRISES))


def convert_surprise_to_z(surprises: NDArray[np.float64]) -> NDArray[np.float64]:
    """The inverse of `convert_z_to_surprise`."""
    return np.asarray(np.interp(surprises, _SURPRISES, _Z_SCORES))


def compute_chi_square_surprise(ratio: float, degrees_of_freedom: float) -> float:
    """Returns the surprise of χ² / `degrees_of_freedom` exceeding `ratio`, by the Wilson-Hilferty approximation."""
    variance = 2 / (9 * degrees_of_freedom)
    return _compute_normal_surprise((cbrt(ratio) - 1 + variance) / sqrt(variance))


def compute_binomial_tail(min_count: int, trial_count: int, probability: float) -> float:
    """Returns P(X >= `min_count`) for X ~ Binomial(`trial_count`, `probability`)."""
    if not 0 < probability < 1:
        return float(trial_count * probability >= min_count)
    log_terms = (
        lgamma(trial_count + 1)
        - lgamma(count + 1)
        - lgamma(trial_count - count + 1)
        + count * log(probability)
        + (trial_count - count) * log1p(-probability)
        for count in range(max(min_count, 0), trial_count + 1)
    )
    return min(1.0, fsum(map(exp, log_terms)))


def compute_rank_surprise(z_score: float, rank: int, count: int) -> float:
    """Returns the surprise of `rank` or more of `count` standard normal variables exceeding `z_score`.

    This bounds the binomial tail in constant time. It is tight in the tail, and never overstates the surprise.
    """
    single_surprise = _compute_normal_surprise(z_score)
    if count * exp(-single_surprise) >= rank:
        return 0.0
    complement = -expm1(-single_surprise)
    log_first_term = log(comb(count, rank)) - rank * single_surprise + (count - rank) * log(complement)
    max_term_ratio = (count - rank) / (rank + 1) * exp(-single_surprise) / complement  # of consecutive binomial terms
    return max(0.0, log(1 - max_term_ratio) - log_first_term)


def compute_hypergeometric_surprises(draw_count: int, success_count: int, total_count: int) -> NDArray[np.float64]:
    """Returns (draw_count + 1,): at index i, the surprise of drawing i or more successes without replacement.

    The population has `total_count` items, of which `success_count` are successes. An impossible count gets infinity.
    """
    failure_count = total_count - success_count
    counts = np.arange(max(0, draw_count - failure_count), min(draw_count, success_count) + 1)
    lower = counts[:-1].astype(np.float64)
    term_ratios = (
        (success_count - lower) * (draw_count - lower) / ((lower + 1) * (failure_count - draw_count + lower + 1))
    )
    log_tails = np.logaddexp.accumulate(np.append(0, np.log(term_ratios).cumsum())[::-1])[::-1]
    surprises = np.zeros(draw_count + 1)
    surprises[counts], surprises[counts[-1] + 1 :] = log_tails[0] - log_tails, np.inf
    return surprises
