"""A stream's options, with their defaults and ranges. The server validates and stores this same struct."""

import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from typica_client.alert_replies import AlertKind

type Method = Literal["auto", "cult", "ircl"]
type Learn = Literal["auto", "approved", "off"]

MIN_ZONE_AREA = 0.002  # of its bounding box, as a fraction of the frame

Side = Annotated[int, Meta(ge=1, le=128)]
Level = Annotated[int, Meta(ge=0, le=65535)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Polygon = Annotated[list[tuple[Fraction, Fraction]], Meta(min_length=3, max_length=256)]
Threshold = Annotated[float, Meta(gt=0, le=1e6)]


class PresetRegion(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of `ignore` that applies to one preset of a patrol."""

    polygon: Polygon
    view: Annotated[int, Meta(ge=0, description="The preset, as the replies' `view` gives it")]


class Zone(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An area in which objects that appear or are removed are reported."""

    name: Annotated[str, Meta(min_length=1, max_length=64)]
    polygon: Polygon
    min_seconds: Annotated[float, Meta(ge=1, le=604_800, description="For which a change must last")] = 60.0
    view: Annotated[
        Annotated[int, Meta(ge=0)] | None, Meta(description="The one preset of a patrol that has it; null for all")
    ] = None

    def __post_init__(self) -> None:
        if not self.name.strip() or any(unicodedata.category(character) == "Cc" for character in self.name):
            raise ValueError("a zone's name must not be blank or contain control characters")
        widths, heights = zip(*self.polygon, strict=True)
        if (max(widths) - min(widths)) * (max(heights) - min(heights)) < MIN_ZONE_AREA:
            raise ValueError(
                f"zone {self.name!r} covers under {MIN_ZONE_AREA:.1%} of the frame, too little for an object"
            )


class StreamOptions(msgspec.Struct, frozen=True):
    """In a request, omitted options keep their value."""

    method: Method = "auto"
    image_size: Annotated[
        tuple[Side, Side] | None,
        Meta(description="The VAE's working height and width. Default: the first image's, within 64 a side"),
    ] = None
    backbone: Annotated[str, Meta(max_length=1024, description="`builtin`, or a model that the operator allows")] = (
        "builtin"
    )
    learn: Learn = "auto"
    false_alarm_rate: Annotated[
        float, Meta(ge=1e-6, le=0.2, description="Sets the threshold at which atypicality is 1")
    ] = 0.001
    stale_after: Annotated[
        float, Meta(gt=0, le=1e9, description="Seconds without a batch before the feed is `stale`")
    ] = 300.0
    ignore: Annotated[
        list[Polygon | PresetRegion],
        Meta(max_length=64, description="Polygons, in 0..1 from the top left, that detection leaves out"),
    ] = []
    levels: Annotated[
        tuple[Level, Level] | None,
        Meta(description="Black and white, for images deeper than 8 bits. Default: from the first frames"),
    ] = None
    lambda0: Annotated[Threshold, Meta(description="`cult`: α under which an environment counts as learned")] = 0.25
    lambda1: Annotated[Threshold, Meta(description="`cult`: α over which a new environment opens")] = 1.4
    inspect: Annotated[
        bool, Meta(description="Score each image patch by patch. `false_alarm_rate` then defaults to 0.01")
    ] = False
    resolution: Annotated[
        int, Meta(ge=112, le=896, description="`inspect` reads about this number squared of each image's pixels")
    ] = 280
    expect: Annotated[
        Annotated[int, Meta(ge=0)] | None, Meta(description="The one environment that images are judged against")
    ] = None
    threshold: Annotated[
        Threshold, Meta(description="An image whose `score` is at or over it is flagged. It never rescales scores")
    ] = 1.0
    alerts: Annotated[
        dict[AlertKind, Literal["off", "info", "warning", "critical"]],
        Meta(description="Severities that replace the defaults, by kind of alert"),
    ] = {}
    pictures: Annotated[
        bool | None, Meta(description="Whether frames are kept for events and messages. Default: unless `learn` is off")
    ] = None
    patrol: Annotated[
        bool, Meta(description="The camera cycles through presets, each of which is a view with its own faults")
    ] = False
    zones: Annotated[
        list[Zone], Meta(max_length=64, description="Areas in which objects that appear or are removed are reported")
    ] = []

    @property
    def keeps_pictures(self) -> bool:
        return self.learn != "off" if self.pictures is None else self.pictures

    def __post_init__(self) -> None:
        if self.levels and self.levels[0] >= self.levels[1]:
            raise ValueError("levels: black must be below white")
        if self.patrol and (self.inspect or self.expect is not None or self.method == "cult"):
            raise ValueError("`patrol` cannot be combined with `inspect`, `expect` or method cult")
        if len({zone.name for zone in self.zones}) < len(self.zones):
            raise ValueError("zones: each needs a name of its own")
        if self.zones and self.method == "cult":
            raise ValueError("`zones` cannot be combined with method cult")

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """Returns a copy with the JSON or TOML values in `changes`. Raises msgspec.ValidationError for a wrong one."""
        if unknown_names := changes.keys() - self.__struct_fields__:
            name, choices = min(unknown_names)[:80], ", ".join(self.__struct_fields__)
            raise msgspec.ValidationError(f"unknown option {name!r}; the options are: {choices}")
        values = msgspec.structs.asdict(self) | dict(changes)
        if isinstance(side := values["image_size"], int):
            values["image_size"] = side, side
        return msgspec.convert(values, type(self), strict=False)
