"""The tuned constants that apply to every kind of environment. `camera` and `drift` have their own.

A surprise is -log p, in nats. A magnitude is the size of a change in multiples of its threshold.
"""

from math import log
from typing import Final

from msgspec import Struct

from typica_models.detection.persistence import PersistenceFilter


class TrackerConfig(Struct, frozen=True):
    # Steps
    block_images: int = 16  # per step of a drift model: fewer react sooner, more cost less and average out more noise
    initial_images: int = 16  # to which a stream's first environment is fitted
    min_new_content_images: int = 64  # that open an environment of unrelated content
    enrolment_field_count: int = 32  # structure tensor fields computed per batch of enrolled images
    max_pending_steps: int = 60  # whose images wait for a decision
    max_lookback_images: int = 1024  # how far back a span or a top image can lie, and so what a caller must buffer

    # The CUSUM
    surprise_threshold: float = -log(0.001)  # nats from which a step is a misfit, whatever `false_alarm_rate` is
    cusum_gain: float = 0.8  # with no shift, P(CUSUM > h) < exp(-gain × h); the root of exp(-allowance × x) = 1 - x
    cusum_cap_margin: float = 0.5  # nats over the threshold: the cap lets an alarm end with the first steps that fit
    outlier_margin: float = 2.0  # nats over the threshold from which a step and its neighbours are never confirmed
    gradual_surprise_ratio: float = 1.15**3  # to the threshold, below which a first misfit marks a gradual change
    steps_per_tolerated_fit: int = 4  # a persistent change may hold one step that fits in each group of this many
    reclassification: PersistenceFilter = PersistenceFilter(11.0, 4)  # of a change that cannot open an environment

    # Matching and reporting
    candidate_count: int = 3  # environments that get the full test, after all are ranked by affinity
    max_match_steps: int = 16  # the latest steps that are compared with other environments
    change_point_log_odds_limit: float = 2.0  # per image, so that no single image decides a change point
    max_atypicality_images: int = 256  # the latest images of a batch that its atypicality covers
    diagnosis_steps: int = 4  # the latest pending steps that give an atypical verdict its causes
    top_image_count: int = 5  # per switch
    unhealthy_surprise_ratio: float = 2.0  # to the alarm threshold: the minimum surprise of a blank or frozen feed
    inlier_heat_scale: float = 0.45  # factor on the heat map of an image whose anomaly score is under 1

    # The clock and the feed's health
    min_image_ms: int = 33  # the minimum duration of an image with a capture time
    undated_image_ms: int = 100  # the minimum duration of an image without one
    blank_contrast: float = 4 / 255  # range of luma in 0..1: more detects noisier lens caps, less accepts darker nights
    blank_feed: PersistenceFilter = PersistenceFilter(5.0, 3)  # in images; longer than a hand covers a lens
    frozen_feed: PersistenceFilter = PersistenceFilter(40.0, 3)  # in repeats; longer than a codec repeats a still image
    slow_source_timeout_ratio: int = 2  # of a slow source's frozen timeout to its latest interval between new frames


class AppearanceConfig(Struct, frozen=True):
    """For the grids of light, detail and colour. Lower thresholds detect fainter changes, and more weather."""

    light_threshold: float = 0.35  # log ratio
    colour_threshold: float = 0.15  # log ratio
    detail_threshold: float = 0.6  # log ratio
    content_threshold: float = 0.75  # distance between a backbone's unit vectors; a nearby person causes about 1

    min_visible_fraction: float = 0.9  # of a cell, relative to the most visible cell, for it not to be ignored
    grey_spread: float = 0.008  # standard deviation of the log colour ratios below which an image is grey
    colour_spread_ratio: float = 3.0  # to `grey_spread`, above which an image has colour
    featureless_quantile: float = 1 / 8  # of cells left out at each end of the range of detail, such as a clock's
    outlier_cell_fraction: float = 0.35  # of cells out of range that make an outlier: more than a passer-by covers
    heat_floor: float = 0.75  # magnitude up to which a cell of the heat map is 0

    # Partial occlusion
    unoccluded_gain_spread: float = 0.5  # magnitude within which unoccluded cells share one gain
    max_exposure_gain: float = 2.0  # magnitude of the largest gain that auto-exposure explains

    # The affinity of a single frame
    affinity_scale: float = 20.0  # log odds per unit of magnitude
    affinity_max_deviation: float = 1.5  # magnitude at which one cell's deviation is clipped
    affinity_condition_divisor: float = 3.0  # ratio of the weight of the cells to that of the global conditions

    # Causes
    cause_threshold: float = 0.4  # magnitude from which a cause is named: less names more side effects
    rearranged_correlation: float = 0.6  # of the grids of light, below which the content may have changed
    rearranged_light_change: float = 0.4 * 0.35 / 2  # mean log ratio per cell above which it then has


TRACKER: Final = TrackerConfig()
APPEARANCE: Final = AppearanceConfig()
