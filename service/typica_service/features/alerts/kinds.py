"""The severity and the wording of each kind of alert."""

from typing import NamedTuple

from typica_client.alert_replies import SEVERITIES, AlertKind, Severity
from typica_service.domain.options import StreamOptions

LOW_VISIBILITY_WARNING_SECONDS = 86_400  # of capture time; longer than any night


class KindProperties(NamedTuple):
    severity: Severity
    summary: str
    names_environment: bool = True  # whether a message names the environment to review


KINDS: dict[AlertKind, KindProperties] = {
    "moved": KindProperties("critical", "the camera has moved"),
    "blocked": KindProperties("critical", "the view is blocked"),
    "frozen": KindProperties("critical", "the feed is frozen", names_environment=False),
    "blank": KindProperties("critical", "the feed shows nothing", names_environment=False),
    "stale": KindProperties("critical", "no images are arriving", names_environment=False),
    "fault": KindProperties("critical", "the images show a known fault"),
    "defocused": KindProperties("warning", "the picture is out of focus"),
    "defects": KindProperties("warning", "a burst of parts has failed"),
    "drift": KindProperties("warning", "the images have drifted"),
    "new_product": KindProperties("warning", "parts of an unreviewed product are passing"),
    "object": KindProperties("warning", "an object has appeared or been removed", names_environment=False),
    "low_visibility": KindProperties("info", "fog, precipitation or darkness hides the view"),
    "conditions": KindProperties("info", "the light or colour is new"),
}


def get_severity(options: StreamOptions, kind: AlertKind, duration_seconds: float) -> Severity | None:
    """Returns None if `options` turn `kind` off."""
    if override := options.alerts.get(kind):
        return None if override == "off" else override
    if kind == "low_visibility" and duration_seconds >= LOW_VISIBILITY_WARNING_SECONDS:
        return "warning"
    return KINDS[kind].severity


def rank_severity(severity: Severity | None) -> int:
    """Returns 0 for `info` and None, which are not notified, and more for higher severities."""
    return SEVERITIES.index(severity or "info")
