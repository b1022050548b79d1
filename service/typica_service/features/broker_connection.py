"""A blocking connection to an MQTT broker, which waits for the acknowledgement of everything that it sends."""

import ssl
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

CONNECT_PACKET_ID = 0  # no other packet has this id


class BrokerError(Exception):
    """Its text holds no part of the URL."""


class MqttMessage(NamedTuple):
    topic: str
    payload: bytes  # empty, with `retain`, deletes the topic's retained message
    retain: bool = False


class BrokerConnection:
    """Runs paho's network loop in the calling thread, so only one thread may use it at a time."""

    def __init__(self, client: Client, timeout: float) -> None:
        """`timeout` is the time in seconds that the broker has for each acknowledgement."""
        self._client, self._timeout = client, timeout
        self._reason_codes: dict[int, ReasonCode] = {}  # by packet id
        store_code = self._reason_codes.__setitem__
        client.on_connect = lambda _client, _userdata, _flags, code, _properties: store_code(CONNECT_PACKET_ID, code)
        client.on_publish = lambda _client, _userdata, packet_id, code, _properties: store_code(packet_id, code)
        client.on_subscribe = lambda _client, _userdata, packet_id, codes, _properties: store_code(packet_id, codes[0])

    def connect(self, host: str, port: int, keepalive_seconds: int = 60) -> None:
        try:
            self._client.connect(host, port, keepalive_seconds)
        except ssl.SSLError:
            raise BrokerError("the TLS handshake failed") from None
        except OSError:
            raise BrokerError("the connection failed or timed out") from None
        except ValueError:
            raise BrokerError("the URL has an invalid host") from None
        if (reason_code := self._wait_for_acknowledgement(CONNECT_PACKET_ID)).is_failure:
            raise BrokerError(f"the broker refused the connection: {reason_code}")

    def publish_messages(self, messages: Iterable[MqttMessage], qos: int = 1) -> str | None:
        """Returns the broker's reason if it refused a message, and otherwise None. `qos` must be 1 or 2."""
        packet_ids = [self._client.publish(topic, payload, qos, retain).mid for topic, payload, retain in messages]
        reason_codes = [self._wait_for_acknowledgement(packet_id) for packet_id in packet_ids]
        return next((f"the broker refused the message: {code}" for code in reason_codes if code.is_failure), None)

    def subscribe_to_topics(self, topic_filter: str, handle_topic: Callable[[str], None]) -> None:
        """Calls `handle_topic`, during later calls, for each retained message that the broker has for the filter."""

        def handle_message(_client: Client, _userdata: object, message: MQTTMessage) -> None:
            if message.retain:
                handle_topic(message.topic)

        self._client.on_message = handle_message
        if (packet_id := self._client.subscribe(topic_filter)[1]) is None:
            raise BrokerError("the broker closed the connection")
        self._wait_for_acknowledgement(packet_id)

    def process_packets(self, timeout: float = 0) -> None:
        """Reads and writes what is pending, and sends a keepalive ping if one is due."""
        if self._client.loop(timeout):
            raise BrokerError("the broker closed the connection")

    def close(self, *, triggers_will: bool = False) -> None:
        if not triggers_will:
            self._client.disconnect()
        if connection := self._client.socket():
            connection.close()

    def _wait_for_acknowledgement(self, packet_id: int) -> ReasonCode:
        deadline = time.monotonic() + self._timeout
        while packet_id not in self._reason_codes:
            if (timeout := deadline - time.monotonic()) <= 0:
                raise BrokerError(f"the broker did not answer within {self._timeout:g} seconds")
            try:
                self.process_packets(timeout)
            except BrokerError:
                if packet_id not in self._reason_codes:  # a refusal of the connection also closes it
                    raise
        return self._reason_codes.pop(packet_id)
