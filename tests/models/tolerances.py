"""Tolerances for float32 results that are compared with stored numbers. They hold for any order of summation."""

import math

import numpy as np

EPSILON = float(np.finfo(np.float32).eps)


def compute_sum_tolerance(term_count, magnitude):
    """Return the rounding error of a float32 sum of `term_count` terms whose absolute values add up to `magnitude`.

    Independent rounding errors grow with the square root of their count (Higham and Mary, 2019).
    """
    return math.sqrt(term_count) * EPSILON * magnitude


def assert_matches_stored(actual, expected, tolerance, *, decimals):
    """Assert that `actual` is within `tolerance` of `expected`, which was rounded to `decimals` when it was stored."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance + 0.5 * 10**-decimals)
