"""The state of a tracker."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct, field
from numpy.typing import NDArray

from typica_models.detection.diagnosis import Diagnosis
from typica_models.detection.health import FeedHealth, StreamClock
from typica_models.detection.layout import Floats
from typica_models.detection.registry import EnvironmentRegistry
from typica_models.detection.steps import Step


class UnopenedChangeState(NamedTuple):
    """The latest classification of a change that `max_environments` keeps from opening an environment."""

    diagnosis: Diagnosis
    start: tuple[int, float]  # position and capture time of its first image
    surprise: float
    classified_ms: int  # the stream's clock at the classification
    step_count: int = 0  # since the classification


class Stop(NamedTuple):
    """Consecutive frames of a patrol that match no preset, but each other. The order of the fields is stored."""

    values: NDArray[Any]  # their mean orientation field while presets are learned; then the latest grid of light
    start_ms: int  # the stream's clock
    frame_count: int = 1
    evidence: float = 0.0  # the sum of each frame's correlation with the earlier ones


class PatrolState(Struct, array_like=True):
    """The order of the fields is stored. Times are readings of the stream's clock. `PresetRouter` mutates a copy."""

    serial: int  # `TrackerOptions.patrol_serial`
    learning_start_ms: int  # when the latest preset was added
    learning_frame_count: int = 0  # since then
    is_learned: bool = False  # no more presets are added
    preset: int | None = None  # the latest that the camera was at
    arrival_ms: int = 0  # at `preset`
    is_scheduled: bool = False  # `preset` was due, and was not recognised
    stop: Stop | None = None


class TrackerState(Struct, array_like=True):
    """The values that change with every batch. The order of the fields is stored. `Segmenter` mutates a copy."""

    image_count: int = 0
    environment: int = 0
    clock: StreamClock = StreamClock()
    feed: FeedHealth = FeedHealth()
    step_end_ms: int = 0  # the stream's clock at the end of the latest step
    refresh_ms: int = 0  # the stream's clock at the latest periodic update of a model
    pending_step_count: int = 0  # of the stored steps; the rest are fragments of the next step
    cusum: float = 0.0  # of the steps' evidence, scaled to read as a surprise
    mean_heading: Floats | None = None  # in the whitened coordinates of the current drift model
    first_misfit: tuple[int, float] | None = None  # position and capture time of the first of the consecutive misfits
    is_gradual: bool = False  # that misfit was only slightly above the threshold
    was_opened_gradually: bool = False  # the current environment was opened by a change that may not have ended
    is_at_limit: bool = False  # a new environment was found, and `max_environments` was reached
    unopened: UnopenedChangeState | None = None
    patrol: PatrolState | None = None  # if set, each preset has its own values of the fields from `refresh_ms` on


class Preset(Struct, frozen=True, array_like=True):
    """A position of a patrol. The order of the fields is stored."""

    environments: tuple[int, ...] = ()
    departures: tuple[tuple[int, int], ...] = ()  # the latest: the next preset, and the ms from arrival to arrival
    state: TrackerState = field(default_factory=TrackerState)
    step_positions: tuple[int, ...] = ()  # its keys in `TrackerSnapshot.steps`
    clock_ms: int = 0  # the time that the camera has spent at it


class PresetTemplate(Struct, frozen=True, eq=False, array_like=True):
    """The mean orientation field of a preset's first frames, each aligned to it. The order of the fields is stored."""

    orientation: NDArray[Any]
    frame_count: int


class TrackerSnapshot(NamedTuple):
    state: TrackerState = TrackerState()
    steps: Mapping[int, Step] = {}  # by the position of their first image
    registry: EnvironmentRegistry = EnvironmentRegistry()
    presets: Mapping[int, Preset] = {}  # by index, from 0
    templates: Mapping[int, PresetTemplate] = {}  # by preset
