"""Home Assistant's MQTT discovery: each stream is a device, with one retained configuration for each entity.

A stream's name appears only as the device's name and, escaped, in topics. It is never part of a template.
"""

from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from typica_service.features.broker_connection import MqttMessage
from typica_service.features.mqtt.topics import Topics


class Entity(NamedTuple):
    platform: str
    key: str
    name: str
    expression: str  # Jinja, over the JSON of a message. Home Assistant shows `none` as unknown
    settings: dict[str, Any]
    is_for_results: bool = False  # it reads the result topic, and exists only under `inspect`


ENTITIES = (
    Entity(
        "binary_sensor",
        "problem",
        "Problem",
        "'ON' if value_json.severity in ['warning', 'critical'] else 'OFF'",
        {"device_class": "problem"},
    ),
    Entity(
        "binary_sensor",
        "tamper",
        "Tampering",
        "'ON' if value_json.alerts | select('in', ['moved', 'blocked', 'defocused']) | list else 'OFF'",
        {"device_class": "tamper"},
    ),
    Entity(
        "binary_sensor",
        "feed",
        "Feed",
        "none if value_json.health is none else 'OFF' if value_json.health == 'stale' else 'ON'",
        {"device_class": "connectivity", "entity_category": "diagnostic"},
    ),
    Entity("sensor", "alerts", "Alerts", "value_json.alerts | join(', ') or 'ok'", {"icon": "mdi:alert-outline"}),
    Entity("sensor", "environment", "Environment", "value_json.name or value_json.environment", {"icon": "mdi:cctv"}),
    Entity(
        "sensor",
        "verdict",
        "Verdict",
        "value_json.verdict",
        {"icon": "mdi:clipboard-check-outline", "force_update": True},  # so that two equal verdicts are two events
        is_for_results=True,
    ),
)
ORIGIN = {"name": "Typica", "sw_version": version("typica")}


def build_discovery_messages(
    topics: Topics, stream_name: str, dashboard_url: str, *, is_inspected: bool
) -> list[MqttMessage]:
    """Returns a message for every entity. That of an entity which the stream lacks deletes it."""
    device_id = topics.get_device_id(stream_name)
    device = {
        "identifiers": [device_id],
        "name": stream_name,
        "manufacturer": "Typica",
        "model": "Image stream",
        "configuration_url": f"{dashboard_url.rstrip('/')}/#stream={quote(stream_name, safe='')}",
    }
    messages = []
    for entity in ENTITIES:
        get_topic = topics.get_result_topic if entity.is_for_results else topics.get_state_topic
        configuration = {
            "name": entity.name,
            "unique_id": f"{device_id}_{entity.key}",
            "state_topic": get_topic(stream_name),
            "value_template": f"{{{{ {entity.expression} }}}}",
            "availability_topic": topics.status_topic,
            "device": device,
            "origin": ORIGIN,
            **entity.settings,
        }
        payload = msgspec.json.encode(configuration) if is_inspected or not entity.is_for_results else b""
        messages.append(
            MqttMessage(topics.get_discovery_topic(stream_name, entity.platform, entity.key), payload, True)
        )
    return messages


def build_removal_messages(topics: Topics, stream_name: str) -> list[MqttMessage]:
    return [
        MqttMessage(topics.get_discovery_topic(stream_name, entity.platform, entity.key), b"", True)
        for entity in ENTITIES
    ]
