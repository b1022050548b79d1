"""The causes of a change, from the grids of light, detail and colour."""

from collections.abc import Mapping
from typing import Final, NamedTuple, Self

import numpy as np

from typica_models.detection.cell_range import CellRangeModel, compare_colour_presence, discount_light_change
from typica_models.detection.config import APPEARANCE
from typica_models.detection.layout import BRIGHTNESS, CELL_COUNT, COLOUR, DETAIL, LIGHT, SHARPNESS, Floats
from typica_models.verdict import Box, ChangeCause, Movement

_LIGHTING_CAUSES: Final = ChangeCause.INFRARED, ChangeCause.DARKER, ChangeCause.BRIGHTER, ChangeCause.COLOUR


class Diagnosis(NamedTuple):
    causes: tuple[ChangeCause, ...]  # at least one, the main cause first
    movement: Movement | None = None
    box: Box | None = None

    @classmethod
    def from_findings(cls, findings: Mapping[ChangeCause, bool]) -> Self:
        """Keeps the order of `findings`. If none is true, the cause is `CONTENT`."""
        return cls(tuple(cause for cause, is_found in findings.items() if is_found) or (ChangeCause.CONTENT,))

    @property
    def main_cause(self) -> ChangeCause:
        return self.causes[0]

    @property
    def is_lighting_change(self) -> bool:
        return self.main_cause in _LIGHTING_CAUSES and ChangeCause.CONTENT not in self.causes


def compare_appearance(cell_range: CellRangeModel, row: Floats) -> dict[ChangeCause, bool]:
    """Returns whether `row` shows each cause relative to `cell_range`, in order of precedence."""
    reference, threshold = cell_range.reference, APPEARANCE.cause_threshold
    light_change = row[BRIGHTNESS] - reference[BRIGHTNESS]
    colour_change = np.abs((row[COLOUR] - reference[COLOUR]).reshape(2, -1).mean(1)).max() / APPEARANCE.colour_threshold

    # Cells are matched by rank, so that detail which only moved does not count. Noise raises the lowest ranks most.
    ranked_change = np.sort(row[DETAIL]) - np.sort(reference[DETAIL])
    detail_change = discount_light_change(ranked_change, light_change) / APPEARANCE.detail_threshold
    low_quartile, *_, high_quartile = detail_change.reshape(4, CELL_COUNT // 4).mean(1).tolist()
    mean_detail_change = np.asarray(row[SHARPNESS] - reference[SHARPNESS] + light_change)
    focus_change = discount_light_change(mean_detail_change, light_change) / APPEARANCE.detail_threshold
    is_noisier = low_quartile > max(threshold, high_quartile) and focus_change > -threshold

    old_light, new_light = reference[LIGHT] - reference[LIGHT].mean(), row[LIGHT] - row[LIGHT].mean()
    min_product = APPEARANCE.rearranged_correlation * np.linalg.norm(old_light) * np.linalg.norm(new_light)
    layout_change = np.mean(np.abs(new_light - old_light) / (1 + cell_range.high - cell_range.low)[LIGHT])
    colour_presence = compare_colour_presence(reference, row)
    return {
        ChangeCause.INFRARED: colour_presence < 0,
        ChangeCause.DARKER: light_change < -threshold * APPEARANCE.light_threshold,
        ChangeCause.BRIGHTER: light_change > threshold * APPEARANCE.light_threshold,
        ChangeCause.SOFTER: focus_change < -threshold,
        ChangeCause.SHARPER: focus_change > threshold and not is_noisier,
        ChangeCause.NOISIER: is_noisier,
        ChangeCause.COLOUR: colour_presence > 0 or (colour_change > threshold and not colour_presence),
        ChangeCause.CONTENT: old_light @ new_light < min_product and layout_change > APPEARANCE.rearranged_light_change,
    }
