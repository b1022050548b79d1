"""The commands that list alerts, and manage silences."""

import re
from typing import Annotated

import typer

from typica_client.alert_replies import DailyPeriod, Silence
from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import ApiKey, AsJson, Url, create_option, parse_time_option
from typica_client.commands.terminal import format_value, print_json, print_line, print_table
from typica_client.errors import TypicaError

SEVERITY_STYLES = {"critical": "bold red", "warning": "yellow"}
SECONDS_BY_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
DURATION_PATTERN = re.compile(r"(\d+(?:\.\d+)?)([smhd]?)")
PERIOD_PATTERN = re.compile(r"(\d?\d:\d\d)-(\d?\d:\d\d)")


def list_alerts(
    stream: Annotated[str | None, create_option("stream", "The camera or feed. Default: all.")] = None,
    include_resolved: Annotated[bool, create_option("all", "Include the resolved alerts.")] = False,
    start: Annotated[str | None, create_option("start", "Include those that fired at or after this time.")] = None,
    end: Annotated[str | None, create_option("end", "Include those that started at or before this time.")] = None,
    limit: Annotated[int, create_option("limit", "Show the latest this many.", min=1)] = 100,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """List the alerts that are firing, or with --all, --start or --end the resolved ones too."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        alerts = client.list_alerts(
            all_streams=stream is None,
            state=None if include_resolved or start or end else "firing",
            start=parse_time_option(start, "--start"),
            end=parse_time_option(end, "--end"),
            limit=limit,
        )
    if as_json:
        print_json(alerts)
    elif not alerts:
        print_line("No alerts.")
    else:
        rows = (
            (
                alert.stream,
                alert.kind,
                format_value(alert.severity, SEVERITY_STYLES.get(alert.severity, "")),
                alert.state + ", silenced" * alert.silenced,
                alert.started,
                alert.ended,
                alert.environment,
                alert.detail,
            )
            for alert in alerts
        )
        print_table(["stream", "kind", "severity", "state", "started", "ended", "environment", "detail"], rows)


def add_silence(
    streams: Annotated[list[str], typer.Argument(metavar="STREAM", help="Names, in which * matches any text.")],
    duration: Annotated[str | None, create_option("for", "Such as 90s, 30m, 2h or 7d.")] = None,
    daily: Annotated[str | None, create_option("daily", "A period of each day, such as 22:00-06:00.")] = None,
    timezone: Annotated[
        str | None, create_option("timezone", "The time zone of --daily, such as Europe/Paris.")
    ] = None,
    kinds: Annotated[list[str] | None, create_option("kind", "Only this kind of alert. Repeatable.")] = None,
    comment: Annotated[str, create_option("comment", "The reason.")] = "",
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Withhold the notifications of some streams. An alert that outlasts the silence is notified then."""
    if duration is None and daily is None:
        raise TypicaError("give --for, such as --for 2h, or --daily, such as --daily 22:00-06:00")
    seconds, period = _parse_duration(duration), _parse_daily_period(daily, timezone)
    with Client(url, api_key=api_key, retry_for=0) as client:
        silence = client.create_silence(streams, seconds, daily=period, kinds=kinds or None, comment=comment)
    _print_silences([silence], as_json=as_json)


def list_silences(as_json: AsJson = False, url: Url = DEFAULT_URL, api_key: ApiKey = None) -> None:
    """List the silences that have not ended."""
    with Client(url, api_key=api_key, retry_for=0) as client:
        _print_silences(client.list_silences(), as_json=as_json)


def delete_silence(
    silence_id: Annotated[str, typer.Argument(metavar="ID", help="From `typica silence list`.")],
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """End a silence now."""
    with Client(url, api_key=api_key, retry_for=0) as client:
        client.delete_silence(silence_id)


def _parse_duration(text: str | None) -> float | None:
    if text is None:
        return None
    if not (match := DURATION_PATTERN.fullmatch(text)):
        raise TypicaError("--for is a duration such as 90s, 30m, 2h or 7d")
    return float(match[1]) * SECONDS_BY_UNIT[match[2]]


def _parse_daily_period(text: str | None, timezone: str | None) -> DailyPeriod | None:
    if text is None and timezone is None:
        return None
    if not (timezone and (match := PERIOD_PATTERN.fullmatch(text or ""))):
        raise TypicaError("a daily silence needs both options, such as --daily 22:00-06:00 --timezone Europe/Paris")
    return DailyPeriod(match[1].zfill(5), match[2].zfill(5), timezone)


def _print_silences(silences: list[Silence], *, as_json: bool) -> None:
    if as_json:
        print_json(silences)
        return
    rows = (
        (
            silence.id,
            " ".join(silence.streams),
            " ".join(silence.kinds or ["all"]),
            (daily := silence.daily) and f"{daily.start}-{daily.end} {daily.timezone}",
            silence.end,
            "yes" if silence.active else "no",
            silence.comment,
        )
        for silence in silences
    )
    print_table(["id", "streams", "kinds", "daily", "ends", "active", "comment"], rows)
