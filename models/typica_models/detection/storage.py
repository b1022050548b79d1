"""The serialization of a tracker as named parts, so that a batch writes only those that it changed.

`head` holds the `TrackerState`. The other parts are entries of five tables: `step/POSITION`, `model/ENVIRONMENT`,
`sample/SERIAL`, `preset/INDEX` and `template/INDEX`. An empty value deletes a part.
"""

from collections.abc import Mapping
from typing import Any, Final

import msgspec
import numpy as np
from numpy.typing import NDArray

from typica_models.detection.camera.model import CameraModel
from typica_models.detection.drift.model import DriftModel
from typica_models.detection.registry import EnvironmentRegistry, Sample
from typica_models.detection.state import Preset, PresetTemplate, TrackerSnapshot, TrackerState
from typica_models.detection.steps import Step

_TABLE_TYPES: Final[dict[str, Any]] = {
    "step": Step,
    "model": DriftModel | CameraModel,
    "sample": Sample,
    "preset": Preset,
    "template": PresetTemplate,
}


def encode_part(part: object) -> bytes:
    return msgspec.msgpack.encode(part, enc_hook=lambda array: (array.dtype.str, array.shape, array.tobytes()))


def decode_part(data: bytes, part_type: Any) -> Any:
    return msgspec.msgpack.decode(data, type=part_type, dec_hook=_decode_array)


def _decode_array(_: type, encoded: tuple[str, list[int], bytes]) -> NDArray[Any]:
    dtype, shape, data = encoded
    return np.frombuffer(data, dtype).reshape(shape)


def _get_tables(snapshot: TrackerSnapshot) -> tuple[Mapping[int, Any], ...]:
    """In the order of `_TABLE_TYPES`."""
    return snapshot.steps, snapshot.registry.models, snapshot.registry.samples, snapshot.presets, snapshot.templates


def encode_changes(new: TrackerSnapshot, old: TrackerSnapshot) -> dict[str, bytes]:
    """Returns the parts of `new` that differ from `old`. Parts are immutable, so they are compared by identity."""
    parts = {} if new.state is old.state else {"head": encode_part(new.state)}
    for table_name, new_table, old_table in zip(_TABLE_TYPES, _get_tables(new), _get_tables(old), strict=True):
        if new_table is not old_table:
            for key in old_table.keys() - new_table.keys():
                parts[f"{table_name}/{key}"] = b""
            for key, part in new_table.items():
                if part is not old_table.get(key):
                    parts[f"{table_name}/{key}"] = encode_part(part)
    return parts


def apply_changes(snapshot: TrackerSnapshot, parts: Mapping[str, bytes]) -> TrackerSnapshot:
    tables = dict(zip(_TABLE_TYPES, _get_tables(snapshot), strict=True))
    edited_tables: dict[str, dict[int, Any]] = {}
    for path, data in parts.items():
        table_name, _, key = path.partition("/")
        if table_name in _TABLE_TYPES:
            table = edited_tables.setdefault(table_name, dict(tables[table_name]))
            table[int(key)] = decode_part(data, _TABLE_TYPES[table_name]) if data else None
        elif path != "head":
            raise ValueError(f"{path!r} is not a part of a tracker: expected 'head' or an entry of {[*_TABLE_TYPES]}")
    for table_name, table in edited_tables.items():
        tables[table_name] = {key: table[key] for key in sorted(table) if table[key] is not None}
    state = decode_part(parts["head"], TrackerState) if "head" in parts else snapshot.state
    is_registry_edited = edited_tables.keys() & {"model", "sample"}
    registry = EnvironmentRegistry(tables["model"], tables["sample"]) if is_registry_edited else snapshot.registry
    return TrackerSnapshot(state, tables["step"], registry, tables["preset"], tables["template"])
