"""Statistics of light, focus and colour, and the cause that a shift in each of them stands for."""

from enum import IntEnum
from typing import Final

import numpy as np

from typica_models.detection.layout import BRIGHTNESS, CELL_COUNT, COLOUR, DETAIL, SHARPNESS, Floats
from typica_models.verdict import ChangeCause


class Statistic(IntEnum):
    """The columns of `ImageSet.appearance`. Their order is stored."""

    BRIGHTNESS = 0  # log mean luma
    SHARPNESS = 1  # log of mean detail over mean luma
    NOISE = 2  # likewise, in the plainest quarter of the cells
    RED = 3  # mean log ratio to green
    BLUE = 4
    SATURATION = 5  # root mean square of the log colour ratios; 0 for a grey image


# The statistic, the direction of its shift, and the cause. The order is the precedence in the API's `reason`.
SHIFT_CAUSES: Final = (
    (Statistic.BRIGHTNESS, -1, ChangeCause.DARKER),
    (Statistic.BRIGHTNESS, 1, ChangeCause.BRIGHTER),
    (Statistic.SHARPNESS, -1, ChangeCause.SOFTER),
    (Statistic.SHARPNESS, 1, ChangeCause.SHARPER),
    (Statistic.NOISE, 1, ChangeCause.NOISIER),
    *(
        (statistic, sign, ChangeCause.COLOUR)
        for statistic in (Statistic.RED, Statistic.BLUE, Statistic.SATURATION)
        for sign in (-1, 1)
    ),
)


def _build_linear_weights() -> Floats:
    """Returns (appearance columns, len(Statistic)): the terms of the statistics that are linear in a row."""
    weights, cell_count = np.zeros((COLOUR.stop, len(Statistic)), np.float32), (COLOUR.stop - COLOUR.start) // 2
    weights[BRIGHTNESS, [Statistic.BRIGHTNESS, Statistic.NOISE]] = 1, -1
    weights[SHARPNESS, Statistic.SHARPNESS] = 1
    weights[COLOUR, [Statistic.RED, Statistic.BLUE]] = np.eye(2).repeat(cell_count, 0) / cell_count
    return weights


_LINEAR_WEIGHTS: Final = _build_linear_weights()
_PLAINEST_CELL_WEIGHTS: Final = np.repeat([4 / CELL_COUNT, 0, 0, 0], CELL_COUNT // 4).astype(np.float32)


def measure_appearance(rows: Floats) -> Floats:
    """Returns (N, len(Statistic)) for a descriptor's `rows`. It runs for every batch, so it uses few NumPy calls."""
    statistics: Floats = rows[:, : COLOUR.stop] @ _LINEAR_WEIGHTS
    colours = rows[:, COLOUR]
    statistics[:, Statistic.NOISE] += np.sort(rows[:, DETAIL]) @ _PLAINEST_CELL_WEIGHTS
    statistics[:, Statistic.SATURATION] = np.sqrt(np.vecdot(colours, colours) / colours.shape[1])
    return statistics
