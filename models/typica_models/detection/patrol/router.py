"""Assigns each frame of a patrol to a preset, and learns the presets and their order."""

from collections.abc import Mapping
from functools import lru_cache
from statistics import median_low, mode
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from typica_models.detection.camera.background import BackgroundModel
from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.model import CameraModel
from typica_models.detection.camera.registration import Peak, Spectrum, compute_spectrum, find_peak
from typica_models.detection.cell_range import compute_cell_mask
from typica_models.detection.layout import LIGHT, Floats
from typica_models.detection.model import EnvironmentModel
from typica_models.detection.options import TrackerOptions
from typica_models.detection.patrol.config import PATROL
from typica_models.detection.state import PatrolState, Preset, PresetTemplate, Stop, TrackerSnapshot
from typica_models.images import Polygons
from typica_models.verdict import ChangeCause

type Models = Mapping[int, EnvironmentModel]


class PresetRouter:
    """Mutable copies of `state`, and of the presets and templates of `snapshot`, for one batch."""

    def __init__(self, state: PatrolState, snapshot: TrackerSnapshot, options: TrackerOptions) -> None:
        self.state, self._options = replace(state), options
        self.presets, self.templates = dict(snapshot.presets), dict(snapshot.templates)

    def route_frame(
        self, orientation: NDArray[Any], row: Floats, now_ms: int, models: Models, *, can_add_preset: bool
    ) -> int | None:
        """Returns the preset of a frame, or None while the camera moves. A new preset has no `environments` yet."""
        state, spectrum = self.state, compute_spectrum(orientation, self._options.ignore)
        is_learning = self._is_learning(now_ms)
        state.learning_frame_count += is_learning
        preset = self._match_preset(spectrum, models, PATROL.max_shift_cells)
        if preset is None and is_learning and (template := self._extend_stop(orientation, spectrum, now_ms)):
            preset = self._match_preset(_get_spectrum(template, self._options.ignore), models, PATROL.max_shake_cells)
            if preset is None and can_add_preset and len(self.presets) < PATROL.max_presets:
                preset = len(self.presets)
                self.presets[preset], self.templates[preset] = Preset(), template
                state.learning_start_ms, state.learning_frame_count = now_ms, 0
        elif preset is not None and self.templates[preset].frame_count < PATROL.template_frame_count:
            template = self.templates[preset]
            peak = find_peak(_get_spectrum(template, self._options.ignore), spectrum, PATROL.max_shake_cells)
            self.templates[preset] = _add_frame(template, orientation, peak)
        if preset is None:
            return None if is_learning else self._follow_schedule(row, now_ms)
        if preset != state.preset:
            self._record_arrival(preset, now_ms)
        state.stop = None
        return preset

    def identify_preset(self, orientation: NDArray[Any], models: Models) -> int | None:
        """A read-only query, by the edges alone."""
        return self._match_preset(compute_spectrum(orientation, self._options.ignore), models, PATROL.max_shift_cells)

    def _is_learning(self, now_ms: int) -> bool:
        state = self.state
        is_cycle_closed = all(preset.departures for preset in self.presets.values())
        timeout = PATROL.learning if is_cycle_closed else PATROL.first_cycle_learning
        state.is_learned |= bool(self.presets) and timeout.is_passed(
            now_ms - state.learning_start_ms, state.learning_frame_count
        )
        return not state.is_learned

    def _match_preset(self, spectrum: Spectrum, models: Models, max_shift_cells: int) -> int | None:
        correlations = {
            index: self._correlate_preset(index, spectrum, models, max_shift_cells) for index in self.presets
        }
        best = max(correlations, key=correlations.__getitem__, default=None)
        return best if best is not None and correlations[best] >= CAMERA.min_peak_correlation else None

    def _correlate_preset(self, index: int, spectrum: Spectrum, models: Models, max_shift_cells: int) -> float:
        """Returns the best match with the template of preset `index`, or with its background in any light."""
        ignore = self._options.select_preset(index).ignore
        references: list[Spectrum | None] = [_get_spectrum(self.templates[index], ignore)]
        for model in map(models.get, self.presets[index].environments):
            # A cover over the lens is the same at every preset, so it identifies none.
            if isinstance(model, CameraModel) and model.background and model.opened_by is not ChangeCause.BLOCKED:
                references.append(_get_recent_spectrum(model.background, ignore))
                max_shift_cells = PATROL.max_shake_cells if model.background.is_shaky else max_shift_cells
        return max(find_peak(other, spectrum, max_shift_cells).correlation for other in references if other is not None)

    def _record_arrival(self, preset: int, now_ms: int) -> None:
        state = self.state
        if state.preset is not None and not state.is_scheduled:
            previous = self.presets[state.preset]
            departures = (*previous.departures, (preset, now_ms - state.arrival_ms))[-PATROL.departure_history_count :]
            self.presets[state.preset] = replace(previous, departures=departures)
        state.preset, state.arrival_ms, state.is_scheduled = preset, now_ms, False

    def _extend_stop(self, orientation: NDArray[Any], spectrum: Spectrum, now_ms: int) -> PresetTemplate | None:
        """Adds a frame to the stop if it has the same edges. Returns their template once they confirm a preset."""
        stop, self.state.stop = self.state.stop, Stop(orientation, now_ms)
        if stop is None:
            return None
        peak = find_peak(compute_spectrum(stop.values, self._options.ignore), spectrum, PATROL.max_shift_cells)
        if peak.correlation < PATROL.min_stop_correlation:
            return None
        template = _add_frame(PresetTemplate(stop.values, stop.frame_count), orientation, peak)
        evidence = stop.evidence + peak.correlation
        stop = self.state.stop = Stop(template.orientation, stop.start_ms, template.frame_count, evidence)
        is_still = max(abs(peak.row_shift), abs(peak.column_shift)) <= PATROL.max_stop_drift_cells
        is_lasting = PATROL.stop.is_passed(now_ms - stop.start_ms, stop.frame_count)
        return template if is_still and is_lasting and stop.evidence >= PATROL.min_stop_evidence else None

    def _follow_schedule(self, row: Floats, now_ms: int) -> int | None:
        """Returns the preset that is due, if the camera is still: it is dark, covered or turned away there."""
        state, light = self.state, row[LIGHT].astype(np.float16)
        stop, state.stop = state.stop, Stop(light, now_ms)
        if stop is None or stop.values.shape != light.shape or state.preset is None:
            return None
        changes = np.abs(light - stop.values)[compute_cell_mask(self._options.ignore)]
        if np.median(changes) > PATROL.max_stop_light_change:
            return None
        state.stop = Stop(light, stop.start_ms, stop.frame_count + 1)
        if not PATROL.stop.is_passed(now_ms - stop.start_ms, state.stop.frame_count):
            return None
        if departures := self.presets[state.preset].departures:
            successor = mode(preset for preset, _ in departures)
            due_ms = state.arrival_ms + median_low(duration for preset, duration in departures if preset == successor)
            if now_ms >= due_ms:
                state.preset, state.arrival_ms, state.is_scheduled = successor, max(due_ms, stop.start_ms), True
        return state.preset


def _add_frame(template: PresetTemplate, orientation: NDArray[Any], peak: Peak) -> PresetTemplate:
    """`peak` gives the shift of `orientation` from `template`."""
    aligned = np.roll(orientation, (-peak.row_shift, -peak.column_shift), (0, 1)).astype(np.float32)
    mean = template.orientation + (aligned - template.orientation) / (template.frame_count + 1)
    return PresetTemplate(mean.astype(np.float16), template.frame_count + 1)


@lru_cache(maxsize=256)
def _get_spectrum(template: PresetTemplate, ignore: Polygons) -> Spectrum:
    return compute_spectrum(template.orientation, ignore)


@lru_cache(maxsize=256)
def _get_recent_spectrum(background: BackgroundModel, ignore: Polygons) -> Spectrum | None:
    """Returns None for a background without stable edges."""
    return compute_spectrum(background.recent, ignore) if background.has_stable_edges else None
