"""The tuned constants of patrols. Correlations are whitened, as in `camera.registration`."""

from typing import Final

from msgspec import Struct

from typica_models.detection.persistence import PersistenceFilter


class PatrolConfig(Struct, frozen=True):
    max_presets: int = 64  # every frame is compared with each
    max_shift_cells: int = 4  # of a frame from its preset, for the play of the mount
    max_shake_cells: int = 8  # the same, if the camera shakes; also up to which a stop is no new preset
    template_frame_count: int = 32  # that a preset's template is averaged over
    departure_history_count: int = 5  # per preset, from which its successor and its duration are predicted

    # A stop is a run of frames that match no preset, but each other.
    stop: PersistenceFilter = PersistenceFilter(1.0, 2)  # in frames; anything shorter is the camera moving
    min_stop_correlation: float = 0.08  # of a frame with the earlier ones; rippling water reaches no more than 0.1
    min_stop_evidence: float = 0.25  # the sum of those correlations from which a stop is a preset
    max_stop_drift_cells: int = 1  # from its first frame to the one that confirms it, which excludes a slow pan
    max_stop_light_change: float = 0.05  # median log ratio between frames, where a stop need not have edges

    # No preset is added once none was for this long, in seconds and frames.
    learning: PersistenceFilter = PersistenceFilter(300.0, 64)
    first_cycle_learning: PersistenceFilter = PersistenceFilter(3600.0, 64)  # until the camera returns to a preset


PATROL: Final = PatrolConfig()
