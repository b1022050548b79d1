"""The tracker: a pure function from a snapshot and a batch of images to the next snapshot and a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from msgspec.structs import replace

from typica_models.detection import storage
from typica_models.detection.appearance import compute_appearance_ratios
from typica_models.detection.camera.structure_tensor import StructureTensorField
from typica_models.detection.config import TRACKER
from typica_models.detection.descriptor import FeatureBatch
from typica_models.detection.fitting import fit_enrolled_model
from typica_models.detection.layout import (
    GRID_SIZE,
    Doubles,
    Floats,
    compute_hash_order,
    quantize_rows,
)
from typica_models.detection.options import TrackerOptions
from typica_models.detection.patrol.segmenter import discard_outdated_patrol, identify_preset
from typica_models.detection.registry import EnvironmentRegistry, convert_surprise_to_score
from typica_models.detection.state import TrackerSnapshot
from typica_models.detection.steps import Step, StepWindow
from typica_models.detection.streaming import StreamedBatch, track_patrol, track_stream
from typica_models.images import Polygons
from typica_models.verdict import Judgement, Verdict


@dataclass(frozen=True, slots=True)
class Tracker:
    """Immutable. All its batches must come from one descriptor."""

    snapshot: TrackerSnapshot = TrackerSnapshot()  # noqa: RUF009 (never mutated)

    def step(
        self, batch: FeatureBatch, times: Doubles | None, arrival_time: float, options: TrackerOptions
    ) -> tuple[Self, Verdict]:
        """Processes the stream's next images, one or more. `times` are their capture times, if known."""
        snapshot, image_count = discard_outdated_patrol(self.snapshot, options), len(batch.rows)
        previous, first_position = snapshot.state, snapshot.state.image_count
        image_times = None if times is None else times.tolist()
        clock, clock_ms = previous.clock.advance_time(image_count, image_times, arrival_time)
        image_times = image_times or [arrival_time] * image_count
        feed, healths = previous.feed.check_images(
            batch.rows, image_times, clock_ms, has_appearance=batch.has_appearance
        )
        state = replace(previous, image_count=first_position + image_count, clock=clock, feed=feed)
        positions = np.arange(first_position, state.image_count)
        images = Step(quantize_rows(batch.rows), positions, np.array(image_times, np.float64))

        @lru_cache(maxsize=1)  # a patrol needs a frame's field twice
        def get_field(position: int) -> StructureTensorField:
            return StructureTensorField.from_frame(batch.frames[position - first_position])

        track_images = track_patrol if options.patrol else track_stream
        streamed = StreamedBatch(StepWindow([images], options.ignore), healths, clock_ms, get_field)
        snapshot, verdict = track_images(snapshot._replace(state=state), streamed, options)
        return type(self)(snapshot), verdict

    def judge_images(self, batch: FeatureBatch, options: TrackerOptions) -> Judgement:
        """A read-only query on `batch` as a set, whatever its order."""
        registry, options = self._select_references(batch, options)
        predictions = registry.predict_images(_build_unordered_window(batch, options), options)
        if not registry.models:
            return Judgement(None, None, predictions)
        window = _build_unordered_window(batch, options, registry.query_field_count)
        scores = {
            index: convert_surprise_to_score(registry.models[index].compute_surprise(window), options.false_alarm_rate)
            for index in registry.rank_environments(window)
        }
        environment = next((options.aliases.get(index, index) for index, score in scores.items() if score < 1), None)
        return Judgement(environment, min(scores.values()), predictions)

    def compute_heat_map(self, batch: FeatureBatch, options: TrackerOptions) -> Floats:
        """Returns the anomaly of each cell of one image, in 0..1; under 0.5 unless its score or atypicality is 1."""
        registry, options = self._select_references(batch, options)
        if not registry.models:
            return np.zeros((GRID_SIZE, GRID_SIZE), np.float32)
        window = _build_unordered_window(batch, options, registry.query_field_count)
        model = registry.models[registry.rank_environments(window)[0]]
        surprise = max(model.compute_surprise(window), float(model.score_images(window)[0][0]))
        is_outlier = convert_surprise_to_score(surprise, options.false_alarm_rate) >= 1
        return model.compute_heat_map(window) * np.float32(1 if is_outlier else TRACKER.inlier_heat_scale)

    def _select_references(
        self, batch: FeatureBatch, options: TrackerOptions
    ) -> tuple[EnvironmentRegistry, TrackerOptions]:
        """Returns the environments and the options for a query. One image of a patrol is judged within its preset."""
        registry = self.snapshot.registry
        if options.patrol and len(batch.rows) == 1:
            preset = identify_preset(self.snapshot, options, StructureTensorField.from_frame(batch.frames[0]))
            if preset is not None:
                options = options.select_preset(preset)
                if options.expect is None:
                    registry = registry.select_environments(self.snapshot.presets[preset].environments)
        return registry.restrict_to_expected(options), options

    def enrol_images(self, batch: FeatureBatch, environment: int, options: TrackerOptions) -> Self:
        """Adds `batch` to `environment`. A new one needs at least 8 images, and streamed images never alter it."""
        state, registry = self.snapshot.state, self.snapshot.registry
        window = _build_unordered_window(batch, options, TRACKER.enrolment_field_count)
        if model := registry.models.get(environment):
            update = model.enrol_images(window, registry.get_samples(environment))
        else:
            update = fit_enrolled_model(window, options)
        registry = registry.apply_update(environment, update)
        return type(self)(self.snapshot._replace(state=replace(state, mean_heading=None), registry=registry))

    def compute_appearance_ratios(self, rows: Floats, environment: int, ignore: Polygons = ()) -> Floats | None:
        """Returns (N, 2): brightness and sharpness relative to `environment`. None until that has a model."""
        model = self.snapshot.registry.models.get(environment)
        return None if model is None else compute_appearance_ratios(model.cell_range.reference, rows, ignore)

    def encode_changes(self, ancestor: Tracker) -> dict[str, bytes]:
        """Returns the parts that differ from `ancestor`, which may be an empty tracker. A deleted part is b""."""
        return storage.encode_changes(self.snapshot, ancestor.snapshot)

    def apply_changes(self, parts: Mapping[str, bytes]) -> Self:
        """Returns this tracker with `parts`, a result of `encode_changes`, applied."""
        return type(self)(storage.apply_changes(self.snapshot, parts))


def _build_unordered_window(batch: FeatureBatch, options: TrackerOptions, max_field_count: int = 0) -> StepWindow:
    """Returns images that have no position in a stream as up to `max_field_count` steps, each with a tensor field."""
    rows = quantize_rows(batch.rows)
    times = np.zeros(len(rows))
    if not max_field_count:
        return StepWindow([Step(rows, np.arange(len(rows)), times)], options.ignore)
    steps = [
        Step(rows[group], group, times[group], tensor_field=StructureTensorField.from_frame(batch.frames[group[0]]))
        for group in np.array_split(compute_hash_order(rows), min(max_field_count, len(rows)))
    ]
    return StepWindow(steps, options.ignore)
