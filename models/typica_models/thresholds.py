"""The one comparison of anomaly scores with a stream's `threshold`."""

from typing import Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

SCORE_DECIMALS: Final = 6  # of a reported score


def flag_scores(scores: ArrayLike, threshold: float) -> NDArray[np.bool_]:
    """Return which of `scores` are at or over `threshold`.

    Scores are compared as they are reported, rounded to float32 and then to `SCORE_DECIMALS`, so that a client's own
    `score >= threshold` always agrees.
    """
    return np.asarray(np.asarray(scores, np.float32).astype(np.float64).round(SCORE_DECIMALS) >= threshold)
