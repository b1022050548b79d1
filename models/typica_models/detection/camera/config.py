"""The tuned constants of camera environments. A magnitude is the size of a change in multiples of its threshold."""

from math import log
from typing import Final

from msgspec import Struct

from typica_models.detection.persistence import PersistenceFilter


class CameraConfig(Struct, frozen=True):
    # Durations. 11 s is longer than auto-exposure oscillates, and 40 s is longer than a vehicle stands.
    step_ms: int = 1600  # the minimum duration of a step
    change: PersistenceFilter = PersistenceFilter(11.0, 4)  # any change
    occlusion: PersistenceFilter = PersistenceFilter(40.0, 4)  # a change that a passing object could explain
    shaky_clear_change: PersistenceFilter = PersistenceFilter(40.0, 4)  # on a shaking camera, more than shake explains
    shaky_unclear_change: PersistenceFilter = PersistenceFilter(40.0, 12)  # on a shaking camera, any other
    unconfirmed_alarm: PersistenceFilter = PersistenceFilter(51.0, 5)  # misfits that confirm nothing, to be atypical
    initial_return: PersistenceFilter = PersistenceFilter(5.0, 2)  # to a stream's first environment
    quick_return: PersistenceFilter = PersistenceFilter(11.0, 2)  # to any other
    averaged_return: PersistenceFilter = PersistenceFilter(11.0, 4)  # the second attempt, on more frames
    slow_return: PersistenceFilter = PersistenceFilter(40.0, 4)  # to an occlusion, or to a shift of a shaking camera
    single_frame_return_seconds: float = 300.0  # step duration above which one frame confirms a return
    nightfall_step_seconds: float = 300.0  # step duration from which night can fall in one step
    jump_step_seconds: float = 11.0  # step duration below which a change between steps is a jump
    warm_up_seconds: float = 11.0  # from a stream's start, in which a change of light is the exposure settling
    refresh_seconds: float = 40.0  # interval between updates of a settled model

    # The minimum changes that count
    focus_threshold: float = 0.2  # log ratio of fine detail: less reports haze
    shift_threshold: float = 0.02  # fraction of the image: less reports mounts that creep with the temperature
    occlusion_threshold: float = 0.25  # fraction of the edges: less reports parked cars
    condition_range: float = 1.5  # magnitude by which light and colour may drift: more gives fewer environments
    recolouring_distance: float = 2 / 3  # added to the condition distance by a change between grey and colour
    buffering_score: float = 2 / 3  # anomaly magnitude above which a frame is buffered until its step ends
    outmatched_surprise_ratio: float = 2.0  # to the threshold, for a step that another environment matches better
    no_background_score_weight: float = 1.5  # factor on the anomaly magnitude where there is no background model

    # Classification of a change
    total_occlusion_fraction: float = 0.75  # of the edges, above which the view cannot be recognised
    relit_occlusion_magnitude: float = 2 / 3  # of lost edges that is an occlusion if the conditions changed too
    possible_object_magnitude: float = 2 / 3  # of lost edges above which `occlusion` applies
    unoccluded_cell_fraction: float = 0.1875  # that must be lit as before in a partial occlusion
    bare_tile_fraction: float = 0.5  # of the lost tiles that must be featureless in a total occlusion
    stable_condition_distance: float = 0.5  # magnitude between a window's halves below which it is stable
    shake_explained_magnitude: float = 1.75  # of shift or blur that a few frames of a shaking camera can show
    min_edge_weight: float = 60.0  # that lost edges are a fraction of, so noise loses none. A textured view has 250
    rearranged_edge_ratio: float = (
        0.75  # of the lost tiles' new edge strength to the old, from which nothing hides them
    )
    min_haze_cell_fraction: float = 0.25  # outside the lost tiles, from which their detail tells fog from a cover
    haze_detail_loss: float = 2 / 3  # magnitude lost by the median cell outside the lost tiles; a cover leaves those
    haze_contrast_ratio: float = 0.75  # between neighbouring cells, to the reference's: defocus leaves it at 1
    min_query_fields: int = 4  # in a query, from which its edges are compared as those of a stream are
    single_frame_occlusion: float = 1.5  # magnitude that counts in fewer, where traffic does not average out
    single_frame_shake: float = 3.0  # magnitude of displacement that counts in fewer, if the camera shakes
    query_field_count: int = 8  # computed for a query

    # Comparison with other environments
    better_match_ratio: float = 1.15  # of edge similarities, from which another environment matches better
    return_similarity_ratio: float = 1.15  # by which the current environment's edges may match better in a return
    return_half_surprise_ratio: float = 1.5**2  # to the threshold, which neither half of a return may reach
    transit_detour_ratio: float = 1.15**2  # of the path through a window to the direct path between two environments

    # The structure tensor field
    gradient_noise: float = 0.02  # of the mean luma, below which gradients fade: less sees faint texture and noise
    min_gradient_energy: float = 0.1  # squared grey levels per pixel, for black frames
    focus_floor_divisor: float = 3.0  # ratio of the noise floor of the gradients to that of the focus measure
    fine_blur_pixels: float = 0.6  # sigma before the Laplacian; unsmoothed sensor noise counts as detail at night
    coarse_blur_pixels: float = 0.8  # sigma before the gradient, for the same reason
    lost_tile_correlation: float = 0.25  # up to which a tile shows something else
    smooth_tile_ratio: float = 0.75  # of high-pass to unfiltered agreement, below which a tile shows only shading

    # Motion estimation
    poses: tuple[tuple[int, float], ...] = (  # degrees and zoom
        *((degrees, 1.0) for degrees in (0, 3, -3, 6, -6, 9, -9, 13, -13, 18, -18)),
        (0, 1.08),
        (0, 0.92),
    )
    pose_gain_ratio: float = 1.15  # by which a pose's correlation must exceed that of no movement
    min_pose_correlation: float = 0.25  # that a pose must reach
    max_pose_correlation: float = 0.75  # the search is skipped if a pose would need more than this
    shake_threshold_ratio: float = 1.15  # of a shaking camera's shift threshold to its RMS displacement
    shift_scatter_ratio: float = 1.5  # of a shift to the scatter of its frames, below which shake explains it
    shaky_displacement: float = 0.01  # RMS fraction of the image above which a camera shakes
    max_shake_displacement: float = 0.06  # fraction of the image at which a frame is clipped, so one shift is no shake

    # Identifying a view
    same_view_similarity: float = 0.25  # correlation of the edges, in position, from which two views are one
    chance_similarity: float = 0.075  # few unrelated views reach it, and one view by day and night has only 0.1
    min_peak_correlation: float = 0.12  # whitened, over small shifts; unrelated views stay under 0.11
    min_large_movement_correlation: float = 0.16  # whitened, over all pans and zooms; unrelated views stay under 0.14
    whitening_floor: float = 0.001  # of the mean power, added to that of each frequency
    shake_cells: int = 2  # by which the mean fields of one view may be shifted
    max_zoom: float = 3.0  # factor up to which a zoom is measured
    zoom_step: float = 1.05  # ratio of consecutive zooms in that search
    min_stable_tile_fraction: float = 1 / 3  # below it, a model's edges are sensor noise or moving fog
    min_tile_norm: float = 25.0  # 5% of a tile of perfect edges. A black tile never loses its edges, since it has none
    similar_light_change: float = log(2)  # log ratio of the median cell up to which one view keeps its edges
    max_view_comparisons: int = 16  # environments that a new one is compared with, at milliseconds each

    # Learning
    settling_steps: int = 32  # that a model is averaged over. It is then fixed, so that it absorbs no slow fault
    min_confirming_steps: int = 8  # that must have fitted a shaking camera's first model before a change counts
    initial_weight_steps: int = 3  # the weight of the first fit in that average
    recent_field_rate: float = 4 / 32  # weight per update of a new frame in the recent field
    statistics_rate: float = 1 / 32  # weight per update of a new frame in the shake and the tiles' reliability
    range_decay: float = 1 / 128  # fraction by which the cells' ranges shrink at each refresh
    score_history_count: int = 128  # anomaly magnitudes kept for percentiles
    score_history_stride: int = 4  # frames per magnitude added to them

    # Telling a fixed camera from varied images
    fixed_camera_field_count: int = 32  # the latest fields that are compared
    light_change_quantile: float = 0.25  # of the changes of light between frames that is taken as typical
    still_light_change: float = 0.01  # log ratio between frames below which they are a fixed camera's, edges or not
    thumbnail_side_pixels: int = 64  # smaller images have so few edges that any two of one kind share them
    thumbnail_light_change: float = 0.03  # log ratio between frames below which those are a fixed camera's
    min_shared_edges: float = 0.25 * (2 / 3)  # correlation of a frame with the others
    shared_edges_per_light_change: float = 1.5  # correlation required per unit of log ratio between frames


CAMERA: Final = CameraConfig()
