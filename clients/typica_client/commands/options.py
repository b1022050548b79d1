"""The options that commands share, and their parsing."""

from datetime import datetime, tzinfo
from pathlib import Path
from typing import Annotated, Any

import typer

from typica_client.client import Client
from typica_client.errors import TypicaError
from typica_client.sources.capture_times import convert_to_unix_time


def create_option(name: str, help: str, *short_names: str, **settings: Any) -> Any:
    """Returns the option `--some-name`, which is also read from the variable TYPICA_SOME_NAME."""
    settings.setdefault("envvar", "TYPICA_" + name.upper().replace("-", "_"))
    return typer.Option(f"--{name}", *short_names, help=help, **settings)


def resolve_environment_id(client: Client, id_or_name: str | None) -> int | None:
    """A name takes precedence over an id, since products are often named by a number."""
    if id_or_name is None:
        return None
    environments = client.environments()
    ids_by_name = [environment.id for environment in environments if environment.name == id_or_name]
    ids = ids_by_name or [environment.id for environment in environments if str(environment.id) == id_or_name]
    if len(ids) != 1:
        raise TypicaError(f"{id_or_name!r} names {'several environments' if ids else 'no environment'} of this stream")
    return ids[0]


def parse_time_option(text: str | None, option_name: str, timezone: tzinfo | None = None) -> float | None:
    """Returns Unix seconds. `text` without a time zone is in `timezone`, or else local, as printed times are."""
    try:
        return None if text is None else convert_to_unix_time(datetime.fromisoformat(text), timezone)
    except ValueError:
        examples = "2024-06-20, 2024-06-20T21:30 or 2024-06-20T21:30Z"
        raise TypicaError(f"{option_name} is a time such as {examples}") from None


Url = Annotated[str, create_option("url", "The server.")]
Stream = Annotated[str, create_option("stream", "The camera or feed.")]
ApiKey = Annotated[str | None, create_option("api-key", "The server's key, if it has one.")]
SenderKey = Annotated[
    str | None, create_option("api-key", "The server's key.", envvar=["TYPICA_API_KEY", "TYPICA_INGEST_KEY"])
]
Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE", help="Directories, image files, videos, camera URLs, .npy or .npz.")
]
Fps = Annotated[float | None, create_option("fps", "Frames to sample from each second of video. Default: all.", gt=0)]
AsJson = Annotated[bool, create_option("json", "Print JSON instead of a table.")]
Resolution = Annotated[int | None, create_option("resolution", "Inspection reads about this many pixels squared.")]
StateDirectory = Annotated[
    Path | None, create_option("state-dir", "Where to record what was sent. Default: ~/.local/state/typica.")
]
EnvironmentId = Annotated[int, typer.Argument(metavar="ENVIRONMENT", help="The environment's index.")]
