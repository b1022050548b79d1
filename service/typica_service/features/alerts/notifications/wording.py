"""The text of a message: what happened, where and when, and a link to it."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote, urlencode

from apprise import NotifyType

from typica_service.features.alerts.kinds import KINDS, rank_severity
from typica_service.features.alerts.notifications.messages import Message
from typica_service.features.alerts.queries import describe_alert
from typica_service.storage.records.alerts import Notice
from typica_service.storage.stream import Stream

MAX_LINES_PER_STREAM = 10
MAX_LINES = 50  # in a message about several streams
CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# Some chat services find mentions, links and styles even in plain text. A zero-width space defeats them.
MARKUP = re.compile(r"[@<\[\]*~`|]|:(?=//)|(?<![^\W_])_")


class StreamNotices(NamedTuple):
    stream: Stream
    notices: Sequence[Notice]
    dropped_count: int = 0  # earlier notices that left the outbox unsent


def neutralise_markup(name: str) -> str:
    return MARKUP.sub("\\g<0>\u200b", name)


def select_primary_notice(notices: Sequence[Notice]) -> Notice:
    """Returns the most severe alert that is still firing, or else the latest resolution."""
    latest_by_alert = {notice.alert.id: notice for notice in notices}
    return max(
        latest_by_alert.values(),
        key=lambda notice: (-1 if notice.is_resolution else rank_severity(notice.alert.severity), notice.serial),
    )


class MessageComposer(NamedTuple):
    base_url: str
    renders_markup: bool  # whether the receiver may interpret users' names

    def compose_message(self, group: Sequence[StreamNotices], *, is_flapping: bool = False) -> Message:
        """Returns one message for all of `group`, whose primary notices share a topic."""
        primary = select_primary_notice(group[0].notices)
        title, heading, details = self._describe_stream(*group[0]) if len(group) == 1 else self._describe_group(group)
        if is_flapping:
            details.append("This keeps happening, so repeats will be summarised.")
        fields: dict[str, object] = {"stream": group[0].stream.name, "event": primary.alert.event_id}
        fragment = urlencode({name: value for name, value in fields.items() if value is not None}, quote_via=quote)
        link = self.base_url.rstrip("/") + (f"/#{fragment}" if len(group) == 1 else "/")
        notify_type = NotifyType.FAILURE if primary.alert.severity == "critical" else NotifyType.WARNING
        return Message(
            title,
            heading,
            tuple(details),
            link,
            NotifyType.SUCCESS if primary.is_resolution else notify_type,
            primary_alert=describe_alert(group[0].stream.name, primary.alert, silenced=False),
            alerts=tuple(
                describe_alert(stream.name, alert, silenced=False)
                for stream, notices, _ in group
                for alert in {notice.alert.id: notice.alert for notice in notices}.values()
            ),
        )

    def _describe_stream(
        self, stream: Stream, notices: Sequence[Notice], dropped_count: int
    ) -> tuple[str, str, list[str]]:
        """Returns the title, the heading and the details."""
        primary, count, name = (
            select_primary_notice(notices),
            len(notices) + dropped_count,
            self._sanitise_name(stream.name),
        )
        title = f"{name}: {self._format_headline(stream, primary)}"
        if count > 1:
            details = [self._format_line(stream, notice) for notice in notices[-MAX_LINES_PER_STREAM:]]
            return f"{title} ({count} changes)", f"Stream {name} changed {count} times.", details
        alert = primary.alert
        if alert.end_time is not None:
            details = [f"From {_format_time(alert.start_time)} to {_format_time(alert.end_time)}."]
        else:
            details = [*filter(None, [self._sanitise_name(alert.detail)]), f"Since {_format_time(alert.start_time)}."]
        return title, f"Stream {title}.", details

    def _describe_group(self, group: Sequence[StreamNotices]) -> tuple[str, str, list[str]]:
        title = f"{len(group)} streams: {_format_summary(select_primary_notice(group[0].notices))}"
        lines = [
            f"{self._sanitise_name(stream.name)}, {self._format_line(stream, notice)}"
            for stream, notices, _ in group
            for notice in notices[-MAX_LINES_PER_STREAM:]
        ]
        omitted_count = sum(len(member.notices) + member.dropped_count for member in group) - len(lines[:MAX_LINES])
        return title, f"{title}.", lines[:MAX_LINES] + [f"And {omitted_count} more changes."] * (omitted_count > 0)

    def _format_line(self, stream: Stream, notice: Notice) -> str:
        alert, headline = notice.alert, self._format_headline(stream, notice)
        if alert.end_time is not None:
            return f"{_format_time(alert.end_time)}: {headline}."
        return f"{_format_time(alert.start_time)}: {headline}. {self._sanitise_name(alert.detail)}".rstrip()

    def _format_headline(self, stream: Stream, notice: Notice) -> str:
        environment = notice.alert.environment
        if notice.is_resolution or environment is None or not KINDS[notice.alert.kind].names_environment:
            return _format_summary(notice)
        name = stream.environments[stream.resolve_alias(environment)].name
        return f"{_format_summary(notice)}, in environment {environment}" + (
            f" ({self._sanitise_name(name)})" if name else ""
        )

    def _sanitise_name(self, name: str) -> str:
        line = CONTROL_CHARACTERS.sub(" ", name)
        return neutralise_markup(line) if self.renders_markup else line


def _format_summary(notice: Notice) -> str:
    summary = KINDS[notice.alert.kind].summary
    return f"resolved: {summary}" if notice.is_resolution else summary


def _format_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp).astimezone():%Y-%m-%d %H:%M:%S %Z}"
