"""The `view` of the replies: the index of a camera's viewpoint, whatever its light and its faults."""

from typing import NamedTuple

from typica_models.verdict import Verdict
from typica_service.features.alerts.view_scope import ViewScope
from typica_service.storage.stream import Stream


class FrameView(NamedTuple):
    view: int | None  # None for a population, before the first model, and while a patrol moves
    is_faulty: bool  # the feed is blank or frozen, or the view is moved, occluded, defocused or invisible


def get_view_index(stream: Stream, environment: int) -> int | None:
    """Returns the preset of `environment`, or else the rank of its view by first appearance. None if it has none."""
    scope = ViewScope.from_environment(stream, environment)
    if scope.preset is not None or (view := scope.get_view(environment)) is None:
        return scope.preset
    if not scope.get_traits(environment).is_camera:
        return None
    return len({other.view for other in scope.state.traits.values() if other.is_camera} & set(range(view)))


def get_current_view_index(stream: Stream, environment: int) -> int | None:
    """For a stream that is in `environment`. Darkness, fog and a cover leave the latest view that was identified."""
    scope = ViewScope.from_environment(stream, environment)
    traits = scope.get_traits(environment)
    is_hidden = scope.preset is None and traits.is_camera and traits.view is None
    return get_view_index(stream, scope.state.current_view if is_hidden else environment)


def list_frame_views(stream: Stream, verdict: Verdict) -> list[FrameView]:
    """Returns one entry per image of the latest batch, whose `verdict` has been recorded in `stream`."""
    image_count, switches = len(verdict.predictions.score), list(verdict.switches)
    environments = [verdict.environment] * image_count
    if switches:  # an image before the first switch is in the environment that it was assigned to
        environments = verdict.predictions.environment.tolist()
    for switch in switches:
        start = max(0, switch.start_position - (stream.ingest.image_count - image_count))
        environments[start:] = [switch.environment] * (image_count - start)
    views = {id: _describe_environment(stream, id, verdict) for id in set(environments)}
    return [
        FrameView(None, is_faulty=False) if index in verdict.transit_indices else views[environment]
        for index, environment in enumerate(environments)
    ]


def _describe_environment(stream: Stream, environment: int, verdict: Verdict) -> FrameView:
    scope = ViewScope.from_environment(stream, environment)
    view = scope.get_view(environment)
    is_home = view == scope.resolve_view(scope.state.home_view or 0)
    is_faulty = scope.has_camera_home and (not is_home or scope.get_fault(environment) is not None)
    return FrameView(get_current_view_index(stream, environment), is_faulty or verdict.health != "ok")
