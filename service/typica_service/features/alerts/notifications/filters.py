"""The streams and severities that a receiver is limited to, from two parameters of its URL."""

from typing import NamedTuple, Self
from urllib.parse import unquote

from typica_client.alert_replies import Severity
from typica_service.domain.stream_patterns import ALL_STREAMS, StreamPatterns
from typica_service.features.alerts.kinds import rank_severity
from typica_service.storage.records.alerts import Notice

# Apprise's services have parameters of their own, such as PagerDuty's `severity`, so these have a prefix.
PARAMETER_PREFIX = "typica_"
MIN_SEVERITIES: dict[str, Severity] = {"warning": "warning", "critical": "critical"}


class ReceiverFilter(NamedTuple):
    patterns: StreamPatterns = ALL_STREAMS
    min_severity: Severity = "warning"

    @classmethod
    def split_url(cls, url: str) -> tuple[str, Self]:
        """Returns `url` without the filter's parameters, and the filter. A ValueError quotes no part of `url`."""
        base, _, query = url.partition("?")
        other_parameters, patterns, min_severity = [], list[str](), MIN_SEVERITIES["warning"]
        for parameter in filter(None, query.split("&")):
            name, _, value = parameter.partition("=")
            if not name.lower().startswith(PARAMETER_PREFIX):
                other_parameters.append(parameter)
            elif name == "typica_streams" and value:
                patterns += map(unquote, value.split(","))
            elif name == "typica_severity" and value in MIN_SEVERITIES:
                min_severity = MIN_SEVERITIES[value]
            else:
                raise ValueError("the filters are typica_streams=PATTERN,... and typica_severity=warning or critical")
        apprise_url = f"{base}?{'&'.join(other_parameters)}" if other_parameters else base
        return apprise_url, cls(StreamPatterns(patterns or ["*"]), min_severity)

    def accepts_notice(self, notice: Notice) -> bool:
        """A resolution has the highest severity that was notified, so it reaches every receiver that had the alert."""
        return rank_severity(notice.alert.notified_severity) >= rank_severity(self.min_severity)
