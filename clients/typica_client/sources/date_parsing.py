"""Parses the dates in file names and in EXIF. A date without a time zone is returned as a naive datetime."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pillow_heif
from PIL import ExifTags, Image

from typica_client.errors import TypicaError
from typica_client.sources.base import DateOrder

FORMATS_WITH_EXIF = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF")
MIN_YEAR = 1990  # an earlier date means that the camera's clock was never set
MIN_UNIX_YEAR = 2010  # a long number is read as Unix time only if it lies between this year and tomorrow

YEAR_PATTERN = r"(?P<year>199\d|20\d\d)"
YEAR_FIRST_PATTERN = rf"(?<!\d){YEAR_PATTERN}(?P<sep>[-_./]?)(?P<left>0[1-9]|1[0-2])(?P=sep)(?P<right>[0-3]\d)"
YEAR_LAST_PATTERN = rf"(?<!\d)(?P<left>[0-3]?\d)(?P<sep>[-_.])(?P<right>[0-3]?\d)(?P=sep){YEAR_PATTERN}"
TIME_PATTERN = (
    r"(?:T|[-_ ./]{0,3}| at )(?P<hour>\d\d|\d(?=[.:]))(?P<colon>[-_:.h]?)(?P<minute>\d\d)"
    r"(?:(?:(?P=colon)|m)(?P<second>\d\d)(?:(?:[.,]|(?=\d{3}(?!\d)))(?P<fraction>\d+))?)?(?!\d)"
    r"(?:\s?(?P<meridiem>[AP]M)(?![a-z]))?"
    # After `-`, digits are a counter as often as an offset, so a negative offset needs the full ISO 8601 form.
    r"(?P<zone>Z(?![a-z])|[-_ ]?(?:UTC|GMT)(?![a-z+-])"
    r"|(?:\+|(?<=T\d{6})-|(?<=T\d\d.\d\d.\d\d)-)[01]\d:?(?:00|30|45)(?!\d))?"
)
UNIX_TIME_PATTERN = re.compile(r"(?<![\d.])(1\d{9})(?:\.(\d+)|(\d{3}|\d{6}|\d{9}))?(?!\d)")

pillow_heif.register_heif_opener()


def parse_name_dates(
    names: Sequence[str], order: DateOrder | None, min_count: float, date_only: bool = False
) -> list[datetime | None]:
    """Returns the date in each of `names`, in the first format that matches at least `min_count` of them.

    Names are parsed together, since one can disambiguate the rest. With `date_only`, no time of day is required.
    """
    for date_pattern in (YEAR_FIRST_PATTERN, YEAR_LAST_PATTERN):
        pattern = re.compile(date_pattern + (r"(?!\d)" if date_only else TIME_PATTERN), re.IGNORECASE)
        last_matches = [next(reversed(list(pattern.finditer(name))), None) for name in names]
        matches = [match for match in last_matches if match]
        # One out-of-range time shows that these digits are a counter or a serial number.
        with suppress(ValueError):
            if len(matches) >= min_count:
                is_day_first = date_pattern == YEAR_LAST_PATTERN and (order or _infer_date_order(matches)) == "dmy"
                return [match and _build_datetime(match.groupdict(), is_day_first) for match in last_matches]
    return [None if date_only else _parse_unix_time(name) for name in names]


def read_exif_date(path: Path) -> datetime | None:
    try:
        with Image.open(path, formats=FORMATS_WITH_EXIF) as image:
            if image.format == "PNG" and "exif" not in image.info:  # Pillow would decode the image to search further
                return None
            tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        text, fraction, offset = (
            str(tags.get(tag, "")).strip("\0 :")
            for tag in (
                ExifTags.Base.DateTimeOriginal,
                ExifTags.Base.SubsecTimeOriginal,
                ExifTags.Base.OffsetTimeOriginal,
            )
        )
        date = datetime.fromisoformat(f"{text[:4]}-{text[5:7]}-{text[8:]}.{fraction or 0}{offset}")
    except Exception:  # each codec raises its own exceptions for a damaged file, which the server will report
        return None
    return date if date.year >= MIN_YEAR else None


def _infer_date_order(matches: list[re.Match[str]]) -> DateOrder:
    if any(int(match["left"]) > 12 for match in matches):
        return "dmy"
    ambiguous = next((match for match in matches if int(match["left"]) != int(match["right"])), None)
    if ambiguous is None or any(int(match["right"]) > 12 for match in matches):
        return "mdy"
    raise TypicaError(
        f"the date in {ambiguous.string} is ambiguous: pass --date-order dmy for the day first, "
        "--date-order mdy for the month first, or --times none to date the images by their arrival"
    )


def _build_datetime(groups: dict[str, str | None], is_day_first: bool) -> datetime:
    year, left, right, hour, minute, second = (
        int(groups.get(name) or 0) for name in ("year", "left", "right", "hour", "minute", "second")
    )
    if meridiem := groups.get("meridiem"):
        hour = hour % 12 + 12 * (meridiem.upper() == "PM")
    zone = groups.get("zone")
    tzinfo = None if not zone else datetime.strptime(zone, "%z").tzinfo if zone[-1].isdigit() else UTC
    month, day = (right, left) if is_day_first else (left, right)
    date = datetime(year, month, day, hour, minute, second, tzinfo=tzinfo)
    return date + timedelta(seconds=float(f"0.{groups.get('fraction') or 0}"))


def _parse_unix_time(name: str) -> datetime | None:
    if match := UNIX_TIME_PATTERN.search(name.rpartition("/")[2]):
        date = datetime.fromtimestamp(float(f"{match[1]}.{match[2] or match[3] or 0}"), UTC)
        if date.year >= MIN_UNIX_YEAR and date < datetime.now(UTC) + timedelta(days=1):
            return date
    return None
