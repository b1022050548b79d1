"""Parsing of stream options. `typica_client.stream_options` defines them, for the server and the client alike."""

from collections.abc import Mapping
from typing import Any

import msgspec

from typica_client.stream_options import PresetRegion, StreamOptions
from typica_models.images import Polygons
from typica_service.domain.errors import InvalidInputError

__all__ = ["StreamOptions", "get_ignored_polygons", "list_masked_presets", "merge_options"]


def merge_options(current: StreamOptions, changes: Mapping[str, Any]) -> StreamOptions:
    """Returns `current` with the JSON values in `changes` applied. A null `image_size` keeps the current one."""
    try:
        options = current.with_changes(changes)
    except msgspec.ValidationError as error:
        raise InvalidInputError(str(error)) from None
    return msgspec.structs.replace(options, image_size=options.image_size or current.image_size)


def get_ignored_polygons(options: StreamOptions, *presets: int | None) -> Polygons:
    """Returns the regions of `ignore` that apply to every view or to one of `presets`, hashable for caching masks."""
    return tuple(
        tuple(entry.polygon if isinstance(entry, PresetRegion) else entry)
        for entry in options.ignore
        if not isinstance(entry, PresetRegion) or entry.view in presets
    )


def list_masked_presets(options: StreamOptions) -> set[int]:
    """Returns the presets that have regions of their own in `ignore`."""
    return {entry.view for entry in options.ignore if isinstance(entry, PresetRegion)}
