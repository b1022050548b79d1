"""Parses the TOML file of `typica watch`. An error names its line or its key, and never quotes a URL."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from typica_client.camera_locations import BACKSLASH_HINT, is_camera_location, resolve_location
from typica_client.errors import TypicaError
from typica_client.sources.base import DateOrder, SourceOptions, TimeSource
from typica_client.sources.capture_times import parse_timezone
from typica_client.stream_options import StreamOptions

DEFAULT_FPS = 1
REGION_KEYS = (".ignore", ".zones")


class CameraTable(msgspec.Struct, frozen=True):
    """The keys of a camera's TOML table, other than its stream's options."""

    url: Annotated[str, msgspec.Meta(min_length=1)]
    fps: Annotated[float, msgspec.Meta(gt=0, le=1000)] | None = None
    max_side: Annotated[int, msgspec.Meta(ge=8)] | None = None
    ca_file: str | None = None
    insecure: bool = False
    times: TimeSource = "auto"
    timezone: str | None = None
    date_order: DateOrder | None = None


class CameraConfig(NamedTuple):
    stream: str
    location: str
    source_options: SourceOptions
    stream_options: dict[str, Any]


def read_camera_configs(path: Path) -> list[CameraConfig]:
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        _validate_keys(tables, ["cameras"], "")
        if not (isinstance(cameras := tables.get("cameras"), dict) and cameras):
            raise TypicaError("it has no camera: start each with a line such as [cameras.gate]")
        return [_parse_camera(name, table, path.parent) for name, table in cameras.items()]
    except UnicodeDecodeError:
        raise TypicaError(f"{path} is not UTF-8, as TOML must be: save it again in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        has_backslash = "\\" in error.doc.split("\n")[error.lineno - 1]
        raise TypicaError(f"{path}: {error}{f': {BACKSLASH_HINT}' if has_backslash else ''}") from None
    except TypicaError as error:
        raise TypicaError(f"{path}: {error}") from None


def _parse_camera(name: str, table: Any, base_directory: Path) -> CameraConfig:
    """Relative paths in `table` are resolved against `base_directory`."""
    table_name = f"cameras.{name}"
    if not isinstance(table, dict) or not name:
        raise TypicaError(f"{table_name} is not a camera: start each with a line such as [cameras.gate]")
    _validate_keys(table, [*CameraTable.__struct_fields__, *StreamOptions.__struct_fields__], f"{table_name}.")
    stream_options = {key: value for key, value in table.items() if key in StreamOptions.__struct_fields__}
    try:
        camera = msgspec.convert(table, CameraTable)
        StreamOptions().with_changes(stream_options)
    except msgspec.ValidationError as error:
        message, _, key = str(error).partition(" - at `$")
        if key.startswith(REGION_KEYS) and message.endswith("<= 1.0"):
            message += ": divide pixel coordinates by the frame's width and height"
        raise TypicaError(f"{table_name}{key.rstrip('`')}: {message}") from None
    location = resolve_location(camera.url, f"{table_name}.url", base_directory)
    ca_file = base_directory / camera.ca_file if camera.ca_file else None
    if ca_file and not ca_file.is_file():
        raise TypicaError(f"{table_name}.ca_file: there is no file {ca_file}")
    source_options = SourceOptions(
        fps=camera.fps or (DEFAULT_FPS if is_camera_location(location) else None),
        max_side=camera.max_side,
        times=camera.times,
        timezone=parse_timezone(camera.timezone, f"{table_name}.timezone"),
        date_order=camera.date_order,
        ca_file=ca_file,
        insecure=camera.insecure,
    )
    return CameraConfig(name, location, source_options, stream_options)


def _validate_keys(keys: Iterable[str], allowed_keys: list[str], prefix: str) -> None:
    for key in keys:
        if key not in allowed_keys:
            matches = difflib.get_close_matches(key.lower(), allowed_keys, 1)
            hint = f"did you mean `{matches[0]}`?" if matches else f"the keys are {', '.join(allowed_keys)}"
            raise TypicaError(f"{prefix}{key} is not a key: {hint}")
