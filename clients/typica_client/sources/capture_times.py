"""Finds the capture times of a set of files. All come from one time source, since two seldom agree."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from typica_client.errors import TypicaError
from typica_client.request_bodies import decode_path
from typica_client.sources.base import SourceOptions, TimeSource
from typica_client.sources.date_parsing import parse_name_dates, read_exif_date

EXIF_SAMPLE_SIZE = 16  # all files are opened for their EXIF only if one in a sample of this size has a date
DESCRIPTIONS: dict[TimeSource, str] = {
    "exif": "EXIF",
    "name": "the dates in file names",
    "modified": "modification times",
}


class CaptureTimes(NamedTuple):
    times: list[float] | None
    """Unix seconds for each file."""

    source: TimeSource
    description: str
    """Follows "dated by" in a log message, and lists each assumption."""


def find_capture_times(paths: Sequence[Path], options: SourceOptions, root: Path | None = None) -> CaptureTimes:
    """Uses the first time source that dates at least half of `paths`. A name includes the name of `root`."""
    min_count = len(paths) / 2 if options.times == "auto" else 1
    for source, description, read_dates in _list_time_sources(paths, options, root, min_count):
        if options.times not in ("auto", source) or (options.times, source) == ("auto", "modified"):
            continue
        dates = read_dates()
        known_dates = [date for date in dates if date]
        if len(known_dates) >= min_count:
            if any(date.tzinfo is None for date in known_dates):
                description += describe_assumed_timezone(known_dates[0], options.timezone)
            if missing_count := len(paths) - len(known_dates):
                description += f"; {missing_count:,} without a date took that of the previous file"
            return CaptureTimes(_fill_unix_times(dates, known_dates[0], options.timezone), source, description)
    if options.times in DESCRIPTIONS:
        name = decode_path(root or paths[0])
        raise TypicaError(f"{name} cannot be dated by {DESCRIPTIONS[options.times]}: none was found")
    return CaptureTimes(None, "none", "arrival")


def parse_timezone(name: str | None, option_name: str) -> tzinfo | None:
    if name is None:
        return None
    try:
        return datetime.strptime(name, "%z").tzinfo if name.startswith(("+", "-")) else ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise TypicaError(f"{option_name} is a time zone such as UTC, Europe/Rome or +02:00, not {name!r}") from None


def describe_assumed_timezone(date: datetime, timezone: tzinfo | None) -> str:
    if timezone:
        return f", read as {timezone}"
    return f", with no time zone, read in this machine's, {date.astimezone():%Z} (--timezone sets another)"


def convert_to_unix_time(date: datetime, timezone: tzinfo | None, fold: int = 0) -> float:
    """A naive `date` is read in `timezone`, or in the local time zone if that is None."""
    return date.replace(tzinfo=date.tzinfo or timezone, fold=fold).timestamp()


def _list_time_sources(
    paths: Sequence[Path], options: SourceOptions, root: Path | None, min_count: float
) -> Iterator[tuple[TimeSource, str, Callable[[], list[datetime | None]]]]:
    """Yields each source in order of preference, with its description and a function that reads its dates."""

    def read_exif_dates() -> list[datetime | None]:
        sample = paths[:: max(1, len(paths) // EXIF_SAMPLE_SIZE)]
        return list(map(read_exif_date, paths)) if options.times == "exif" or any(map(read_exif_date, sample)) else []

    # An archive's directory names may contain the day, and its file names only the time.
    short_names = [decode_path(path.relative_to(root).as_posix() if root else path.name) for path in paths]
    root_name, order = root and decode_path(root.resolve().name), options.date_order
    full_names = (
        [f"{root_name}/{name}" for name in short_names] if root else [decode_path(path.as_posix()) for path in paths]
    )
    yield "exif", DESCRIPTIONS["exif"], read_exif_dates
    yield "name", DESCRIPTIONS["name"], lambda: parse_name_dates(full_names, order, min_count)
    yield "name", "the days in file names, at midnight", lambda: parse_name_dates(short_names, order, min_count, True)
    yield (
        "modified",
        DESCRIPTIONS["modified"],
        lambda: [datetime.fromtimestamp(path.stat().st_mtime, UTC) for path in paths],
    )


def _fill_unix_times(dates: list[datetime | None], first_date: datetime, timezone: tzinfo | None) -> list[float]:
    """Converts `dates`, repeating the previous time for each None.

    An hour repeats when daylight saving ends. Its second occurrence is used if the first is before the previous time.
    """
    times, previous_time = [], convert_to_unix_time(first_date, timezone)
    for date in dates:
        if date:
            first_time, second_time = (convert_to_unix_time(date, timezone, fold) for fold in (0, 1))
            previous_time = first_time if first_time >= previous_time else max(first_time, second_time)
        times.append(previous_time)
    return times
