"""`typica status` and `typica stream`."""

import re
from typing import Annotated, Any

import msgspec
import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import (
    ApiKey,
    AsJson,
    Resolution,
    Stream,
    Url,
    create_option,
    resolve_environment_id,
)
from typica_client.commands.terminal import format_state, print_json, print_line, print_table
from typica_client.errors import TypicaError
from typica_client.replies import Learn, Method, StreamSummary


def show_status(url: Url = DEFAULT_URL, api_key: ApiKey = None, as_json: AsJson = False) -> None:
    """Show every stream: its environment, its health and its training."""
    with Client(url, api_key=api_key, retry_for=0) as client:
        streams = client.streams()
    if as_json:
        print_json(streams)
    elif streams:
        print_table(
            ("Stream", "Images", "Environment", "Status", "State", "Reason", "Alerts", "Atypicality", "Model"),
            map(_format_status_row, streams),
        )
    else:
        print_line("No streams yet. Start one with `typica send SOURCE`, or try `typica demo`.")


def _format_status_row(stream: StreamSummary) -> tuple[object, ...]:
    training = stream.training
    activity = "failed" if training.error else "idle" if training.idle else "training"
    return (
        stream.stream,
        f"{stream.image_count:,}",
        f"{stream.environment} {stream.name}" if stream.name else stream.environment,
        format_state(stream.status),
        format_state(stream.state if stream.health == "ok" else stream.health),
        stream.reason,
        " ".join(alert.kind for alert in stream.alerts) or None,
        stream.atypicality,
        activity if stream.model_version is None else f"v{stream.model_version}, {activity}",
    )


def configure_stream(
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    method: Annotated[Method | None, create_option("method", "The detector and learner.")] = None,
    image_size: Annotated[
        str | None, create_option("image-size", "The VAE's working size: SIDE or HEIGHTxWIDTH.")
    ] = None,
    backbone: Annotated[str | None, create_option("backbone", "builtin, or a model that the server allows.")] = None,
    # TYPICA_LEARN is the server's default: only showing a stream's options must not apply it.
    learn: Annotated[
        Learn | None, create_option("learn", "Which environments are trained on.", envvar="TYPICA_STREAM_LEARN")
    ] = None,
    false_alarm_rate: Annotated[float | None, create_option("false-alarm-rate", "Calibrates scores.")] = None,
    threshold: Annotated[float | None, create_option("threshold", "A score at or over it is flagged.")] = None,
    stale_after: Annotated[float | None, create_option("stale-after", "Seconds without a batch until `stale`.")] = None,
    ignore: Annotated[
        list[str] | None,
        create_option("ignore", "LEFT,TOP,RIGHT,BOTTOM or X,Y,X,Y,X,Y… in 0..1; repeat it, or give none."),
    ] = None,
    levels: Annotated[str | None, create_option("levels", "BLACK,WHITE for images of over 8 bits.")] = None,
    inspect: Annotated[
        bool | None, typer.Option("--inspect/--no-inspect", envvar="TYPICA_INSPECT", help="Score each patch.")
    ] = None,
    resolution: Resolution = None,
    expect: Annotated[
        str | None, create_option("expect", "Score against this environment only: an id, a name or none.")
    ] = None,
    lambda0: Annotated[float | None, create_option("lambda0", "cult: α under which an environment is learned.")] = None,
    lambda1: Annotated[float | None, create_option("lambda1", "cult: α over which an environment opens.")] = None,
    alerts: Annotated[
        list[str] | None,
        create_option("alert", "KIND=off, info, warning or critical; repeat it, or give none. Replaces all overrides."),
    ] = None,
    pictures: Annotated[
        bool | None,
        typer.Option("--pictures/--no-pictures", envvar="TYPICA_STREAM_PICTURES", help="Keep frames for messages."),
    ] = None,
    patrol: Annotated[
        bool | None,
        typer.Option("--patrol/--no-patrol", envvar="TYPICA_PATROL", help="The camera cycles through presets."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a stream's options, after setting any that are given."""
    values: dict[str, Any] = {
        "method": method,
        "image_size": image_size and _parse_size(image_size),
        "backbone": backbone,
        "learn": learn,
        "false_alarm_rate": false_alarm_rate,
        "threshold": threshold,
        "stale_after": stale_after,
        "ignore": ignore and [_parse_polygon(text) for text in ignore if text != "none"],
        "levels": levels and _parse_numbers(levels, "--levels is BLACK,WHITE, such as 0,1023"),
        "inspect": inspect,
        "resolution": resolution,
        "lambda0": lambda0,
        "lambda1": lambda1,
        "alerts": alerts and dict(text.partition("=")[::2] for text in alerts if text != "none"),
        "pictures": pictures,
        "patrol": patrol,
    }
    changes = {name: value for name, value in values.items() if value is not None}
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        if expect is not None:
            changes["expect"] = None if expect == "none" else resolve_environment_id(client, expect)
        options = (client.configure(**changes) if changes else client.summary()).options
    if as_json:
        print_json(options)
    else:
        print_table(
            ("Option", "Value"),
            ((name, None if value is None else str(value)) for name, value in msgspec.structs.asdict(options).items()),
        )


def _parse_numbers(text: str, usage: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise TypicaError(f"{usage}, not {text!r}") from None


def _parse_polygon(text: str) -> list[tuple[float, float]]:
    usage = "--ignore is a box, such as 0,0,0.4,0.1, or the X,Y of three corners or more"
    numbers = _parse_numbers(text, usage)
    if len(numbers) == 4:
        left, top, right, bottom = numbers
        return [(left, top), (right, top), (right, bottom), (left, bottom)]
    if len(numbers) < 6 or len(numbers) % 2:
        raise TypicaError(f"{usage}, not {text!r}")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:[x×](\d+))?", text.lower())):
        raise TypicaError(f"--image-size is SIDE or HEIGHTxWIDTH, such as 48x64, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


def erase_stream(
    stream: Annotated[str, typer.Argument(help="The stream to erase.")],
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    yes: Annotated[bool, create_option("yes", "Do not ask first.", "-y")] = False,
) -> None:
    """Erase a stream, with its environments, models and images."""
    if not stream:
        raise TypicaError("name the stream to erase")
    if not yes:
        typer.confirm(f"Erase stream {stream!r} and all that it has learned?", abort=True)
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        pending_detail = client.erase()
    print_line(f"Erased stream {stream}", f": {pending_detail}" if pending_detail else ".")
