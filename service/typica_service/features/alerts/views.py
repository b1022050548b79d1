"""The conditions that follow from the environment that a stream is in.

An environment mixes a viewpoint, a fault and a light. Its `ViewTraits` separate them, so that a fault lasts through any
change of light, and a change of light is no fault.
"""

from collections.abc import Sequence

from typica_client.alert_replies import AlertKind
from typica_client.replies import Event
from typica_models.detection.camera.views import compare_views, is_camera_environment
from typica_models.verdict import ChangeCause, Movement, Switch
from typica_service.domain.options import get_ignored_polygons
from typica_service.domain.structs import replace
from typica_service.features.alerts.details import describe_event
from typica_service.features.alerts.state import update_conditions
from typica_service.features.alerts.view_classification import VIEW_FAULTS, classify_view, find_movement
from typica_service.features.alerts.view_scope import ViewScope, is_patrol
from typica_service.storage.records.alerts import Condition, ViewState, ViewTraits
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

VIEW_SOURCES = ("view", "view_fault", "environment")


def has_camera_home(stream: Stream) -> bool:
    """Returns False if the stream's normal images are a population."""
    return is_patrol(stream) or ViewScope(stream, None).has_camera_home


def get_population_kind(stream: Stream) -> AlertKind:
    return "new_product" if stream.options.inspect else "drift"


def classify_switch(transaction: Transaction, switch: Switch, origin: int, confirmation_seconds: float) -> Switch:
    """Records the traits of the environment that `switch` opens. Returns it as `MOVED` if it changes the view.

    The detector's causes are relative to `origin` alone, which may show only darkness, or nothing of the new view.
    """
    views, environment, movement = transaction.stream.views, switch.environment, None
    if switch.preset is not None and environment not in views.preset_by_environment:
        presets = views.preset_by_environment | {environment: switch.preset}
        transaction.update_parts(views=replace(views, preset_by_environment=presets))
    if switch.kind == "opened":
        # If `origin` shows only noise, its lost edges are no evidence of a fault.
        is_comparable = ViewScope(transaction.stream, switch.preset).get_traits(origin).kind != "low_visibility"
        causes, seconds = (switch.causes, confirmation_seconds) if is_comparable else ((), 0.0)
        movement = _record_traits(transaction, environment, causes, seconds)
    scope = ViewScope(transaction.stream, switch.preset)
    is_camera = scope.get_traits(environment).is_camera and scope.get_traits(origin).is_camera
    if switch.is_patrol_move or switch.movement or not (is_camera and scope.has_camera_home):
        return switch
    if scope.get_view(environment) in (None, scope.resolve_view(scope.state.current_view)):
        return switch
    is_unrelated = not movement and (switch.kind == "opened" or ChangeCause.CONTENT in switch.causes)
    causes = (ChangeCause.MOVED, ChangeCause.CONTENT) if is_unrelated else (ChangeCause.MOVED,)
    return switch._replace(causes=causes, movement=movement, box=None)


def observe_review(transaction: Transaction, environment: int, *, is_accepted: bool) -> None:
    """Call after a user has edited `environment`. `is_accepted` means marked `normal`, even if it already was."""
    stream = transaction.stream
    if not stream.latest.batch_id:
        return
    scope = ViewScope.from_environment(stream, environment)
    views = scope.state
    normal_records = [record for record in stream.environments.values() if stream.get_status(record.id) == "normal"]
    normal_records.sort(key=lambda record: record.last_seen)
    normal_views = [view for record in normal_records if (view := scope.get_view(record.id)) is not None]
    if is_accepted and scope.get_view(environment) == scope.resolve_view(views.current_view):
        transaction.update_parts(views=scope.merge_state(replace(views, home_view=views.current_view)))
    elif normal_views and views.home_view is not None and scope.resolve_view(views.home_view) not in normal_views:
        undone = replace(views, home_view=normal_views[-1])  # an acceptance was undone
        transaction.update_parts(views=scope.merge_state(undone))
    refresh_view_conditions(transaction)


def reset_presets(transaction: Transaction) -> None:
    """Call after a change of `patrol`. Discards the presets, and the conditions of all views."""
    stream = transaction.stream
    sources = [source for source in stream.alerts.conditions if source.partition("/")[0] in VIEW_SOURCES]
    views = replace(stream.views, presets={}, preset_by_environment={}, patrol_serial=stream.views.patrol_serial + 1)
    transaction.update_parts(views=views)
    update_conditions(transaction, dict.fromkeys(sources), stream.latest.capture_time)


def refresh_view_conditions(transaction: Transaction) -> None:
    """Applies a user's change to the conditions of the current environment, or of each preset's."""
    latest, presets = transaction.stream.latest, transaction.stream.views.presets
    for environment in [state.environment for state in presets.values()] or [latest.environment]:
        update_view_conditions(transaction, environment, latest.capture_time)


