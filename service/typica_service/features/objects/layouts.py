"""Converts a stream's options to the detector's form."""

from typica_models.objects import Zone, ZoneLayout
from typica_service.domain.options import StreamOptions, get_ignored_polygons


def build_layout(options: StreamOptions, preset: int | None) -> ZoneLayout | None:
    """Returns None if `preset` has no zone. `preset` is None unless the camera patrols."""
    zones = tuple(
        Zone(zone.name, tuple(zone.polygon), zone.min_seconds) for zone in options.zones if zone.view in (None, preset)
    )
    return ZoneLayout(zones, get_ignored_polygons(options, preset)) if zones else None
