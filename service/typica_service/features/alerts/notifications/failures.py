"""Descriptions of failed deliveries that are safe to log.

Apprise's error text holds topics, keys and the receiver's response, so only fixed phrases and a status code are used.
"""

import re
from collections.abc import Iterable
from http.client import responses
from typing import NamedTuple

STATUS_CODE = re.compile(r"\berror=([1-5]\d\d)(?:\d\d)?\b")  # ntfy appends two digits of its own
DESCRIPTIONS = {
    r"\b(SSL|TLS|certificate)\b": "the TLS handshake failed",
    r"\b(authenticat|log ?in\b|credentials)": "authentication failed",
    r"\b(connect|socket\b|timed? ?out\b)": "the connection failed or timed out",
    r"\bno .* to notify": "the URL has no valid target",
}


class Failure(NamedTuple):
    description: str
    status_code: int | None = None  # of the HTTP response


def classify_failure(log_messages: Iterable[str]) -> Failure:
    text = "\n".join(log_messages)
    if match := STATUS_CODE.search(text):
        status_code = int(match[1])
        return Failure(f"HTTP {status_code} {responses.get(status_code, '')}".rstrip(), status_code)
    for pattern, description in DESCRIPTIONS.items():
        if re.search(pattern, text, re.IGNORECASE):
            return Failure(description)
    return Failure("the message was not accepted; run `apprise -vv -b test URL` for details")
