"""The model of an environment that a fixed camera sees: one background under a range of light and colour.

A magnitude is the size of a change in multiples of its threshold. Its surprise is `surprise_threshold` × magnitude².
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from statistics import median_high
from typing import ClassVar, Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from typica_models.detection.camera import changes
from typica_models.detection.camera.background import BackgroundDifference, BackgroundModel
from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.edges import compute_bounding_box, convert_tiles_to_cells
from typica_models.detection.camera.frame_checks import are_tiles_bare, has_stable_conditions
from typica_models.detection.camera.lost_edges import has_lost_contrast, is_hidden_by_fog, is_rearranged
from typica_models.detection.cell_range import CellRangeModel, compare_colour_presence, compute_condition_distances
from typica_models.detection.config import TRACKER
from typica_models.detection.diagnosis import Diagnosis, compare_appearance
from typica_models.detection.layout import Doubles, Floats, QuantizedRows
from typica_models.detection.model import (
    AffinityFunction,
    ChangeContext,
    EnvironmentModel,
    ModelUpdate,
    ScoredStep,
    ScoringContext,
    Transition,
)
from typica_models.detection.persistence import PersistenceFilter
from typica_models.detection.steps import Step, StepWindow, cache_per_window
from typica_models.verdict import ChangeCause


class CameraModel(Struct, frozen=True, tag="Scene"):
    """Implements `EnvironmentModel`, which documents the shared methods."""

    cell_range: CellRangeModel = field(name="usual")
    recent_scores: Floats = field(name="scores")  # anomaly scores, for percentiles
    background: BackgroundModel | None = field(default=None, name="sight")  # format 1 has none: set at the next visit
    opened_by: ChangeCause = ChangeCause.NONE
    condition_range: float = field(default=CAMERA.condition_range, name="reach")
    is_enrolled: bool = field(default=False, name="enrolled")

    max_steps_per_pass: ClassVar[int] = 1
    min_cusum: ClassVar[float] = 0.0
    chance_misfit_steps: ClassVar[int] = 0
    query_field_count: ClassVar[int] = CAMERA.query_field_count
    needs_samples: ClassVar[bool] = False

    @classmethod
    def fit(
        cls,
        window: StepWindow,
        min_shake_variance: float = 0.0,
        opened_by: ChangeCause = ChangeCause.NONE,
        is_enrolled: bool = False,
    ) -> Self:
        cell_range, condition_range = CellRangeModel.fit(window.rows, window.cell_mask), CAMERA.condition_range
        if is_enrolled:
            distances = compute_condition_distances(cell_range.reference, window.rows, window.cell_mask)
            condition_range += float(distances.max())
        scores = cell_range.compute_anomaly_scores(window.rows[-CAMERA.score_history_count :], window.cell_mask)
        background = BackgroundModel.fit(window.tensor_fields, window.ignore, min_shake_variance)
        return cls(cell_range, scores, background, opened_by, condition_range, is_enrolled)

    @property
    def drops_samples_on_exit(self) -> bool:
        return False

    @property
    def is_shaky(self) -> bool:
        return self.background is not None and self.background.is_shaky

    @property
    def has_stable_edges(self) -> bool:
        return self.background is not None and self.background.has_stable_edges

    # Scoring

    @classmethod
    def build_affinity_function(cls, models: Sequence[Self]) -> AffinityFunction:
        """Its log odds are above 0, and so above every drift model's, for the frames that are typical of a model."""
        ranges = [model.cell_range for model in models]
        return lambda window: np.array([cells.compute_affinity(window.rows, window.cell_mask) for cells in ranges]).T

    @cache_per_window
    def _compute_anomaly_scores(self, window: StepWindow) -> Floats:
        return self.cell_range.compute_anomaly_scores(window.rows, window.cell_mask)

    @cache_per_window
    def compute_median_anomaly_score(self, window: StepWindow) -> float:
        return float(self.cell_range.compute_anomaly_scores(window.median_row, window.cell_mask)[0])

    @cache_per_window
    def compare_background(self, window: StepWindow) -> BackgroundDifference:
        if not self.background:
            return BackgroundDifference()
        return self.background.compute_difference(window.tensor_fields, window.ignore)

    def score_images(self, window: StepWindow) -> tuple[Doubles, Doubles]:
        scores = self._compute_anomaly_scores(window).astype(np.float64)
        percentiles = np.sort(self.recent_scores).searchsorted(scores) / len(self.recent_scores)
        return TRACKER.surprise_threshold * scores**2, percentiles

    def compute_surprise(self, window: StepWindow) -> float:
        magnitude: float = median_high(self._compute_anomaly_scores(window).tolist())
        if len(window.tensor_fields) >= CAMERA.min_query_fields:
            magnitude = max(magnitude, self.compare_background(window).max_magnitude)
        elif window.tensor_fields:
            difference = self.compare_background(window)
            displacement = difference.displacement / (CAMERA.single_frame_shake if self.is_shaky else 1)
            magnitude = max(magnitude, displacement, difference.occlusion / CAMERA.single_frame_occlusion)
        return TRACKER.surprise_threshold * magnitude**2

    def compute_heat_map(self, window: StepWindow) -> Floats:
        heat_map = self.cell_range.compute_heat_map(window.rows[0], window.cell_mask)
        difference = self.compare_background(window)
        if difference.displacement >= (CAMERA.single_frame_shake if self.is_shaky else 1):
            cells = window.cell_mask
        elif difference.occlusion >= CAMERA.single_frame_occlusion:
            cells = convert_tiles_to_cells(difference.lost_tiles) & window.cell_mask
        else:
            return heat_map
        return np.asarray(np.maximum(heat_map, cells.reshape(heat_map.shape)))

    @cache_per_window
    def compute_condition_distance(self, window: StepWindow) -> float:
        reference, row = self.cell_range.reference, window.median_row
        distance = float(compute_condition_distances(reference, row, window.cell_mask)[0]) / self.condition_range
        return distance + bool(compare_colour_presence(reference, row[0])) * CAMERA.recolouring_distance

    def _compute_max_magnitude(self, window: StepWindow) -> float:
        if self.background:
            structure_magnitude = self.compare_background(window).max_magnitude
        else:
            structure_magnitude = CAMERA.no_background_score_weight * self.compute_median_anomaly_score(window)
        return max(self.compute_condition_distance(window), structure_magnitude)

    def compute_step_score(self, window: StepWindow) -> float:
        """Returns a surprise. A jump out of the cells' ranges counts from a smaller change than a gradual one."""
        is_jump = window.steps[-1].seconds < CAMERA.jump_step_seconds
        jump_magnitude = self.compute_median_anomaly_score(window) if is_jump else 0
        return TRACKER.surprise_threshold * max(self._compute_max_magnitude(window), jump_magnitude) ** 2

    @cache_per_window
    def diagnose_change(self, window: StepWindow) -> Diagnosis:
        findings = compare_appearance(self.cell_range, window.median_row[0])
        if not self.background or len(window.tensor_fields) < len(window):
            return Diagnosis.from_findings(findings)
        difference = self.compare_background(window)
        if difference.displacement >= 1:
            return Diagnosis((ChangeCause.MOVED,), difference.movement)
        is_hidden = self._is_hidden(window, findings[ChangeCause.DARKER])
        if is_hidden and not is_hidden_by_fog(self.cell_range, window, difference):
            return Diagnosis((ChangeCause.BLOCKED,), box=compute_bounding_box(difference.lost_tiles))
        # Focus is comparable only in similar light.
        is_comparable = self.compute_condition_distance(window) <= 1 and not difference.is_unrecognisable
        is_softer = is_comparable and (difference.focus < -1 or findings[ChangeCause.SOFTER])
        is_sharper = is_comparable and (difference.focus > 1 or findings[ChangeCause.SHARPER])
        findings[ChangeCause.SOFTER] = is_softer
        findings[ChangeCause.SHARPER] = is_sharper and not findings[ChangeCause.NOISIER]
        findings[ChangeCause.CONTENT] = difference.is_unrecognisable and not findings[ChangeCause.INFRARED]
        is_hazy = has_lost_contrast(self.cell_range, window) if is_softer else is_hidden
        return Diagnosis.from_findings({ChangeCause.HAZY: is_hazy, ChangeCause.SOFTER: is_softer} | findings)

    def _is_hidden(self, window: StepWindow, is_darker: bool) -> bool:
        """Whether a cover or fog hides the view, or a large region of it."""
        difference, row, cell_mask = self.compare_background(window), window.median_row, window.cell_mask
        if not difference.is_unrecognisable:  # an object hides one region, and leaves another lit as before
            min_occlusion = CAMERA.relit_occlusion_magnitude if self.compute_condition_distance(window) > 1 else 1
            return (
                difference.occlusion > min_occlusion
                and self.cell_range.has_unchanged_region(row[0], cell_mask, CAMERA.unoccluded_cell_fraction)
                and not is_rearranged(self.cell_range, window, difference)
            )
        # Nightfall also removes every edge, but gradually. Other content has edges of its own.
        is_short_step = window.steps[-1].seconds < CAMERA.nightfall_step_seconds
        is_sudden = is_short_step and self.cell_range.compute_excess(row, cell_mask)[0][0] > 1
        if is_darker and not is_sudden:
            return False
        return are_tiles_bare(window, difference.lost_tiles) and has_stable_conditions(window)

    # Tracking

    def find_step_end(self, clock_ms: Sequence[int], start: int, previous_end_ms: int, buffered_count: int) -> int:
        return 1 + bisect_left(clock_ms, previous_end_ms + CAMERA.step_ms, start)

    def count_typical_images(self, batch: StepWindow, indices: range) -> int:
        scores = self._compute_anomaly_scores(batch.select_images(indices)).tolist()
        return next((index for index, score in enumerate(scores) if score > CAMERA.buffering_score), len(scores))

    def score_steps(self, steps: Sequence[Step], context: ScoringContext) -> Iterator[ScoredStep]:
        threshold = TRACKER.surprise_threshold
        for step in map(context.attach_field, steps):
            window = StepWindow([step], context.options.ignore)
            surprise = self.compute_step_score(window)
            # The removal of a cover loses no edges, so it shows only as a better match with another environment.
            if surprise < threshold and any(model.is_better_match(window, self) for model in context.models):
                surprise = CAMERA.outmatched_surprise_ratio * threshold
            # The surprise measures the size of a change, and small changes do not add up to a large one.
            evidence = threshold if surprise >= threshold else -threshold
            yield ScoredStep(replace(step, surprise=surprise), evidence, context.mean_heading)

    def compute_pending_surprise(self, pending: StepWindow, cusum: float, unopened_surprise: float | None) -> float:
        """Unconfirmed misfits count only after they have outlasted every filter that could confirm them."""
        if unopened_surprise is not None:
            return unopened_surprise
        suffix = pending.select_persistent_suffix(CAMERA.unconfirmed_alarm)
        return self.compute_surprise(suffix) if suffix else 0.0

    def find_confirmed_change(self, pending: StepWindow) -> StepWindow:
        return changes.find_confirmed_change(self, pending)

    def plan_transition(self, pending: StepWindow, change: StepWindow, context: ChangeContext) -> Transition | None:
        return changes.plan_transition(self, pending, change, context)

    # Comparing environments

    def select_return_candidates(
        self, pending: StepWindow, own_index: int, rank_environments: Callable[[StepWindow], list[int]]
    ) -> tuple[list[int], StepWindow]:
        """The ranking ignores edges, so this environment may rank first even after a shift."""
        candidates = [index for index in rank_environments(pending[-1:]) if index != own_index]
        return candidates, pending[-TRACKER.max_match_steps :]

    def match_window(self, pending: StepWindow, latest: StepWindow, current: EnvironmentModel) -> StepWindow:
        max_half_surprise = CAMERA.return_half_surprise_ratio * TRACKER.surprise_threshold
        for persistence in self._select_return_filters(pending.steps[-1].seconds):
            suffix = pending.select_persistent_suffix(persistence)
            if not suffix or len(suffix.tensor_fields) < len(suffix):
                continue
            similarity = CAMERA.return_similarity_ratio * self.compute_edge_similarity(suffix)
            if similarity < current.compute_edge_similarity(suffix):
                continue
            # The condition distance is cheap, and often decides.
            is_near = self.compute_condition_distance(suffix) < 1 and self._compute_max_magnitude(suffix) < 1
            if is_near and all(self.compute_step_score(half) < max_half_surprise for half in suffix.split_in_half()):
                return suffix
        return pending[:0]

    def _select_return_filters(self, step_seconds: float) -> tuple[PersistenceFilter, ...]:
        """A return must last as long as the change that opened the environment had to."""
        if self.opened_by is ChangeCause.BLOCKED or (self.opened_by is ChangeCause.MOVED and self.is_shaky):
            return (CAMERA.slow_return,)
        quick_return = CAMERA.initial_return if self.opened_by is ChangeCause.NONE else CAMERA.quick_return
        if step_seconds > CAMERA.single_frame_return_seconds:
            quick_return = quick_return._replace(min_count=1)
        return quick_return, CAMERA.averaged_return

    def rejects_window(self, window: StepWindow) -> bool:
        return True

    def is_better_match(self, window: StepWindow, current: EnvironmentModel) -> bool:
        if self is current or self.compute_condition_distance(window) >= 1:
            return False
        min_similarity = CAMERA.better_match_ratio * current.compute_edge_similarity(window)
        return self.compute_edge_similarity(window) > min_similarity and self._compute_max_magnitude(window) < 1

    @cache_per_window
    def compute_edge_similarity(self, window: StepWindow) -> float:
        return self.background.compute_similarity(window.mean_field, window.ignore) if self.background else 1.0

    # Learning

    def learn_step(
        self, window: StepWindow, is_inlier: bool, samples: Sequence[QuantizedRows], ms_since_refresh: int
    ) -> ModelUpdate:
        """Outliers are learned too, so that passers-by and dips of the exposure become part of the range."""
        interval = CAMERA.refresh_seconds
        is_refresh = ms_since_refresh >= 1000 * interval or window.steps[0].seconds >= interval
        return ModelUpdate(self._learn_window(window, is_refresh), is_refresh=is_refresh)

    def _learn_window(self, window: StepWindow, is_refresh: bool) -> Self:
        """Between refreshes, a settled model changes only for frames outside its range, which saves writes."""
        if not self.background:
            if window.tensor_fields and window.steps[0].surprise < TRACKER.surprise_threshold:
                return replace(self, background=BackgroundModel.fit(window.tensor_fields, window.ignore))
            return self
        cell_range, rate, rows, cell_mask = self.cell_range, self.background.anchor_rate, window.rows, window.cell_mask
        if not window.tensor_fields or not (is_refresh or rate):
            max_excess = max(excess.max() for excess in cell_range.compute_excess(rows, cell_mask))
            return self.widen_range(window) if max_excess > 1 else self
        new_scores = cell_range.compute_anomaly_scores(rows[:: CAMERA.score_history_stride], cell_mask)
        reference = cell_range.reference  # shorter than a row if it was migrated from format 1
        reference = reference + rate * (window.median_row[0, : len(reference)] - reference)
        decay = CAMERA.range_decay if is_refresh else 0.0
        return replace(
            self,
            cell_range=replace(cell_range, reference=reference).widen_range(rows, cell_mask, decay),
            recent_scores=np.concatenate([self.recent_scores, new_scores])[-CAMERA.score_history_count :],
            background=self.background.learn_field(window.mean_field, window.ignore),
        )

    def enrol_images(self, window: StepWindow, samples: Sequence[QuantizedRows]) -> ModelUpdate:
        return ModelUpdate(self.widen_range(window))

    def widen_range(self, window: StepWindow) -> Self:
        return replace(self, cell_range=self.cell_range.widen_range(window.rows, window.cell_mask))
