"""The per-stream options of the tracker."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from typica_models.images import Polygons


class TrackerOptions(NamedTuple):
    false_alarm_rate: float = 0.001
    max_environments: int = 256
    aliases: Mapping[int, int] = {}  # from a merged environment to the one that it was merged into
    ignore: Polygons = ()
    expect: int | None = None  # compare with this environment only
    inspect: bool = False  # the images are parts, so never a fixed camera's, however well they are aligned
    patrol: bool = False  # the camera cycles through presets
    patrol_serial: int = 0  # a new value discards the presets
    ignore_by_preset: Mapping[int, Polygons] = {}  # replaces `ignore` at those presets

    def select_preset(self, preset: int) -> Self:
        """Returns the options for the images of `preset`."""
        return self._replace(ignore=self.ignore_by_preset.get(preset, self.ignore))

    def select_expected(self, environments: Iterable[int]) -> list[int]:
        """Returns those of `environments` that are `expect` or are merged with it."""
        target = None if self.expect is None else self.aliases.get(self.expect, self.expect)
        return [index for index in environments if self.aliases.get(index, index) == target]
