"""The model of an environment of varied images, with calibrated tests on blocks of them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from math import inf
from typing import ClassVar, Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from typica_models.detection.affinity import trim_to_change_point
from typica_models.detection.cell_range import CellMask, CellRangeModel
from typica_models.detection.config import TRACKER
from typica_models.detection.diagnosis import Diagnosis, compare_appearance
from typica_models.detection.drift.calibration import estimate_degrees_of_freedom
from typica_models.detection.drift.config import DRIFT
from typica_models.detection.drift.density import StudentDensities
from typica_models.detection.drift.gaussian import Gaussian, WhitenedWindows
from typica_models.detection.drift.novelty import NoveltyModel
from typica_models.detection.layout import (
    FEATURES,
    VECTOR,
    Doubles,
    Floats,
    QuantizedRows,
    compute_hash_order,
    dequantize_rows,
    quantize_rows,
    split_blocks,
)
from typica_models.detection.model import (
    AffinityFunction,
    ChangeContext,
    EnvironmentModel,
    ModelUpdate,
    ScoredStep,
    ScoringContext,
    Transition,
)
from typica_models.detection.steps import Step, StepWindow, cache_per_window
from typica_models.tails import compute_chi_square_surprise, convert_z_to_surprise
from typica_models.verdict import ChangeCause


class DriftModel(Struct, frozen=True, tag="Population"):
    """Implements `EnvironmentModel`, which documents the shared methods."""

    cell_range: CellRangeModel = field(name="usual")
    gaussian: Gaussian
    image_count: int = field(name="count")  # in the fit
    novelty: NoveltyModel | None = field(default=None, name="neighbours")  # only with a backbone
    is_enrolled: bool = field(default=False, name="enrolled")

    max_steps_per_pass: ClassVar[int] = DRIFT.max_blocks_per_pass
    min_cusum: ClassVar[float] = TRACKER.surprise_threshold
    chance_misfit_steps: ClassVar[int] = DRIFT.chance_misfit_blocks
    query_field_count: ClassVar[int] = 0
    needs_samples: ClassVar[bool] = True

    @classmethod
    def fit(cls, rows: Floats, cell_mask: CellMask, is_enrolled: bool = False) -> Self:
        cell_range = CellRangeModel.fit(rows[-DRIFT.cell_range_images :], cell_mask, DRIFT.cell_range_quantile)
        features = rows[:, FEATURES]
        novelty = NoveltyModel.fit(features) if features.size else None
        return cls(cell_range, Gaussian.fit(rows[:, VECTOR]), len(rows), novelty, is_enrolled)

    @classmethod
    def fit_enrolled(cls, window: StepWindow, samples: Sequence[QuantizedRows] = ()) -> ModelUpdate:
        """Fits an enrolled model to `samples` and `window`, whatever the order of their images."""
        rows = np.concatenate([*samples, quantize_rows(window.rows)])
        rows = rows[compute_hash_order(rows)[: DRIFT.max_fit_images]]
        return ModelUpdate(cls.fit(dequantize_rows(rows), window.cell_mask, is_enrolled=True), rows, drops_samples=True)

    @property
    def opened_by(self) -> ChangeCause:
        return ChangeCause.CONTENT

    @property
    def drops_samples_on_exit(self) -> bool:
        return self.image_count >= DRIFT.exit_fit_images and not self.is_enrolled

    @property
    def _next_fit_image_count(self) -> int:
        grown_count = max(self.image_count + TRACKER.block_images, round(self.image_count * DRIFT.refit_growth_ratio))
        return min(DRIFT.max_fit_images, grown_count)

    @property
    def _measured_autocorrelation(self) -> float:
        """Without the prior."""
        return max(0.0, self.gaussian.direction_null.autocorrelation - DRIFT.prior_autocorrelation / self.image_count)

    # Scoring

    @classmethod
    def build_affinity_function(cls, models: Sequence[Self]) -> AffinityFunction:
        """Its log odds are 0 for the likeliest of `models`."""
        densities = StudentDensities.from_gaussians([model.gaussian for model in models])

        def compute_affinity(window: StepWindow) -> Floats:
            log_densities = densities.compute_log_densities(window.rows[:, VECTOR])
            return np.asarray(log_densities - log_densities.max(1, keepdims=True))

        return compute_affinity

    @cache_per_window
    def _whiten_window(self, window: StepWindow) -> WhitenedWindows:
        return self.gaussian.whiten_windows(window.rows[None, :, VECTOR])

    def score_images(self, window: StepWindow) -> tuple[Doubles, Doubles]:
        if self.novelty:
            z_scores = self.novelty.compute_z_scores(window.rows[:, FEATURES])
        else:
            z_scores = self._whiten_window(window).z_scores[0]
        surprises = convert_z_to_surprise(z_scores)
        return surprises, -np.expm1(-surprises)

    def compute_surprise(self, window: StepWindow) -> float:
        return self.gaussian.compute_surprise(self._whiten_window(window))

    def compute_heat_map(self, window: StepWindow) -> Floats:
        return self.cell_range.compute_heat_map(window.rows[0], window.cell_mask)

    def diagnose_change(self, window: StepWindow) -> Diagnosis:
        return Diagnosis.from_findings(compare_appearance(self.cell_range, window.median_row[0]))

    # Tracking

    def find_step_end(self, clock_ms: Sequence[int], start: int, previous_end_ms: int, buffered_count: int) -> int:
        return start + TRACKER.block_images - buffered_count

    def count_typical_images(self, batch: StepWindow, indices: range) -> int:
        return 0

    def score_steps(self, steps: Sequence[Step], context: ScoringContext) -> Iterator[ScoredStep]:
        """Also tests the moving average of the headings, which detects shifts too slight for any one block."""
        blocks = split_blocks(StepWindow(steps, context.options.ignore).rows[:, VECTOR], TRACKER.block_images)
        surprises, headings = self.gaussian.test_windows(self.gaussian.whiten_windows(blocks))
        null = self.gaussian.direction_null
        measured_margin = DRIFT.heading_autocorrelation_weight * self._measured_autocorrelation
        null = null._replace(autocorrelation=null.autocorrelation + DRIFT.heading_autocorrelation + measured_margin)
        effective_image_count = TRACKER.block_images * (2 * DRIFT.heading_average_blocks - 1)
        mean_heading = np.zeros_like(headings[0]) if context.mean_heading is None else context.mean_heading
        for step, surprise, heading in zip(steps, surprises, headings, strict=True):
            squared_norm = float(mean_heading @ mean_heading)
            if float(heading @ mean_heading) >= squared_norm * DRIFT.heading_agreement:  # so it ends with the shift
                surprise = max(surprise, null.compute_surprise(squared_norm, effective_image_count))
            mean_heading = mean_heading + (heading - mean_heading) / DRIFT.heading_average_blocks
            if surprise >= TRACKER.surprise_threshold and not context.options.inspect:
                step = context.attach_field(step)  # the new images may be a fixed camera's
            yield ScoredStep(replace(step, surprise=surprise), surprise - DRIFT.allowance_nats, mean_heading)

    def compute_pending_surprise(self, pending: StepWindow, cusum: float, unopened_surprise: float | None) -> float:
        return cusum

    def _select_stationary_suffix(self, window: StepWindow) -> StepWindow:
        """Returns the blocks after the last change point."""
        while len(window.rows) >= 2 * TRACKER.block_images and (index := self._find_change_point(window)):
            window = window[index:]
        return window

    def _find_change_point(self, window: StepWindow) -> int:
        """Returns the index of the block at which the mean changes most significantly, or 0 if it does not."""
        vectors = window.rows[:, VECTOR]
        differences = np.diff(vectors, axis=0)
        scale = np.sqrt(np.square(differences).mean(0) / 2 + DRIFT.min_deviation**2)
        sums = split_blocks((vectors - self.gaussian.mean) / scale, TRACKER.block_images).sum(1).cumsum(0)
        early_counts = TRACKER.block_images * np.arange(1, len(sums))
        late_counts = len(vectors) - early_counts
        early_means, late_means = sums[:-1] / early_counts[:, None], (sums[-1] - sums[:-1]) / late_counts[:, None]
        squared_gaps, variances = np.square(early_means - late_means).mean(1), 1 / early_counts + 1 / late_counts
        degrees_of_freedom = estimate_degrees_of_freedom(differences[-DRIFT.split_freedom_images :: 2] / scale)
        ratios = (squared_gaps / variances).tolist()
        surprises = np.array([compute_chi_square_surprise(ratio, degrees_of_freedom) for ratio in ratios])
        min_gaps = DRIFT.min_split_fraction * np.minimum(np.square(late_means).mean(1), 1)
        surprises[squared_gaps - variances < min_gaps] = 0
        is_significant = surprises.max() > TRACKER.surprise_threshold + DRIFT.split_margin_nats
        return 1 + int(surprises.argmax()) if is_significant else 0

    def find_confirmed_change(self, pending: StepWindow) -> StepWindow:
        """A change is confirmed if its stationary suffix persists, and the shift has stopped growing."""
        change = self._select_stationary_suffix(pending)
        if len(change.rows) < DRIFT.min_shift_images and len(pending.rows) > DRIFT.max_shift_images:
            change = pending[-DRIFT.max_shift_images // TRACKER.block_images :]  # the new state is not stationary
        return change if self.rejects_window(change) and self._has_plateau(pending, len(change)) else pending[:0]

    def _has_plateau(self, pending: StepWindow, final_block_count: int) -> bool:
        """A ramp is stationary in every short stretch, so this compares thirds of the whole path of the shift."""
        blocks = split_blocks(pending.rows[:, VECTOR], TRACKER.block_images)
        path = np.array([self.gaussian.compute_shift_distance(block) for block in blocks])
        path = path[np.argmax(path > np.median(path[-final_block_count:]) / DRIFT.path_start_divisor) :]
        third = len(path) // 3
        if third < DRIFT.min_path_third_blocks:
            return True
        return bool(np.median(path[-2 * third : -third]) >= DRIFT.plateau_ratio * np.median(path[-third:]))

    def plan_transition(self, pending: StepWindow, change: StepWindow, context: ChangeContext) -> Transition | None:
        return Transition(change)

    # Comparing environments

    def select_return_candidates(
        self, pending: StepWindow, own_index: int, rank_environments: Callable[[StepWindow], list[int]]
    ) -> tuple[list[int], StepWindow]:
        """Only the environments that rank above this one are candidates."""
        latest = self._select_stationary_suffix(pending)[-TRACKER.max_match_steps :]
        ranking = rank_environments(latest if len(latest) >= DRIFT.min_ranking_blocks else pending[-1:])
        return list(takewhile(lambda index: index != own_index, ranking)), latest

    def match_window(self, pending: StepWindow, latest: StepWindow, current: EnvironmentModel) -> StepWindow:
        """A few images could come from a similar environment, so they must fit well. More images may fit worse."""
        images = StepWindow([trim_to_change_point(current, self, latest)], pending.ignore)
        if len(images.rows) < DRIFT.min_return_images:
            return pending[:0]
        max_surprise = min(
            DRIFT.return_surprise_nats + len(images.rows) / DRIFT.return_images_per_nat,
            current.compute_surprise(images) - DRIFT.return_margin_nats,
        )
        return latest if self.compute_surprise(images) < max_surprise else pending[:0]

    def rejects_window(self, window: StepWindow) -> bool:
        """The smaller the shift, the more images it needs."""
        vectors, threshold = window.rows[:, VECTOR], TRACKER.surprise_threshold
        if len(vectors) < DRIFT.min_shift_images:
            return False
        if (surprise := self.compute_surprise(window)) < DRIFT.clear_shift_surprise_ratio * threshold:
            return surprise > threshold and len(vectors) >= DRIFT.max_shift_images
        early_effect, late_effect = (self.gaussian.compute_effect_size(half) for half in np.array_split(vectors, 2))
        # The surprise already includes the prior's margin, so it is removed from the effect size.
        effect = self.gaussian.compute_effect_size(vectors) + (DRIFT.prior_autocorrelation - 1) / self.image_count
        extra_ratio = min(
            self._measured_autocorrelation / DRIFT.doubling_autocorrelation, DRIFT.max_extra_evidence_ratio
        )
        evidence_per_image = effect * self.gaussian.direction_null.degrees_of_freedom
        min_image_count = min(DRIFT.max_shift_images, DRIFT.shift_evidence * (1 + extra_ratio) / evidence_per_image)
        return early_effect >= late_effect * DRIFT.plateau_effect_ratio and len(vectors) >= min_image_count

    def is_better_match(self, window: StepWindow, current: EnvironmentModel) -> bool:
        return False

    def compute_edge_similarity(self, window: StepWindow) -> float:
        return -inf

    def compute_condition_distance(self, window: StepWindow) -> float:
        return inf

    # Learning

    def learn_step(
        self, window: StepWindow, is_inlier: bool, samples: Sequence[QuantizedRows], ms_since_refresh: int
    ) -> ModelUpdate:
        return self._add_sample(window.steps[0].rows, samples, window.cell_mask) if is_inlier else ModelUpdate(self)

    def _add_sample(self, rows: QuantizedRows, samples: Sequence[QuantizedRows], cell_mask: CellMask) -> ModelUpdate:
        """Refits once enough images have accumulated. A model without `samples` is final."""
        if not samples:
            return ModelUpdate(self)
        if sum(map(len, samples)) + len(rows) < self._next_fit_image_count:
            return ModelUpdate(self, rows)
        # An empty sample, migrated from format 1, has fewer columns.
        model = self.fit(dequantize_rows(np.concatenate([*filter(len, samples), rows])), cell_mask)
        is_final = model.image_count >= model._next_fit_image_count
        return ModelUpdate(model, drops_samples=True) if is_final else ModelUpdate(model, rows)

    def enrol_images(self, window: StepWindow, samples: Sequence[QuantizedRows]) -> ModelUpdate:
        if self.is_enrolled:
            return self.fit_enrolled(window, samples)
        return self._add_sample(quantize_rows(window.rows), samples, window.cell_mask)

    def widen_range(self, window: StepWindow) -> Self:
        return self
