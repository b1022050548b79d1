"""Publishes to an `mqtt://` or `mqtts://` URL that Apprise has parsed.

Apprise's own client reports success before the broker has accepted the login, and cannot reconnect after a failed first
TLS connection. This one opens a connection for each message, and waits for every acknowledgement.
"""

import ssl
from typing import cast

from apprise.plugins.mqtt import NotifyMQTT
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from typica_service.features.alerts.notifications.failures import Failure
from typica_service.features.alerts.notifications.targets import TargetTracker
from typica_service.features.broker_connection import BrokerConnection, BrokerError, MqttMessage


def publish_message(service: NotifyMQTT, payload: str, targets: TargetTracker) -> Failure | None:
    """Publishes `payload` to each topic of `service` that `targets` does not skip. Returns None on success."""
    if not service.topics:
        return Failure("the URL has no topic")
    topics = [topic for topic in service.topics if not targets.is_delivered(topic)]
    broker, failure = BrokerConnection(_create_client(service), service.socket_read_timeout), None
    qos = max(1, cast(int, service.qos))  # QoS 0 has no acknowledgement
    try:
        broker.connect(service.host, cast(int, service.port))
        for topic in topics:
            if refusal := broker.publish_messages([MqttMessage(topic, payload.encode(), bool(service.retain))], qos):
                failure = Failure(refusal)
            else:
                targets.mark_delivered(topic)
    except BrokerError as error:
        return Failure(str(error))
    except ValueError:
        return Failure("the URL has an invalid topic")
    finally:
        broker.close()
    return failure


def _create_client(service: NotifyMQTT) -> Client:
    client = Client(
        CallbackAPIVersion.VERSION2, service.client_id, protocol=service.mqtt_protocol, reconnect_on_failure=False
    )
    client.connect_timeout = service.socket_connect_timeout
    if service.user:
        client.username_pw_set(service.user, service.password)
    if service.secure:
        client.tls_set(service.ca_certs, cert_reqs=ssl.CERT_REQUIRED if service.verify_certificate else ssl.CERT_NONE)
    return client
