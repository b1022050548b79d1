"""Times are Unix seconds inside the service, and UTC datetimes in replies."""

from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from typica_service.domain.errors import InvalidInputError

MAX_CLOCK_SKEW_SECONDS = 60.0  # between the machines that run Typica and Redis

_list_timezones = cache(available_timezones)  # it reads hundreds of files


def to_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def parse_timezone(name: str, parameter_name: str) -> ZoneInfo:
    if name not in _list_timezones():
        raise InvalidInputError(f"{parameter_name}: {name!r} is not a time zone such as Europe/Paris or UTC")
    return ZoneInfo(name)
