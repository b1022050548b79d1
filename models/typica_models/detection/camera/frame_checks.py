"""Tests on a window of frames that need no model."""

import numpy as np

from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.edges import EdgeMap, TileMask
from typica_models.detection.camera.motion import align_leave_one_out
from typica_models.detection.cell_range import compute_condition_distances, is_featureless
from typica_models.detection.layout import LIGHT, compute_median
from typica_models.detection.steps import StepWindow


def is_fixed_camera(window: StepWindow) -> bool:
    """Whether the frames share their edges. The more their light changes, the higher the correlation required."""
    if len(window.tensor_fields) < 2:
        return False
    deltas = np.diff(window.rows[:, LIGHT], axis=0)
    light_changes = np.abs(deltas - compute_median(deltas.T)[:, None]).mean(1)
    light_change = np.quantile(light_changes, CAMERA.light_change_quantile)
    if light_change < CAMERA.still_light_change:  # a murky or unlit view may have no edges to share
        return True
    if max(window.mean_field.frame_size) < CAMERA.thumbnail_side_pixels:
        return bool(light_change < CAMERA.thumbnail_light_change)
    alignments = align_leave_one_out(window.tensor_fields[-CAMERA.fixed_camera_field_count :], window.ignore)
    correlation = np.median([others.compute_correlation(edges) for others, edges, _ in alignments])
    return bool(correlation > max(CAMERA.min_shared_edges, CAMERA.shared_edges_per_light_change * light_change))


def are_tiles_bare(window: StepWindow, tiles: TileMask) -> bool:
    """Whether most `tiles` show only noise, or the shading of an object too close to be in focus."""
    early, late = (EdgeMap.from_orientation(half.mean_field.orientation) for half in window.split_in_half())
    shaded_tiles = early.find_smooth_tiles(late) & is_featureless(window.median_row[0], window.cell_mask)
    bare_tiles = early.find_lost_tiles(late)[0] | shaded_tiles
    return bool(bare_tiles[tiles].mean() > CAMERA.bare_tile_fraction)


def has_stable_conditions(window: StepWindow) -> bool:
    """Whether the halves of `window` agree in light, colour and content."""
    early, late = window.split_in_half()
    distance = compute_condition_distances(early.median_row[0], late.median_row, window.cell_mask)[0]
    return bool(distance < CAMERA.stable_condition_distance)
