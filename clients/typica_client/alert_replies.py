"""The JSON replies about alerts and silences."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

type AlertKind = Literal[
    "moved",
    "blocked",
    "frozen",
    "blank",
    "stale",
    "fault",
    "defocused",
    "defects",
    "drift",
    "new_product",
    "object",
    "low_visibility",
    "conditions",
]
type Severity = Literal["info", "warning", "critical"]
type AlertStatus = Literal["firing", "resolved"]

ALERT_KINDS: tuple[AlertKind, ...] = get_args(AlertKind.__value__)
SEVERITIES: tuple[Severity, ...] = get_args(Severity.__value__)  # in ascending order

# A string, so that an older client can read the kinds that a newer server adds.
KindName = Annotated[str, Meta(extra_json_schema={"enum": list(ALERT_KINDS)})]


class Alert(Struct, frozen=True):
    id: Annotated[int, Meta(description="Unique within its stream")]
    stream: str
    kind: KindName
    severity: Severity
    state: AlertStatus
    started: datetime
    ended: datetime | None
    silenced: Annotated[bool, Meta(description="Whether a silence covers it now, or did when it was resolved")]
    environment: int | None
    event: Annotated[int | None, Meta(description="The id of the event that raised it, which may have a picture")]
    summary: str
    detail: str


class Alerts(Struct, frozen=True):
    alerts: Annotated[list[Alert], Meta(description="The latest to start comes first")]


class DailyPeriod(Struct, frozen=True):
    """A period of each day. It crosses midnight if `end` is before `start`."""

    start: Annotated[str, Meta(description="HH:MM")]
    end: Annotated[str, Meta(description="HH:MM, exclusive")]
    timezone: Annotated[str, Meta(description="An IANA name, such as Europe/Paris")]


class Silence(Struct, frozen=True):
    id: str
    streams: Annotated[list[str], Meta(description="Names, in which `*` matches any text")]
    kinds: Annotated[list[KindName] | None, Meta(description="null for every kind")]
    comment: str
    start: datetime
    end: Annotated[datetime | None, Meta(description="null for a daily silence that lasts until it is deleted")]
    daily: DailyPeriod | None
    active: Annotated[bool, Meta(description="False outside its daily period")]


class Silences(Struct, frozen=True):
    silences: list[Silence]
