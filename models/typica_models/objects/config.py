"""The tuned constants of object detection. Pixels are a sample's, and differences are log ratios of intensity."""

from typing import Final

from msgspec import Struct


class ObjectConfig(Struct, frozen=True):
    # Sampling
    sample_side_pixels: int = 128  # the long side of a sample
    max_window_seconds: float = 60.0  # a zone with a longer `min_seconds` tracks a change until it has lasted that long
    intervals_per_window: int = 10
    min_sample_count: int = 4  # in a window, however slow the camera is
    intensity_offset: float = 16.0  # grey levels added before the log: more ignores noise, less resolves dark objects
    min_highlight_level: int = 32  # grey level that a sample's brightest pixels must reach; darker ones are skipped
    highlight_quantile: float = 0.98

    # The background model
    max_background_count: int = 3  # in one view, each for another light
    learning_seconds: float = 240.0  # of capture time in which a background moves by up to `max_learning_step`
    max_learning_step: float = 0.6
    min_learning_step: float = 0.02  # for each sample
    learning_rate: float = 0.5  # fraction of a sample's difference that is learned, up to the step limit
    spread_rate: float = 0.1  # weight of a sample in the spread
    spread_step_ratio: float = 0.2  # of the limit on the spread's step to that on the background's
    settled_match_count: int = 10  # consecutive samples that must match a pixel before it can be reported as removed
    settled_sample_fraction: float = 0.9  # of a new background's window that must match it instead
    min_settled_fraction: float = 0.5  # of a removed object's pixels

    # Whether a background applies
    max_changed_fraction: float = 0.3  # of the pixels, or of the tiles; more is a change of light or of view
    max_exposure_change: float = 0.7
    tile_side_pixels: int = 8
    changed_tile_dissimilarity: float = 0.5
    min_shift_pixels: float = 0.75  # of the whole view, from which it counts as moved
    shifted_error_ratio: float = 0.7  # of the edge differences with and without that shift, below which it is real

    # Foreground regions
    min_difference: float = 0.15  # in any channel
    spread_ratio: float = 2.0  # of a foreground pixel's difference to its spread
    min_area_fraction: float = 0.001  # of the frame
    closing_pixels: int = 5  # side of the kernel that joins the fragments of a region
    margin_pixels: int = 4  # around a region, in which the light is measured
    gradient_noise: float = 0.015  # per pixel, below which edges are not compared
    min_dissimilarity: float = 0.5  # of a region's edges, in 0..2; a change of light leaves them as they were
    min_outline_sharpness: float = 0.2  # gradient of the difference on the outline, relative to the difference

    # Shadows, and patches of light
    shadow_dissimilarity: float = 0.35  # of the edges inside a region, below which its texture is unchanged
    max_shadow_difference: float = 1.2  # a deeper change counts as an object
    max_shadow_tint: float = 0.35  # range of the channels' differences, relative to their mean

    # Persistence
    present_distance_ratio: float = 0.5  # of a sample's distances to the new and the old state, to show the new
    min_present_fraction: float = 0.7  # of a window's samples; the others may be occluded
    max_motion_ratio: float = 0.05  # of an object's spread to its difference
    rigid_spread_ratio: float = 1.0  # factor on the spread from noise and shake, which is allowed in addition
    edge_quantile: float = 0.75  # of the gradients, above which pixels are used to measure shake

    # In a crowd, some people always sit or stand still, so a smaller change is not reported
    crowd_region_count: int = 6  # of moving regions in a zone, from which it is crowded
    min_crowd_strength: float = 0.006  # of a change there: its fraction of the frame, times its difference

    # Tracked objects
    max_object_count: int = 32  # in one view
    colour_distance_weight: float = 0.2  # of differences, relative to gradients, in the distance between patches
    state_distance_ratio: float = 0.7  # of the distances to two states of a patch, for the nearer one to apply
    restored_dissimilarity: float = 0.75  # to the old edges, which may have been in another light
    unobserved_restored_ratio: float = 0.4  # the same, for an object that was put right out of sight
    same_object_fraction: float = 0.5  # of a region that must lie within an object's patch to be a part of it


OBJECTS: Final = ObjectConfig()
