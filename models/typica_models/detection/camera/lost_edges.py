"""Tells why a region has lost its edges: a cover, fog, or things that were rearranged."""

import numpy as np

from typica_models.detection.camera.background import BackgroundDifference
from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.edges import convert_tiles_to_cells
from typica_models.detection.cell_range import TINT_DEVIATION, CellRangeModel
from typica_models.detection.layout import DETAIL, GRID_SIZE, LIGHT, Floats
from typica_models.detection.steps import StepWindow


def is_hidden_by_fog(cell_range: CellRangeModel, window: StepWindow, difference: BackgroundDifference) -> bool:
    """A cover leaves the rest of the view as detailed as before, and nothing of the region that it hides.

    Dense fog and a total cover look alike, but only a cover comes within minutes. A time-lapse cannot show that.
    """
    is_time_lapse = window.steps[-1].seconds >= CAMERA.nightfall_step_seconds
    if is_time_lapse and (difference.is_unrecognisable or difference.has_faint_edges):
        return True
    other_cells = window.cell_mask & ~convert_tiles_to_cells(difference.lost_tiles)
    if difference.is_unrecognisable or other_cells.sum() < CAMERA.min_haze_cell_fraction * window.cell_mask.sum():
        return False
    detail_changes = cell_range.compute_deviations(window.median_row, other_cells)[0, DETAIL]
    return bool(np.median(detail_changes[other_cells]) < -CAMERA.haze_detail_loss)


def has_lost_contrast(cell_range: CellRangeModel, window: StepWindow) -> bool:
    """Whether neighbouring cells differ less in light than they did. Fog causes that, and defocus does not."""
    contrast, reference_contrast = (
        _compute_cell_contrast(np.where(window.cell_mask, row[LIGHT], np.nan))
        for row in (window.median_row[0], cell_range.reference)
    )
    return contrast < CAMERA.haze_contrast_ratio * reference_contrast


def is_rearranged(cell_range: CellRangeModel, window: StepWindow, difference: BackgroundDifference) -> bool:
    """Whether the lost tiles have other edges that are as strong, and the light, colour and detail that they had."""
    lost_cells = window.cell_mask & convert_tiles_to_cells(difference.lost_tiles)
    other_cells = window.cell_mask & ~lost_cells
    if not (lost_cells.any() and other_cells.any()):
        return False
    # The other cells give the gain and the tint of the whole view.
    deviations, lost_deviations = (
        cell_range.compute_deviations(window.median_row, cells)[0] for cells in (other_cells, lost_cells)
    )
    changes = [np.median(np.abs(deviations[grid][lost_cells])) for grid in (LIGHT, DETAIL)]
    changes.append(abs(lost_deviations[TINT_DEVIATION] - deviations[TINT_DEVIATION]))
    return bool(max(changes) < 1) and difference.edge_ratio >= CAMERA.rearranged_edge_ratio


def _compute_cell_contrast(light: Floats) -> float:
    """Returns the sum of absolute second differences of `light`, which omits smooth glare. NaN cells are ignored."""
    grid = light.reshape(GRID_SIZE, GRID_SIZE)
    return float(sum(np.nansum(np.abs(np.diff(grid, 2, axis))) for axis in (0, 1)))
