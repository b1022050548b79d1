"""Passes a streamed batch through a segmenter, and builds its verdict."""

import dataclasses
from collections.abc import Sequence
from math import inf, log
from typing import Final, NamedTuple

import numpy as np

from typica_models.detection.config import TRACKER
from typica_models.detection.options import TrackerOptions
from typica_models.detection.patrol.segmenter import PatrolSegmenter
from typica_models.detection.registry import EnvironmentRegistry, convert_surprise_to_score
from typica_models.detection.segmenter import FieldGetter, Segmenter
from typica_models.detection.state import TrackerSnapshot, TrackerState, UnopenedChangeState
from typica_models.detection.steps import StepWindow
from typica_models.verdict import Health, Predictions, Span, State, Switch, SwitchKind, UnopenedChange, Verdict

_FEED_FAULT_DETAILS: Final = {"blank": "the feed is blank", "frozen": "the feed repeats one frame"}
_FIRST_IMAGES_DETAIL: Final = "the first images"


class StreamedBatch(NamedTuple):
    window: StepWindow  # of one step
    healths: Sequence[Health]  # of each image
    clock_ms: Sequence[int]  # the stream's clock at each image
    get_field: FieldGetter

    def select_usable_images(self) -> tuple[StepWindow, list[int]]:
        """Returns the images that are neither blank nor repeated, and the stream's clock at each."""
        indices = [index for index, health in enumerate(self.healths) if health == "ok"]
        return self.window.select_images(indices), [self.clock_ms[index] for index in indices]


def track_stream(
    snapshot: TrackerSnapshot, batch: StreamedBatch, options: TrackerOptions
) -> tuple[TrackerSnapshot, Verdict]:
    window, registry = batch.window, snapshot.registry.restrict_to_expected(options)
    segmenter, (images,) = Segmenter(snapshot, options, batch.get_field), window.steps
    state, switches, first_position = segmenter.state, segmenter.switches, images.start[0]
    is_unexpected = options.expect is not None and registry.models and state.environment not in registry.models
    if not first_position or is_unexpected:
        environment = registry.rank_environments(window.select_images([0]))[0] if registry.models else 0
        segmenter.enter_environment(environment, images, "expected" if first_position else _FIRST_IMAGES_DETAIL)
    segmenter.process_batch(*batch.select_usable_images())

    # Atypicality covers the images since the last switch. A repeated image is no further evidence.
    start = max(0, switches[-1].start_position - first_position) if switches else 0
    new_indices = [index for index in range(start, len(images)) if batch.healths[index] != "frozen"]
    latest = window.select_images(new_indices[-TRACKER.max_atypicality_images :] or [len(images) - 1])
    atypicality = _compute_atypicality(registry, segmenter, latest, state.feed.health)
    verdict = _build_verdict(
        state, atypicality, registry.predict_images(window, options), switches, segmenter.confirmed_spans, [state]
    )
    return segmenter.take_snapshot(), _diagnose_batch(verdict, segmenter, latest)


def track_patrol(
    snapshot: TrackerSnapshot, batch: StreamedBatch, options: TrackerOptions
) -> tuple[TrackerSnapshot, Verdict]:
    """The verdict's `state` and `atypicality` are those of the batch's images of the latest preset."""
    patrol, (images,) = PatrolSegmenter(snapshot, options, batch.get_field), batch.window.steps
    if not images.start[0]:
        kind: SwitchKind = "returned" if snapshot.registry.models else "opened"
        patrol.switches.append(Switch(kind, 0, 0, detail=_FIRST_IMAGES_DETAIL, start_time=images.start[1]))
    patrol.process_batch(*batch.select_usable_images())

    snapshot, segmenter = patrol.take_snapshot(), patrol.latest_segmenter
    presets = [patrol.presets_by_position.get(position) for position in images.positions.tolist()]
    health, latest, atypicality = snapshot.state.feed.health, batch.window, 0.0 if snapshot.registry.models else None
    if segmenter:
        last_preset = next(preset for preset in reversed(presets) if preset is not None)
        indices = np.flatnonzero([preset == last_preset for preset in presets])[-TRACKER.max_atypicality_images :]
        latest = StepWindow([images[indices]], segmenter.options.ignore)
        atypicality = _compute_atypicality(patrol.get_known_registry(last_preset), segmenter, latest, health)
    elif health != "ok" and snapshot.registry.models:
        atypicality = TRACKER.unhealthy_surprise_ratio**0.5
    predictions, states = patrol.predict_images(batch.window), [preset.state for preset in snapshot.presets.values()]
    verdict = _build_verdict(snapshot.state, atypicality, predictions, patrol.switches, patrol.confirmed_spans, states)
    transit_indices = frozenset(
        index for index, preset in enumerate(presets) if preset is None and batch.healths[index] == "ok"
    )
    verdict = dataclasses.replace(verdict, transit_indices=transit_indices)
    return snapshot, _diagnose_batch(verdict, segmenter, latest) if segmenter else verdict


