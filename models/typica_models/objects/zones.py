"""The areas of a view in which objects are detected."""

from typing import NamedTuple

import numpy as np

from typica_models.images import Polygons, Size, compute_visibility_mask
from typica_models.objects.config import OBJECTS
from typica_models.objects.log_images import Mask


class Zone(NamedTuple):
    name: str
    polygon: tuple[tuple[float, float], ...]
    min_seconds: float


class ZoneLayout(NamedTuple):
    """The zones of one view, at least one, and the regions that it ignores."""

    zones: tuple[Zone, ...]
    ignore: Polygons = ()

    @property
    def window_seconds(self) -> float:
        return min(OBJECTS.max_window_seconds, *(zone.min_seconds for zone in self.zones))

    def get_interval_index(self, capture_time: float) -> int:
        """Each interval of capture time has at most one sample."""
        return int(capture_time * OBJECTS.intervals_per_window // self.window_seconds)

    def get_visible_mask(self, size: Size) -> Mask:
        return compute_visibility_mask(self.ignore, size)

    def compute_zone_mask(self, zone: Zone, size: Size) -> Mask:
        return ~compute_visibility_mask((zone.polygon,), size) & self.get_visible_mask(size)

    def find_zone(self, mask: Mask) -> Zone | None:
        """Returns the zone that covers most of `mask`, or None. Ties go to the smallest `min_seconds`."""
        size = mask.shape[0], mask.shape[1]
        areas = {zone: np.count_nonzero(mask & self.compute_zone_mask(zone, size)) for zone in self.zones}
        zone = max(self.zones, key=lambda zone: (areas[zone], -zone.min_seconds))
        return zone if areas[zone] >= OBJECTS.min_area_fraction * mask.size else None
