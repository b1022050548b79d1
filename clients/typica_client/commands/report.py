"""`typica report`."""

from pathlib import Path
from typing import Annotated

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import ApiKey, Url, create_option, parse_time_option
from typica_client.commands.terminal import print_line
from typica_client.sources.capture_times import parse_timezone

REQUEST_TIMEOUT_SECONDS = 600


def write_report(
    stream: Annotated[str | None, create_option("stream", "The camera or feed. Default: all.")] = None,
    patterns: Annotated[
        list[str] | None, create_option("streams", "Names, in which * matches any text. Repeatable.")
    ] = None,
    start: Annotated[str | None, create_option("start", "Default: 30 days before the end.")] = None,
    end: Annotated[str | None, create_option("end", "Exclusive. Default: now, or the end of an archive.")] = None,
    timezone: Annotated[
        str, create_option("timezone", "Of the report, --start and --end, such as Europe/Paris.")
    ] = "UTC",
    output: Annotated[Path, create_option("output", "The file to write.", "-o")] = Path("report.html"),
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Write an HTML report: a camera's uptime, a line's yield, a population's drift, or a summary of a fleet."""
    zone = parse_timezone(timezone, "--timezone")
    with Client(url, stream, api_key=api_key, timeout=REQUEST_TIMEOUT_SECONDS, retry_for=0) as client:
        page = client.get_report(
            start=parse_time_option(start, "--start", zone),
            end=parse_time_option(end, "--end", zone),
            timezone=timezone,
            streams=patterns or (None if stream else "*"),
        )
    output.write_text(page, "utf-8")
    print_line(f"Wrote {output}.")
