"""Online change point detection: cut a stream into steps, accumulate their evidence, and switch environments.

Step boundaries depend only on the stream, so no decision depends on where a batch ends.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from typica_models.detection.affinity import trim_to_change_point
from typica_models.detection.camera.frame_checks import is_fixed_camera
from typica_models.detection.camera.structure_tensor import StructureTensorField
from typica_models.detection.config import TRACKER
from typica_models.detection.diagnosis import Diagnosis
from typica_models.detection.fitting import fit_streamed_model
from typica_models.detection.model import ChangeContext, EnvironmentModel, ModelUpdate, ScoringContext, Transition
from typica_models.detection.options import TrackerOptions
from typica_models.detection.registry import convert_surprise_to_score
from typica_models.detection.state import TrackerSnapshot, UnopenedChangeState
from typica_models.detection.steps import Step, StepWindow
from typica_models.verdict import ChangeCause, Span, Switch, SwitchKind

type FieldGetter = Callable[[int], StructureTensorField]
"""Takes the position of an image of the current batch."""


class Segmenter:
    """A mutable copy of a tracker's snapshot, for one batch. `reserved` are the environments of other presets."""

    def __init__(
        self, snapshot: TrackerSnapshot, options: TrackerOptions, get_field: FieldGetter, reserved: Collection[int] = ()
    ) -> None:
        self.state, self.registry, self.options = copy(snapshot.state), snapshot.registry, options
        self.switches: list[Switch] = []
        self.confirmed_spans: list[Span] = []
        self._get_field, self._reserved = get_field, reserved
        steps, pending_count = list(snapshot.steps.values()), self.state.pending_step_count
        self.pending_steps = steps[:pending_count]  # since the CUSUM was last 0
        self._fragments = steps[pending_count:]  # of the next step
        self._opening_surprise = 0.0  # of the steps that opened an environment in this batch
        if self.state.unopened and (options.expect is not None or not self._is_registry_full):
            self.state.is_at_limit, self.state.unopened = False, None

    @property
    def model(self) -> EnvironmentModel:
        """Of the current environment."""
        return self.registry.models[self.state.environment]

    @property
    def _is_registry_full(self) -> bool:
        return len(self.registry.models) + len(self._reserved) >= self.options.max_environments

    def _make_window(self, steps: Sequence[Step]) -> StepWindow:
        return StepWindow(steps, self.options.ignore)

    def get_pending_window(self) -> StepWindow:
        return self._make_window(tuple(self.pending_steps))

    def take_snapshot(self) -> TrackerSnapshot:
        self.state.pending_step_count = len(self.pending_steps)
        steps = {step.positions.item(0): step for step in self.pending_steps + self._fragments}
        return TrackerSnapshot(self.state, steps, self.registry)

    def compute_accumulated_surprise(self) -> float:
        cusum, unopened = max(self.state.cusum, self._opening_surprise), self.state.unopened
        if self.state.cusum == 0:
            return cusum
        return self.model.compute_pending_surprise(self.get_pending_window(), cusum, unopened and unopened.surprise)

    def enter_environment(self, environment: int, images: Step, detail: str) -> None:
        """Switches to `environment` at the first of `images`, without evidence."""
        kind: SwitchKind = "returned" if environment in self.registry.models else "opened"
        start_position, start_time = images.start
        self.switches.append(Switch(kind, environment, start_position, detail=detail, start_time=start_time))
        self.state.environment, self._fragments = environment, []
        self._reset_evidence()

    # Cutting and scoring steps

    def process_batch(self, batch: StepWindow, clock_ms: Sequence[int]) -> None:
        """`batch` holds one `Step` of usable images, and `clock_ms` the stream's clock at each."""
        (images,), index, image_count = batch.steps, 0, len(clock_ms)
        while index < image_count:
            if not (model := self.registry.models.get(self.state.environment)):
                self._add_initial_image(images[index : index + 1], clock_ms[index])
                index += 1
                continue
            stop = model.find_step_end(clock_ms, index, self.state.step_end_ms, sum(map(len, self._fragments)))
            if not self.pending_steps and not self._fragments and index < stop - 1:
                if typical_count := model.count_typical_images(batch, range(index, stop - 1)):
                    self._confirm_images(images[index : index + typical_count], images.positions.item(stop - 2))
                if (index := index + typical_count) == image_count:
                    return
            if stop > image_count:
                self._fragments.append(images[index:] if index else images)
                return
            block = TRACKER.block_images
            stops = range(stop, min(stop + block * model.max_steps_per_pass, image_count + 1), block)
            steps = [self._join_fragments(images[index:stop]), *(images[start:end] for start, end in pairwise(stops))]
            index = stops[self._process_steps(model, steps, [clock_ms[end - 1] for end in stops]) - 1]

    def _join_fragments(self, last_fragment: Step) -> Step:
        step, self._fragments = Step.concatenate([*self._fragments, last_fragment]), []
        return step

    def _attach_field(self, step: Step) -> Step:
        return replace(step, tensor_field=self._get_field(step.positions.item(-1)))

    def _add_initial_image(self, image: Step, now_ms: int) -> None:
        """The first environment is fitted to the first images, which no model exists to test."""
        step = replace(self._join_fragments(image), seconds=(now_ms - self.state.step_end_ms) / 1000)
        self.state.step_end_ms = now_ms
        self.pending_steps.append(self._attach_field(step))
        if len(self.pending_steps) == TRACKER.initial_images:
            model = fit_streamed_model(self.get_pending_window(), self.options, ChangeCause.NONE)
            self._install_model(model, self.pending_steps)

    def _process_steps(self, model: EnvironmentModel, steps: list[Step], end_times_ms: list[int]) -> int:
        """Scores `steps` in one pass. Returns how many were processed before the current model changed."""
        state, intervals = self.state, pairwise([self.state.step_end_ms, *end_times_ms])
        steps = [
            replace(step, seconds=(end - start) / 1000) for step, (start, end) in zip(steps, intervals, strict=True)
        ]
        models = self.registry.restrict_to_expected(self.options).models.values()
        context = ScoringContext(self.options, models, state.mean_heading, self._attach_field)
        for index, (step, evidence, mean_heading) in enumerate(model.score_steps(steps, context)):
            state.step_end_ms, state.mean_heading = end_times_ms[index], mean_heading
            self._accumulate_evidence(step, evidence)
            if self.model is not model:
                return index + 1
        return len(steps)

    def _accumulate_evidence(self, step: Step, evidence: float) -> None:
        state, threshold = self.state, TRACKER.surprise_threshold
        state.cusum = max(0.0, min(state.cusum + TRACKER.cusum_gain * evidence, threshold + TRACKER.cusum_cap_margin))
        self.pending_steps.append(step)
        if state.cusum == 0:
            self._commit_pending_steps()
            return
        if state.unopened:
            state.unopened = state.unopened._replace(step_count=state.unopened.step_count + 1)
        if evidence < 0:
            state.first_misfit = None
        elif state.first_misfit is None:
            state.first_misfit = step.start
            state.is_gradual = step.surprise < TRACKER.gradual_surprise_ratio * threshold
        if len(self.pending_steps) > TRACKER.max_pending_steps:
            oldest = self._make_window([self.pending_steps.pop(0)])
            if state.is_gradual:  # the images of a gradual change are not outliers
                self._update_model(ModelUpdate(self.model.widen_range(oldest)))
        if evidence > 0 and state.cusum >= self.model.min_cusum:
            self._classify_change(self.get_pending_window())

    def _commit_pending_steps(self) -> None:
        """With the CUSUM at 0, confirms the pending steps, except outliers and their neighbours, and learns."""
        state, steps, max_surprise = self.state, self.pending_steps, TRACKER.surprise_threshold + TRACKER.outlier_margin
        self.pending_steps, state.first_misfit, state.is_at_limit, state.unopened = [], None, False, None
        for index, step in enumerate(steps):
            is_inlier = all(neighbour.surprise < max_surprise for neighbour in steps[max(0, index - 1) : index + 2])
            if is_inlier:
                self._confirm_images(step, steps[-1].positions.item(-1))
            if (model := self.model).is_enrolled:
                continue
            samples, ms_since_refresh = (
                self.registry.get_samples(state.environment),
                state.step_end_ms - state.refresh_ms,
            )
            update = model.learn_step(self._make_window([step]), is_inlier, samples, ms_since_refresh)
            self._update_model(update)
            if update.is_refresh:
                state.refresh_ms = state.step_end_ms
            if update.model is not model:
                state.mean_heading = None  # it was in the coordinates of the previous fit

    # Switching environments

    def _classify_change(self, pending: StepWindow) -> None:
        """A persistent change is a return if a known environment matches it. Otherwise it may open one."""
        state, model = self.state, self.model
        if match := self.registry.restrict_to_expected(self.options).find_return(state.environment, pending):
            environment, suffix = match
            self._switch_environment("returned", environment, self.registry.models[environment], suffix)
        elif self.options.expect is None and self._is_classification_due():
            if not (change := model.find_confirmed_change(pending)):
                return
            models = self.registry.models.values()
            context = ChangeContext(models, state.step_end_ms, state.is_gradual, state.was_opened_gradually)
            if transition := model.plan_transition(pending, change, context):
                self._apply_transition(transition)

    def _is_classification_due(self) -> bool:
        """A change that cannot open an environment may last indefinitely, so it is not classified at every step."""
        if not (unopened := self.state.unopened):
            return True
        return TRACKER.reclassification.is_passed(self.state.step_end_ms - unopened.classified_ms, unopened.step_count)

    def _apply_transition(self, transition: Transition) -> None:
        window, cause, fit_model, is_in_place = transition
        if fit_model is None:
            if not self._is_new_content(window):
                return
            # The first step may straddle the change point, so it is left out of the fit.
            fit_model = partial(fit_streamed_model, window[1:], self.options, cause)
        if is_in_place:
            self._install_model(fit_model(), window.steps)
            return
        surprise = float(np.median([step.surprise for step in window.steps]))
        if self._is_registry_full:
            self._record_unopened_change(window, cause, surprise)
        else:
            self._opening_surprise = surprise
            environment = max((*self.registry.models, *self._reserved)) + 1
            self._switch_environment("opened", environment, fit_model(), window)

    def _is_new_content(self, window: StepWindow) -> bool:
        if len(window.rows) < TRACKER.min_new_content_images:
            return False
        return is_fixed_camera(window) or self.registry.is_rejected_by_others(self.state.environment, window)

    def _record_unopened_change(self, window: StepWindow, cause: ChangeCause, surprise: float) -> None:
        state, diagnosis = self.state, self._diagnose_transition(window, cause)
        start = state.first_misfit or window.steps[0].start
        if previous := state.unopened:
            start = previous.start if previous.diagnosis.main_cause is diagnosis.main_cause else window.steps[0].start
        state.is_at_limit, state.unopened = True, UnopenedChangeState(diagnosis, start, surprise, state.step_end_ms)

    def _diagnose_transition(self, window: StepWindow, target_opened_by: ChangeCause) -> Diagnosis:
        """An occlusion is reported only on entering an occluded environment. Otherwise an occluder has been removed."""
        diagnosis = self.model.diagnose_change(window)
        if diagnosis.box and target_opened_by is not ChangeCause.BLOCKED:
            return Diagnosis((ChangeCause.CONTENT,))
        return diagnosis

    def _switch_environment(
        self, kind: SwitchKind, environment: int, target: EnvironmentModel, change: StepWindow
    ) -> None:
        """`change` is the suffix of the pending steps that confirmed the switch to `target`."""
        state, previous, earlier_steps = self.state, self.model, self.pending_steps[: -len(change)]
        images = trim_to_change_point(previous, target, self._make_window([*earlier_steps[-1:], *change.steps]))
        start_position, start_time = self._find_gradual_onset(target, earlier_steps) or images.start
        diagnosis, last_position = self._diagnose_transition(change, target.opened_by), images.positions.item(-1)
        self.switches.append(
            Switch(
                kind,
                environment,
                start_position,
                diagnosis.causes,
                top_images=self._select_top_images(images[-TRACKER.max_lookback_images :]),
                start_time=start_time,
                movement=diagnosis.movement,
                box=diagnosis.box,
                confirmed_position=last_position,
            )
        )
        if previous.drops_samples_on_exit:
            self._update_model(ModelUpdate(previous, drops_samples=True))
        state.environment, state.was_opened_gradually = environment, kind == "opened" and state.is_gradual
        if kind == "opened":
            self._install_model(target, [images])
        else:
            self._confirm_images(images, last_position)
            self._update_model(ModelUpdate(target.widen_range(change)))
            self._reset_evidence()

    def _find_gradual_onset(self, target: EnvironmentModel, earlier_steps: list[Step]) -> tuple[int, float] | None:
        """Returns the position and time at which the misfits began, if too many `earlier_steps` misfit for chance."""
        first_misfit = self.state.first_misfit
        misfits = [step for step in earlier_steps if first_misfit and step.start[0] >= first_misfit[0]]
        if len(misfits) <= self.model.chance_misfit_steps:
            return None
        if misfits[0].start != first_misfit:  # that step is no longer pending
            return first_misfit
        return trim_to_change_point(self.model, target, self._make_window(misfits[:1])).start

    def _select_top_images(self, images: Step) -> tuple[tuple[int, float], ...]:
        surprises, _ = self.model.score_images(self._make_window([images]))
        scores = convert_surprise_to_score(surprises, self.options.false_alarm_rate)
        indices = np.argsort(-scores, kind="stable")[: TRACKER.top_image_count]
        return tuple(zip(images.positions[indices].tolist(), scores[indices].tolist(), strict=True))

    # Updating the state

    def _install_model(self, model: EnvironmentModel, steps: Sequence[Step]) -> None:
        """Makes `model` that of the current environment, with `steps` as its first images."""
        images = Step.concatenate(steps)
        self._confirm_images(images, images.positions.item(-1))
        self._update_model(
            ModelUpdate(model, images.rows, drops_samples=True) if model.needs_samples else ModelUpdate(model)
        )
        self._reset_evidence()

    def _reset_evidence(self) -> None:
        state, self.pending_steps = self.state, []
        state.cusum, state.first_misfit, state.mean_heading = 0.0, None, None
        state.is_at_limit, state.unopened = False, None

    def _update_model(self, update: ModelUpdate) -> None:
        if not update.model.is_enrolled:
            self.registry = self.registry.apply_update(self.state.environment, update)

    def _confirm_images(self, images: Step, latest_position: int) -> None:
        """Adds to `confirmed_spans` those of `images` that are within `max_lookback_images` of `latest_position`."""
        positions, environment, spans = images.positions.tolist(), self.state.environment, self.confirmed_spans
        del positions[: bisect_left(positions, latest_position + 1 - TRACKER.max_lookback_images)]
        if positions and positions[-1] - positions[0] == len(positions) - 1:
            ranges = [(positions[0], positions[-1] + 1)]
        else:
            ranges = [(position, position + 1) for position in positions]
        for start, stop in ranges:
            if spans and spans[-1].environment == environment and spans[-1].stop == start:
                start = spans.pop().start
            spans.append(Span(environment, start, stop))
