"""A notification, and its rendering within the format and size limits of an Apprise service."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from apprise import NotifyBase, NotifyFormat, NotifyType
from apprise.conversion import convert_between
from apprise.utils.format import text_size

from typica_client.alert_replies import Alert

TITLE_MARKUP_SIZE = 16  # upper bound on the characters that Apprise adds when it merges a title into the body
MARKDOWN_DELIMITER = r"[*~]|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word is literal
MARKDOWN_SYNTAX = re.compile(rf"{MARKDOWN_DELIMITER}|[\\`\[\]<>|#]|&(?=#?\w+;)")


@dataclass(frozen=True)
class Message:
    title: str
    heading: str
    details: tuple[str, ...] = ()  # one line each; the first ones are dropped if the body is too long
    link: str = ""
    notify_type: NotifyType = NotifyType.INFO
    picture: bytes | None = None  # JPEG
    primary_alert: Alert | None = None  # the one that `title` describes
    alerts: tuple[Alert, ...] = ()  # each in its latest state

    @property
    def body(self) -> str:
        return "\n".join(filter(None, [self.heading, *self.details, self.link]))


class RenderedMessage(NamedTuple):
    title: str
    body: str
    body_format: NotifyFormat | None  # None makes Apprise send `body` unconverted


def render_message(message: Message, service: NotifyBase) -> RenderedMessage:
    """Returns the longest version of `message` that fits `service`, or the shortest if none does."""
    target_format = service.resolve_format(NotifyFormat.TEXT)
    source_format = NotifyFormat.TEXT
    if target_format == NotifyFormat.MARKDOWN:
        # Apprise's own conversion to Markdown would put backslashes into the link.
        message, source_format = _escape_markdown(message, escape_title=service.title_maxlen <= 0), target_format

    def measure_text(text: str) -> int:
        converted = convert_between(source_format, target_format, text)  # type: ignore[no-untyped-call]
        return text_size(converted, service.maxlen_in_bytes)

    max_size, max_lines = service.body_maxlen - service.body_reserved, service.body_max_line_count
    if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
        max_size -= measure_text(message.title) + service.overflow_buffer + TITLE_MARKUP_SIZE
    for body in _iter_shortened_bodies(message):
        line_count = body.count("\n") + 1 + (service.title_maxlen <= 0)
        if measure_text(body) <= max_size and not 0 < max_lines < line_count:
            break
    # The converters of Markdown-only services, such as Google Chat's, also replace `&` in a link with `&amp;`.
    is_markdown_only = service.notify_format == NotifyFormat.MARKDOWN
    return RenderedMessage(message.title, body, None if is_markdown_only else source_format)


def _iter_shortened_bodies(message: Message) -> Iterator[str]:
    """Yields the full body, then ever shorter ones. Each keeps the link."""
    for start in range(len(message.details) + 1):
        yield replace(message, details=message.details[start:]).body
    if message.link:
        yield message.link


def _escape_markdown(message: Message, *, escape_title: bool) -> Message:
    """Backslash-escapes Markdown syntax in the text, and percent-encodes it in the link's fragment."""

    def escape_text(text: str) -> str:
        return MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)

    base_url, separator, fragment = message.link.partition("#")
    return replace(
        message,
        title=escape_text(message.title) if escape_title else message.title,
        heading=escape_text(message.heading),
        details=tuple(map(escape_text, message.details)),
        link=base_url + separator + re.sub(MARKDOWN_DELIMITER, lambda match: f"%{ord(match[0]):02X}", fragment),
    )
