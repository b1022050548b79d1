"""Copies the model of one environment from one tracker to another."""

from typing import Final

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from typica_models.detection import storage
from typica_models.detection.camera.model import CameraModel
from typica_models.detection.descriptor import FeatureBatch
from typica_models.detection.drift.model import DriftModel
from typica_models.detection.layout import QuantizedRows, quantize_rows
from typica_models.detection.model import ModelUpdate
from typica_models.detection.options import TrackerOptions
from typica_models.detection.tracker import Tracker

MAX_SAMPLE_ROWS: Final = 256  # of those that the model is refitted to when images are added


class _ExportedModel(Struct, frozen=True):
    model: DriftModel | CameraModel
    sample: QuantizedRows | None


def export_environment(tracker: Tracker, environment: int) -> bytes | None:
    """Returns None if `environment` has no model yet."""
    registry = tracker.snapshot.registry
    if not isinstance(model := registry.models.get(environment), DriftModel | CameraModel):
        return None
    samples = registry.get_samples(environment)
    return storage.encode_part(_ExportedModel(model, np.concatenate(samples)[:MAX_SAMPLE_ROWS] if samples else None))


def import_environment(tracker: Tracker, environment: int, data: bytes) -> Tracker:
    """Returns `tracker` with `data`, from `export_environment`, as the model of `environment`."""
    exported: _ExportedModel = storage.decode_part(data, _ExportedModel)
    snapshot = tracker.snapshot
    registry = snapshot.registry.apply_update(environment, ModelUpdate(exported.model, exported.sample))
    return Tracker(snapshot._replace(state=replace(snapshot.state, mean_heading=None), registry=registry))


def validate_export(data: bytes, probe: FeatureBatch) -> None:
    """Raises ValueError unless `data` is a model that can process `probe`, a batch from the target's descriptor."""
    options = TrackerOptions(inspect=True)
    try:
        tracker = import_environment(import_environment(Tracker(), 0, data), 1, data)
        np.concatenate([quantize_rows(probe.rows), *tracker.snapshot.registry.get_samples(0)], casting="no")
        _, verdict = tracker.step(probe, None, 0, options)
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"the change detector's model is invalid: {error}") from error
    if not np.isfinite([verdict.atypicality or 0, *verdict.predictions.score]).all():
        raise ValueError("the change detector's model gives scores that are not finite")