def update_view_conditions(
    transaction: Transaction, environment: int, capture_time: float, event: Event | None = None
) -> None:
    """Sets the conditions of a stream that is in `environment`. New ones start at `capture_time`, with `event`."""
    preset = transaction.stream.views.preset_by_environment.get(environment)
    if is_patrol(transaction.stream) and preset is None:
        return
    _record_traits(transaction, environment)
    scope = ViewScope(transaction.stream, preset)
    if (views := _enter_environment(scope, environment)) != scope.state:
        transaction.update_parts(views=scope.merge_state(views))
    stream, scope = transaction.stream, ViewScope(transaction.stream, preset)
    traits, status = scope.get_traits(environment), stream.get_status(environment)
    reported_environment = stream.resolve_alias(environment)

    def create_condition(kind: AlertKind, reviewed_environment: int | None = reported_environment) -> Condition:
        """The event's reason compares with the previous environment, so it explains only that one's opening."""
        sentences = [] if preset is None else [f"At preset {preset}."]
        if event and event.type == "opened" and _is_explained_by(kind, event):
            sentences.append(describe_event(event))
        return Condition(kind, capture_time, reviewed_environment, event.id if event else None, " ".join(sentences))

    changes: dict[str, Condition | None] = dict.fromkeys(VIEW_SOURCES)
    if scope.has_camera_home:
        if scope.is_moved:
            previous = stream.alerts.conditions.get(scope.get_source("view"))
            changes["view"] = previous if previous and traits.view is None else create_condition("moved")
        if fault := scope.get_fault(views.fault_environment):
            changes["view_fault"] = create_condition(fault, views.fault_environment)
    faults = {condition.kind for condition in changes.values() if condition}
    if status == "fault":
        if all(kind == "defocused" or stream.options.alerts.get(kind) == "off" for kind in faults):
            changes["environment"] = create_condition("fault")
    elif status == "unreviewed" and not has_camera_home(stream):
        changes["environment"] = create_condition(get_population_kind(stream))
    elif status == "unreviewed" and not faults and traits.kind not in VIEW_FAULTS:
        changes["environment"] = create_condition(traits.kind)
    update_conditions(transaction, {scope.get_source(name): changes[name] for name in changes}, capture_time)


def _is_explained_by(kind: AlertKind, event: Event) -> bool:
    return {"moved": event.reason.startswith(ChangeCause.MOVED), "blocked": event.box is not None}.get(kind, True)


def _enter_environment(scope: ViewScope, environment: int) -> ViewState:
    """An environment whose view cannot be identified, such as an unlit night, ends neither a move nor a fault."""
    stream, traits = scope.stream, scope.get_traits(environment)
    views = scope.state if scope.preset is None else replace(scope.state, environment=environment)
    environment = stream.resolve_alias(environment)
    if traits.kind in VIEW_FAULTS:
        views = replace(views, fault_environment=environment)
    if traits.view is None:
        return views
    # Only a camera has one home. A population may be in any of its normal environments.
    is_home = stream.get_status(environment) == "normal" and not (traits.is_camera and scope.has_camera_home)
    is_home |= stream.options.expect is not None
    return replace(
        views,
        home_view=traits.view if is_home or views.home_view is None else views.home_view,
        current_view=traits.view,
        fault_environment=environment if traits.kind in VIEW_FAULTS else None,
    )


def _record_traits(
    transaction: Transaction, environment: int, causes: Sequence[ChangeCause] = (), confirmation_seconds: float = 0
) -> Movement | None:
    """Classifies `environment` once it has a model, and again if that model changes between camera and population.

    Returns the movement from the current view, if it shows another and that was found.
    """
    stream, scope = transaction.stream, ViewScope.from_environment(transaction.stream, environment)
    if stream.tracker is None or environment not in (models := stream.tracker.snapshot.registry.models):
        return None
    views, movement = scope.state, None
    is_camera, recorded = is_camera_environment(models[environment]), views.traits.get(environment)
    if recorded and recorded.is_camera == is_camera:
        return None
    if not (is_camera and scope.has_camera_home) or environment == views.home_view:
        traits = ViewTraits(environment, is_camera=is_camera)
    elif stream.environments[environment].is_enrolled:
        traits = ViewTraits(views.home_view)
    else:
        references = {id: models[id] for id, other in views.traits.items() if other.view is not None}
        references.pop(environment, None)
        comparison = compare_views(models[environment], references, get_ignored_polygons(stream.options, scope.preset))
        fault_environment = views.fault_environment if scope.get_fault(views.fault_environment) else None
        traits = classify_view(views, environment, fault_environment, comparison, causes, confirmation_seconds)
        if traits.view is not None and stream.get_status(environment) == "normal":  # accepted under an earlier format
            traits = replace(traits, view=views.home_view)
        if traits.view not in (None, views.current_view) and ChangeCause.MOVED not in causes:
            movement = find_movement(views, comparison)
    transaction.update_parts(views=scope.merge_state(replace(views, traits=views.traits | {environment: traits})))
    return movement
