"""Separates the viewpoint and the fault of a camera's new environment from its light. Pure functions."""

from collections.abc import Sequence

from typica_client.alert_replies import AlertKind
from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.views import ReferenceComparison, ViewComparison
from typica_models.verdict import ChangeCause, Movement
from typica_service.storage.records.alerts import ViewState, ViewTraits

VIEW_FAULTS: tuple[AlertKind, ...] = ("blocked", "defocused")
KINDS_BY_CAUSE: dict[ChangeCause | None, AlertKind] = {
    ChangeCause.BLOCKED: "blocked",
    ChangeCause.SOFTER: "defocused",
    ChangeCause.HAZY: "low_visibility",
}
MAX_MOVEMENT_SEARCHES = 3  # references per new environment, since each search takes tens of milliseconds


def classify_view(
    views: ViewState,
    environment: int,
    fault_environment: int | None,
    comparison: ViewComparison,
    causes: Sequence[ChangeCause],
    confirmation_seconds: float,
) -> ViewTraits:
    """Returns the traits of `environment`, which opened for `causes` after a change of `confirmation_seconds`.

    The view is identified first: an occlusion or a defocus is a fault only of a known view. `fault_environment` has
    the fault that lasted until then, if any.
    """
    main_cause = causes[0] if causes else None
    is_sudden = 0 < confirmation_seconds < CAMERA.nightfall_step_seconds
    view = _identify_view(views, environment, comparison, main_cause, is_sudden=is_sudden)
    if view == environment:
        return ViewTraits(view)
    if kind := KINDS_BY_CAUSE.get(main_cause):
        return ViewTraits(None if kind == "low_visibility" else view, kind)
    if view is None:
        return ViewTraits(None, "low_visibility")
    if fault_environment is not None and _has_fault(views, fault_environment, comparison):
        fault = views.traits[fault_environment]
        return ViewTraits(view, fault.kind, fault_environment if fault.inherited_from is None else fault.inherited_from)
    return ViewTraits(view)


def find_movement(views: ViewState, comparison: ViewComparison) -> Movement | None:
    """Returns the movement from the current view, whichever of its environments shows it."""
    references = _list_current_references(views, comparison)
    if small := next((other for other in references if other.difference.displacement >= 1), None):
        return small.movement
    return next(filter(None, (other.movement for other in references[:MAX_MOVEMENT_SEARCHES])), None)


def _list_current_references(views: ViewState, comparison: ViewComparison) -> list[ReferenceComparison]:
    return [other for id, other in comparison.references.items() if views.traits[id].view == views.current_view]


def _identify_view(
    views: ViewState, environment: int, comparison: ViewComparison, main_cause: ChangeCause | None, *, is_sudden: bool
) -> int | None:
    """Returns `environment` for a new view, and None for one that cannot be identified."""
    has_moved = main_cause is ChangeCause.MOVED
    for id, reference in comparison.references.items():
        is_match = reference.similarity >= CAMERA.same_view_similarity and reference.difference.displacement < 1
        if is_match and (view := views.traits[id].view) is not None and not (has_moved and view == views.current_view):
            return view
    if has_moved or find_movement(views, comparison):
        return environment
    if not comparison.has_stable_edges:
        return None
    current = _list_current_references(views, comparison)
    # Only hours of changing light, or a fault, can leave a view as few of its edges as chance gives to another.
    needs_peak = is_sudden and main_cause not in KINDS_BY_CAUSE
    if any(reference.is_recognised and (not needs_peak or reference.has_correlation_peak) for reference in current):
        return views.current_view
    if main_cause is ChangeCause.BLOCKED and all(reference.difference.is_unrecognisable for reference in current):
        return None  # the shading of a cover has stable edges too
    if is_sudden:
        return environment
    # Between two frames of a time-lapse, fog may come, or night may fall and lamps give the same view other edges.
    if main_cause is ChangeCause.HAZY:
        return None
    is_unrelated = all(reference.difference.is_unrecognisable and not reference.shares_edges for reference in current)
    if is_unrelated and any(reference.is_comparable for reference in current):
        return environment
    return None if main_cause in (ChangeCause.DARKER, ChangeCause.INFRARED) else views.current_view


def _has_fault(views: ViewState, fault_environment: int, comparison: ViewComparison) -> bool:
    """Whether the fault of `fault_environment` still shows, against the most similar environment that has none."""
    fault, faulty = views.traits[fault_environment], comparison.references.get(fault_environment)
    clear = next(
        (other for id, other in comparison.references.items() if views.traits[id].kind not in VIEW_FAULTS), None
    )
    if faulty is None or clear is None:
        return faulty is not None
    if fault.kind == "defocused":
        return clear.difference.focus <= -1
    return faulty.similarity > clear.similarity or clear.difference.occlusion >= 1
