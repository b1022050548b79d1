"""The names of topics. A stream's name is always exactly one level, and never a wildcard."""

import hashlib
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

DISCOVERY_PREFIX = "homeassistant"  # Home Assistant's default

# The separator, the wildcards and `%` itself; then the control characters and noncharacters, which MQTT forbids.
_PLANE_ENDS = "".join(chr(plane << 16 | code) for plane in range(17) for code in (0xFFFE, 0xFFFF))
_RESERVED_CHARACTER = re.compile(f"[/+#%\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_PLANE_ENDS}]")


@dataclass(frozen=True)
class Topics:
    prefix: str

    @property
    def status_topic(self) -> str:
        return f"{self.prefix}/status"

    @property
    def state_filter(self) -> str:
        return f"{self.prefix}/streams/+/state"

    def get_state_topic(self, stream_name: str) -> str:
        return f"{self.prefix}/streams/{_escape_level(stream_name)}/state"

    def get_result_topic(self, stream_name: str) -> str:
        return f"{self.prefix}/streams/{_escape_level(stream_name)}/result"

    def parse_stream_name(self, state_topic: str) -> str:
        return unquote(state_topic.split("/")[-2])

    def get_device_id(self, stream_name: str) -> str:
        """Returns a digest, since Home Assistant allows only ASCII letters, digits, `_` and `-` in these topics."""
        return "typica_" + hashlib.sha256(self.get_state_topic(stream_name).encode()).hexdigest()[:24]

    def get_discovery_topic(self, stream_name: str, platform: str, entity_key: str) -> str:
        return f"{DISCOVERY_PREFIX}/{platform}/{self.get_device_id(stream_name)}/{entity_key}/config"


def _escape_level(text: str) -> str:
    return _RESERVED_CHARACTER.sub(lambda match: quote(match[0], safe=""), text)
