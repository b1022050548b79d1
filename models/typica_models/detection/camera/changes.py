"""Decides whether the steps that misfit a camera's model are a lasting change, and which model follows it."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from typica_models.detection.camera.background import BackgroundModel
from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.frame_checks import has_stable_conditions, is_fixed_camera
from typica_models.detection.camera.motion import compute_displacement
from typica_models.detection.cell_range import compute_condition_distances
from typica_models.detection.config import TRACKER
from typica_models.detection.layout import APPEARANCE_COLUMNS
from typica_models.detection.model import ChangeContext, EnvironmentModel, Transition
from typica_models.detection.steps import StepWindow
from typica_models.verdict import ChangeCause

if TYPE_CHECKING:
    from typica_models.detection.camera.model import CameraModel


def find_confirmed_change(model: CameraModel, pending: StepWindow) -> StepWindow:
    """A change is confirmed if it persists, and both halves of it agree on what changed."""
    change = _select_persistent_change(model, pending)
    if not change:
        return change
    early, late = change.split_in_half()
    if any(model.compute_step_score(window) < TRACKER.surprise_threshold for window in (change, early, late)):
        return pending[:0]
    diagnosis = model.diagnose_change(change)
    if diagnosis.movement or diagnosis.box:
        return change
    if model.compare_background(late).occlusion > 1 > model.compare_background(change).occlusion:
        return pending[:0]  # one frame from before an occlusion is enough to hide it in the mean
    return change if has_stable_conditions(change) or _shows_varied_images(model, change) else pending[:0]


def _select_persistent_change(model: CameraModel, pending: StepWindow) -> StepWindow:
    """Applies `CAMERA.change`, and a longer filter if a gust or a passing object could explain the change."""
    change = pending.select_persistent_suffix(CAMERA.change)
    if not change or not model.background:
        return change
    if model.is_shaky:
        is_clear = _exceeds_shake(model, change)
        persistence = CAMERA.shaky_clear_change if is_clear else CAMERA.shaky_unclear_change
        return pending.select_persistent_suffix(persistence)
    if _may_be_object(model, change) or _may_be_object(model, change.split_in_half()[0]):
        return pending.select_persistent_suffix(CAMERA.occlusion)
    return change


def _may_be_object(model: CameraModel, window: StepWindow) -> bool:
    difference, cause = model.compare_background(window), model.diagnose_change(window).main_cause
    if cause is ChangeCause.BLOCKED:
        return True
    is_local = cause in (ChangeCause.CONTENT, ChangeCause.NOISIER)
    return not difference.is_unrecognisable and (difference.occlusion > CAMERA.possible_object_magnitude or is_local)


def _exceeds_shake(model: CameraModel, window: StepWindow) -> bool:
    """Whether `window` differs by more than shake, which shifts and blurs but neither occludes nor relights."""
    difference = model.compare_background(window)
    motion = max(difference.displacement, difference.rotation_magnitude, abs(difference.focus))
    lighting = max(model.compute_condition_distance(window), model.compute_median_anomaly_score(window))
    return max(motion / CAMERA.shake_explained_magnitude, difference.occlusion, lighting) >= 1


def _shows_varied_images(model: CameraModel, window: StepWindow) -> bool:
    return ChangeCause.CONTENT in model.diagnose_change(window).causes and not is_fixed_camera(window)


def plan_transition(
    model: CameraModel, pending: StepWindow, change: StepWindow, context: ChangeContext
) -> Transition | None:
    if _shows_varied_images(model, change):
        return Transition(pending)
    diagnosis = model.diagnose_change(change)
    cause, is_lighting_change = diagnosis.main_cause, diagnosis.is_lighting_change
    if not is_lighting_change and _has_underestimated_shake(model, change):
        return Transition(change, cause, partial(_refit_to_shake, model, change), is_in_place=True)
    # The first step may straddle the change point, so it is left out of the fit.
    fit_model = partial(model.fit, change[1:], model.background.shake_variance if model.background else 0)
    warm_up_end_ms = 1000 * (CAMERA.warm_up_seconds + sum(step.seconds for step in pending.steps))
    is_warming_up = is_lighting_change and context.stream_ms < warm_up_end_ms
    continues_opening = context.was_opened_gradually and context.is_gradual and model.opened_by is cause
    if (is_warming_up or continues_opening) and not model.is_enrolled:
        refitted = fit_model(model.opened_by)
        # A view that has edges must not be replaced with darkness, nor darkness with a view that may have moved.
        if is_warming_up or refitted.has_stable_edges == model.has_stable_edges:
            return Transition(change, cause, lambda: refitted, is_in_place=True)
    is_gradual_lighting = context.is_gradual and is_lighting_change
    if is_gradual_lighting and any(_is_in_transit(model, change, other) for other in context.models):
        return None
    return Transition(change, cause, partial(fit_model, cause))


def _has_underestimated_shake(model: CameraModel, change: StepWindow) -> bool:
    """A model learns only from the frames that fit it, so a poor first fit of a shaking camera persists."""
    if not model.background or model.is_enrolled:
        return False
    if model.opened_by is ChangeCause.NONE and model.background.update_count < CAMERA.min_confirming_steps:
        return model.is_shaky or BackgroundModel.fit(change[1:].tensor_fields, change.ignore).is_shaky
    return model.compare_background(change).is_shift_within_scatter


def _refit_to_shake(model: CameraModel, change: StepWindow) -> CameraModel:
    """The result is settled, since the first steps of a new model would average the measured shake away."""
    difference = model.compare_background(change)
    shake_variance = compute_displacement(difference.movement) ** 2 + difference.shift_scatter**2
    refitted = model.fit(change, shake_variance, model.opened_by)
    return replace(refitted, background=refitted.background and refitted.background.mark_settled())


def _is_in_transit(model: CameraModel, window: StepWindow, destination: EnvironmentModel) -> bool:
    """Whether the light in `window` lies between this environment's and that of `destination`."""
    origin_row, destination_row = model.cell_range.reference[APPEARANCE_COLUMNS], destination.cell_range.reference
    distances = compute_condition_distances(origin_row, destination_row[None], window.cell_mask)
    path_length = model.compute_condition_distance(window) + destination.compute_condition_distance(window)
    return path_length < CAMERA.transit_detour_ratio * (float(distances[0]) / model.condition_range)
