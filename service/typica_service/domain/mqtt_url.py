"""Parses TYPICA_MQTT_URL. No error message quotes it, since it may contain a password."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
DEFAULT_TOPIC_PREFIX = "typica"
TOPIC_PREFIX_PATTERN = re.compile(r"[\w-]+(/[\w-]+)*", re.ASCII)
URL_SYNTAX = "mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/PREFIX], with any of /?#@ in the password percent-encoded"


@dataclass(frozen=True)
class MqttUrl:
    host: str
    port: int
    uses_tls: bool
    ca_file: str | None
    topic_prefix: str
    username: str | None
    password: str | None = field(repr=False)


def parse_mqtt_url(url: str) -> MqttUrl:
    try:
        parts = urlsplit(url)
        port = parts.port or DEFAULT_PORTS[parts.scheme]
    except ValueError, KeyError:
        raise ValueError(f"the URL must be {URL_SYNTAX}") from None
    topic_prefix = parts.path.strip("/") or DEFAULT_TOPIC_PREFIX
    if parts.scheme not in DEFAULT_PORTS or not parts.hostname or parts.fragment:
        raise ValueError(f"the URL must be {URL_SYNTAX}")
    if not TOPIC_PREFIX_PATTERN.fullmatch(topic_prefix):
        raise ValueError("the URL's path is the topic prefix, which may have only letters, digits, `_`, `-` and `/`")
    options, uses_tls = dict(parse_qsl(parts.query, keep_blank_values=True)), parts.scheme == "mqtts"
    ca_file = options.pop("ca_file", None) if uses_tls else None
    if options:
        raise ValueError("the URL's only option is `ca_file`, for mqtts://")
    if ca_file is not None and not Path(ca_file).is_file():
        raise ValueError("the URL's `ca_file` is not a file")
    username, password = (unquote(text) if text else None for text in (parts.username, parts.password))
    return MqttUrl(parts.hostname, port, uses_tls, ca_file, topic_prefix, username, password)
