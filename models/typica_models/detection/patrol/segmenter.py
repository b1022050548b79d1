"""Runs one `Segmenter` per preset. Each has its own environments, and a clock that runs only at that preset."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from msgspec.structs import replace

from typica_models.detection.camera.structure_tensor import StructureTensorField
from typica_models.detection.model import ModelUpdate
from typica_models.detection.options import TrackerOptions
from typica_models.detection.patrol.router import PresetRouter
from typica_models.detection.registry import EnvironmentRegistry
from typica_models.detection.segmenter import FieldGetter, Segmenter
from typica_models.detection.state import PatrolState, Preset, TrackerSnapshot, TrackerState
from typica_models.detection.steps import Step, StepWindow
from typica_models.verdict import Predictions, Span, Switch, SwitchKind


class PatrolSegmenter:
    """A mutable copy of a tracker's snapshot, for one batch."""

    def __init__(self, snapshot: TrackerSnapshot, options: TrackerOptions, get_field: FieldGetter) -> None:
        self.state, self._steps, self._registry = copy(snapshot.state), dict(snapshot.steps), snapshot.registry
        self._known_registry, self._options, self._get_field = snapshot.registry, options, get_field
        patrol = self.state.patrol or PatrolState(options.patrol_serial, self.state.step_end_ms)
        self._router = PresetRouter(patrol, snapshot, options)
        self.switches: list[Switch] = []
        self.confirmed_spans: list[Span] = []
        self.presets_by_position: dict[int, int] = {}  # without the images in transit
        self.latest_segmenter: Segmenter | None = None  # of the latest of those

    def take_snapshot(self) -> TrackerSnapshot:
        state, steps = replace(self.state, patrol=self._router.state), dict(sorted(self._steps.items()))
        return TrackerSnapshot(state, steps, self._registry, self._router.presets, self._router.templates)

    def get_known_registry(self, preset: int) -> EnvironmentRegistry:
        """Returns the environments that `preset` had before the batch."""
        return self._known_registry.select_environments(self._router.presets[preset].environments)

    def process_batch(self, batch: StepWindow, clock_ms: Sequence[int]) -> None:
        """`batch` holds one `Step` of usable images, and `clock_ms` the stream's clock at each."""
        (images,), router = batch.steps, self._router
        for index, now_ms in enumerate(clock_ms):
            image, previous_preset = images[index : index + 1], router.state.preset
            orientation = self._get_field(image.start[0]).orientation
            can_add_preset = len(self._list_environments()) < self._options.max_environments
            preset = router.route_frame(
                orientation, batch.rows[index], now_ms, self._registry.models, can_add_preset=can_add_preset
            )
            if preset is not None:
                if preset != previous_preset:
                    self._enter_preset(preset, image)
                self._process_image(preset, image, now_ms)

    def predict_images(self, batch: StepWindow) -> Predictions:
        """Scores each image within its preset. One in transit has score 0, so it is never flagged."""
        presets = np.array([self.presets_by_position.get(position, -1) for position in batch.steps[0].positions])
        environment = self._options.aliases.get(self.state.environment, self.state.environment)
        predictions = Predictions(
            np.full(len(presets), environment), *(np.full(len(presets), value, np.float32) for value in (1, 0, 0.5))
        )
        for preset in set(self.presets_by_position.values()):
            indices, options = np.flatnonzero(presets == preset), self._options.select_preset(preset)
            if (registry := self.get_known_registry(preset)).models:
                window = StepWindow([batch.steps[0][indices]], options.ignore)
                for column, values in zip(predictions, registry.predict_images(window, options), strict=True):
                    np.asarray(column)[indices] = values
            else:
                predictions.environment[indices] = self._router.presets[preset].environments[0]
        return predictions

    def _list_environments(self) -> set[int]:
        """Includes a preset's first environment before it has a model."""
        return {*self._registry.models, *(id for preset in self._router.presets.values() for id in preset.environments)}

    def _enter_preset(self, index: int, image: Step) -> None:
        preset, (position, time) = self._router.presets[index], image.start
        kind: SwitchKind = "returned"
        if not preset.environments:
            environments, environment = self._list_environments(), self.state.environment
            if environment in environments:  # otherwise the stream has just opened it, and it is still unused
                kind, environment = "opened", max(environments) + 1
            preset = replace(preset, environments=(environment,), state=TrackerState(environment=environment))
        self._router.presets[index] = preset
        environment, detail = preset.state.environment, f"preset {index} of the patrol"
        self.switches.append(
            Switch(kind, environment, position, detail=detail, start_time=time, preset=index, is_patrol_move=True)
        )

    def _process_image(self, index: int, image: Step, now_ms: int) -> None:
        preset, options = self._router.presets[index], self._options.select_preset(index)
        steps = {position: self._steps.pop(position) for position in preset.step_positions}
        known = self._registry.select_environments(preset.environments)
        reserved = self._list_environments() - set(preset.environments)
        segmenter = Segmenter(TrackerSnapshot(preset.state, steps, known), options, self._get_field, reserved)
        clock_ms = preset.clock_ms + now_ms - self.state.step_end_ms
        segmenter.process_batch(StepWindow([image], options.ignore), [clock_ms])

        snapshot = segmenter.take_snapshot()
        for environment, model in snapshot.registry.models.items():
            self._registry = self._registry.apply_update(environment, ModelUpdate(model))
        self._steps |= snapshot.steps
        self._router.presets[index] = Preset(
            tuple(snapshot.registry.models) or preset.environments,
            preset.departures,
            snapshot.state,
            tuple(snapshot.steps),
            clock_ms,
        )
        self.state.environment, self.state.step_end_ms = snapshot.state.environment, now_ms
        self.presets_by_position[image.start[0]], self.latest_segmenter = index, segmenter
        self.confirmed_spans += segmenter.confirmed_spans
        for switch in segmenter.switches:
            positions = Step.concatenate([*steps.values(), image]).positions
            skipped_count = positions[-1] + 1 - switch.start_position - (positions >= switch.start_position).sum()
            self.switches.append(switch._replace(preset=index, skipped_count=int(skipped_count)))


def discard_outdated_patrol(snapshot: TrackerSnapshot, options: TrackerOptions) -> TrackerSnapshot:
    """Returns `snapshot` without its presets and its pending steps if `patrol` has changed. Environments are kept."""
    state = snapshot.state
    if (state.patrol and state.patrol.serial) == (options.patrol_serial if options.patrol else None):
        return snapshot
    state = TrackerState(state.image_count, state.environment, state.clock, state.feed, state.clock.now_ms)
    return TrackerSnapshot(state, {}, snapshot.registry)


def identify_preset(snapshot: TrackerSnapshot, options: TrackerOptions, field: StructureTensorField) -> int | None:
    """Returns the preset that `field` shows, or None."""
    if not snapshot.state.patrol or snapshot.state.patrol.serial != options.patrol_serial:
        return None
    router = PresetRouter(snapshot.state.patrol, snapshot, options)
    return router.identify_preset(field.orientation, snapshot.registry.models)
