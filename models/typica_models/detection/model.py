"""The interface between the tracker and the model of one environment. `camera` and `drift` implement it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple, Protocol, Self

from typica_models.detection.cell_range import CellRangeModel
from typica_models.detection.diagnosis import Diagnosis
from typica_models.detection.layout import Doubles, Floats, QuantizedRows
from typica_models.detection.options import TrackerOptions
from typica_models.detection.steps import Step, StepWindow
from typica_models.verdict import ChangeCause

type AffinityFunction = Callable[[StepWindow], Floats]
"""Returns (images, environments) log odds."""


class ScoringContext(NamedTuple):
    options: TrackerOptions
    models: Iterable[EnvironmentModel]  # of every environment that the stream may be in
    mean_heading: Floats | None  # from the previous `ScoredStep`
    attach_field: Callable[[Step], Step]  # computes the structure tensor field of a step's last image


class ScoredStep(NamedTuple):
    step: Step  # with its `surprise` set
    evidence: float  # nats to add to the CUSUM; negative if the step fits
    mean_heading: Floats | None  # a moving average that the tracker stores for the model


class ChangeContext(NamedTuple):
    models: Iterable[EnvironmentModel]  # of every environment
    stream_ms: int  # the stream's clock
    is_gradual: bool  # the first misfit was only slightly above the threshold
    was_opened_gradually: bool  # the current environment was opened by a gradual change, which may not have ended


class Transition(NamedTuple):
    """What a confirmed change leads to."""

    window: StepWindow  # the images of the new state
    cause: ChangeCause = ChangeCause.CONTENT
    fit_model: Callable[[], EnvironmentModel] | None = None  # None for unrelated content, of either kind of model
    is_in_place: bool = False  # the new model replaces the current one, and no environment opens


class ModelUpdate(NamedTuple):
    """A new model, and the edit to the samples that are stored for its next fit."""

    model: EnvironmentModel
    new_sample: QuantizedRows | None = None
    drops_samples: bool = False  # applied before `new_sample` is added
    is_refresh: bool = False  # restarts `ms_since_refresh`


class EnvironmentModel(Protocol):
    """Immutable. A surprise is -log p in nats, or a magnitude on the same scale."""

    max_steps_per_pass: ClassVar[int]  # that `score_steps` accepts; all but the first are blocks
    min_cusum: ClassVar[float]  # nats from which the tracker looks for a confirmed change
    chance_misfit_steps: ClassVar[int]  # before a change, that do not move its start back
    query_field_count: ClassVar[int]  # structure tensor fields that `compute_surprise` needs in a query
    needs_samples: ClassVar[bool]  # whether the images of the first fit are stored for the next

    @property
    def cell_range(self) -> CellRangeModel: ...

    @property
    def is_enrolled(self) -> bool:
        """Whether a user chose its images. Streamed images never alter such a model."""

    @property
    def opened_by(self) -> ChangeCause:
        """The main cause of the change that opened the environment."""

    @property
    def drops_samples_on_exit(self) -> bool:
        """Whether the fit becomes final when the stream leaves the environment."""

    # Scoring

    @classmethod
    def build_affinity_function(cls, models: Sequence[Self]) -> AffinityFunction:
        """Returns a function that scores single images against all `models` of this class at once."""

    def score_images(self, window: StepWindow) -> tuple[Doubles, Doubles]:
        """Returns each image's surprise and percentile."""

    def compute_surprise(self, window: StepWindow) -> float:
        """Returns the surprise of `window` as a set, whatever its order."""

    def compute_heat_map(self, window: StepWindow) -> Floats:
        """Returns (GRID_SIZE, GRID_SIZE) in 0..1: where the one image of `window` differs."""

    def diagnose_change(self, window: StepWindow) -> Diagnosis: ...

    # Tracking

    def find_step_end(self, clock_ms: Sequence[int], start: int, previous_end_ms: int, buffered_count: int) -> int:
        """Returns the index after the last image of the step that continues at `start`. It may exceed the batch."""

    def count_typical_images(self, batch: StepWindow, indices: range) -> int:
        """Returns how many of the first `indices` can be confirmed before their step ends."""

    def score_steps(self, steps: Sequence[Step], context: ScoringContext) -> Iterator[ScoredStep]: ...

    def compute_pending_surprise(self, pending: StepWindow, cusum: float, unopened_surprise: float | None) -> float:
        """Returns the evidence in `pending`, as a surprise. `unopened_surprise` is that of a confirmed change."""

    def find_confirmed_change(self, pending: StepWindow) -> StepWindow:
        """Returns the suffix of `pending` that confirms a change, or an empty window."""

    def plan_transition(self, pending: StepWindow, change: StepWindow, context: ChangeContext) -> Transition | None:
        """`change` is the result of `find_confirmed_change`. Returns None to keep waiting."""

    # Comparing environments

    def select_return_candidates(
        self, pending: StepWindow, own_index: int, rank_environments: Callable[[StepWindow], list[int]]
    ) -> tuple[list[int], StepWindow]:
        """Returns the other environments to test for a return, and the latest steps that agree with each other."""

    def match_window(self, pending: StepWindow, latest: StepWindow, current: EnvironmentModel) -> StepWindow:
        """Returns the suffix of `pending` that confirms a return from `current`, or an empty window."""

    def rejects_window(self, window: StepWindow) -> bool:
        """Whether `window`, which `match_window` did not match, is also too long to be this environment's outliers."""

    def is_better_match(self, window: StepWindow, current: EnvironmentModel) -> bool:
        """Whether the edges in `window` match this environment clearly better than `current`."""

    def compute_edge_similarity(self, window: StepWindow) -> float:
        """Returns the correlation with the environment's fixed edges; -inf if it has none."""

    def compute_condition_distance(self, window: StepWindow) -> float:
        """Returns the distance from its fixed light and colour, where 1 is the limit; inf if they are not fixed."""

    # Learning

    def learn_step(
        self, window: StepWindow, is_inlier: bool, samples: Sequence[QuantizedRows], ms_since_refresh: int
    ) -> ModelUpdate:
        """`window` is one step that was no lasting change. `is_inlier` is False in and beside a short anomaly."""

    def enrol_images(self, window: StepWindow, samples: Sequence[QuantizedRows]) -> ModelUpdate:
        """Adds images that a user chose, in any order."""

    def widen_range(self, window: StepWindow) -> Self:
        """Returns a model to which single images like those of `window` are no outliers, if that needs no refit."""
