"""The tracker's options for a stream."""

from typica_models.detection import TrackerOptions
from typica_service.domain.options import get_ignored_polygons, list_masked_presets
from typica_service.features.alerts.view_scope import is_patrol
from typica_service.storage.stream import Stream


def build_tracker_options(stream: Stream, max_environments: int, *, images_are_parts: bool) -> TrackerOptions:
    options, has_embeddings = stream.options, stream.config.embedding_dimension is not None
    return TrackerOptions(
        false_alarm_rate=options.false_alarm_rate,
        max_environments=max_environments,
        aliases=stream.get_aliases(),
        ignore=get_ignored_polygons(options),
        expect=options.expect,
        inspect=images_are_parts or has_embeddings,  # never a fixed camera
        patrol=is_patrol(stream),
        patrol_serial=stream.views.patrol_serial,
        ignore_by_preset={preset: get_ignored_polygons(options, preset) for preset in list_masked_presets(options)},
    )