def _compute_atypicality(
    registry: EnvironmentRegistry, segmenter: Segmenter, window: StepWindow, health: Health
) -> float | None:
    """`registry` holds the environments known before the batch. The accumulated evidence is a lower bound."""
    if not registry.models:
        return None
    model, threshold = registry.models.get(segmenter.state.environment), TRACKER.surprise_threshold
    surprise = model.compute_surprise(window) if model else inf
    if not model or (surprise > threshold and len(registry.models) > 1):
        candidates = registry.rank_environments(window)
        surprise = min(surprise, *(registry.models[index].compute_surprise(window) for index in candidates))
    alarm_surprise = -log(segmenter.options.false_alarm_rate)
    if health == "ok":
        min_surprise = segmenter.compute_accumulated_surprise() * max(1, alarm_surprise / threshold)
    else:
        min_surprise = TRACKER.unhealthy_surprise_ratio * alarm_surprise
    return convert_surprise_to_score(max(surprise, min_surprise), segmenter.options.false_alarm_rate)


def _build_verdict(
    state: TrackerState,
    atypicality: float | None,
    predictions: Predictions,
    switches: Sequence[Switch],
    confirmed_spans: Sequence[Span],
    view_states: Sequence[TrackerState],
) -> Verdict:
    """Its `state` follows from the feed and the `switches` alone. `view_states` are the presets', or else `state`."""
    health = state.feed.health
    kinds = {switch.kind for switch in switches if switch.kind == "opened" or not switch.is_patrol_move}
    verdict_state: State = "opened" if "opened" in kinds else "returned" if kinds else "typical"
    unopened = next((other.unopened for other in view_states if other.unopened and health == "ok"), None)
    return Verdict(
        environment=state.environment,
        state=verdict_state if health == "ok" else "atypical",
        atypicality=atypicality,
        predictions=predictions,
        switches=tuple(switches),
        confirmed_spans=tuple(confirmed_spans),
        health=health,
        health_since=None if health == "ok" else state.feed.fault_start_time,
        detail=_FEED_FAULT_DETAILS.get(health, ""),
        unopened=unopened and _describe_unopened_change(unopened),
    )


def _diagnose_batch(verdict: Verdict, segmenter: Segmenter, window: StepWindow) -> Verdict:
    """Returns `verdict` as `atypical`, with its causes, if it is `typical` but its atypicality reaches 1."""
    state = segmenter.state
    if (
        verdict.state != "typical"
        or (verdict.atypicality or 0) < 1
        or state.environment not in segmenter.registry.models
    ):
        return verdict
    if state.unopened:
        diagnosis = state.unopened.diagnosis
    else:
        latest_steps = segmenter.get_pending_window()[-TRACKER.diagnosis_steps :]
        diagnosis = segmenter.model.diagnose_change(latest_steps or window)
    limit = segmenter.options.max_environments
    limit_detail = f"this looks like a new environment, but the limit of {limit} environments is reached"
    detail = limit_detail if state.is_at_limit else ""
    return dataclasses.replace(verdict, state="atypical", causes=diagnosis.causes, detail=detail)


def _describe_unopened_change(unopened: UnopenedChangeState) -> UnopenedChange:
    causes, movement, box = unopened.diagnosis
    return UnopenedChange(causes, *unopened.start, movement, box)
