"""Repeats the comparison on a stream without inflating its false-alarm rate."""

from math import log


def compute_check_significance(false_alarm_rate: float, check_index: int) -> float:
    """Returns the significance level of check `check_index`, from 0, of an unlimited series.

    The levels telescope to `false_alarm_rate`, so by the union bound that is the probability of any false alarm,
    ever. The bound needs no independence: the checks' windows overlap, and all share one finite reference.
    """
    return false_alarm_rate * log(2) * (1 / log(check_index + 2) - 1 / log(check_index + 3))
