"""The conversion of a tracker's parts from storage format 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct, field

from typica_models.detection.camera.model import CameraModel
from typica_models.detection.cell_range import CellRangeModel, compute_cell_mask
from typica_models.detection.drift.gaussian import Gaussian
from typica_models.detection.drift.model import DriftModel
from typica_models.detection.health import FeedHealth, StreamClock
from typica_models.detection.layout import VECTOR, Doubles, Floats
from typica_models.detection.registry import Sample
from typica_models.detection.state import TrackerState
from typica_models.detection.storage import decode_part, encode_part


class _Format1Range(Struct):
    reference: Floats = field(name="background")
    low: Floats
    high: Floats


class _Format1Profile(Struct):
    image_count: int = field(name="count")
    is_fixed_camera: bool = field(name="still")
    gaussian: Gaussian = field(name="population")
    column_range: _Format1Range = field(name="scene")
    recent_scores: Doubles = field(name="usual")


def migrate_format_1(parts: Mapping[str, bytes]) -> dict[str, bytes]:
    """Keeps every environment, and resets the CUSUM. A camera gets its background model at its next visit."""
    converted: dict[str, Any] = {}
    for path, data in sorted(parts.items(), key=lambda part: (len(part[0]), part[0])):
        match path.split("/") if data else ():
            case ["head"]:
                image_count, environment, *_ = decode_part(data, list[Any])
                clock, feed = StreamClock(now_ms=1), FeedHealth(last_ok_ms=1)
                converted[path] = TrackerState(image_count, environment, clock, feed)
            case ["profile", index]:
                converted[f"model/{index}"] = _convert_profile(decode_part(data, _Format1Profile))
            case ["sample", index, _] if not decode_part(parts[f"profile/{index}"], _Format1Profile).is_fixed_camera:
                rows = decode_part(data, np.ndarray)
                if rows.shape[1] >= VECTOR.stop:  # a backbone's rows lacked the unit vectors, so they are dropped
                    rows = rows[:0]
                converted[f"sample/{len(converted)}"] = Sample(int(index), rows)
    return {path: encode_part(part) for path, part in converted.items()}


def _convert_profile(profile: _Format1Profile) -> DriftModel | CameraModel:
    reference, bounds = profile.column_range.reference, (profile.column_range.low, profile.column_range.high)
    # One row for each bound of each column, with the other columns at the reference.
    extreme_rows = np.concatenate([reference + np.diag(bound - reference) for bound in bounds])
    cell_range = CellRangeModel.fit(extreme_rows, compute_cell_mask(()))
    if profile.is_fixed_camera:
        return CameraModel(cell_range, profile.recent_scores.astype(np.float32))
    return DriftModel(cell_range, profile.gaussian, profile.image_count)
