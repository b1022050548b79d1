"""Runs in every API process. The one that holds the lease connects to the broker, and publishes what Redis has.

A batch only writes to Redis, and all broker traffic runs on a thread of its own, so a broker delays no batch.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from typica_service.domain.errors import ApiError, FatalError
from typica_service.domain.mqtt_url import MqttUrl
from typica_service.domain.settings import Settings
from typica_service.features.broker_connection import BrokerConnection, BrokerError, MqttMessage
from typica_service.features.mqtt import discovery
from typica_service.features.mqtt.payloads import encode_state
from typica_service.features.mqtt.topics import Topics
from typica_service.storage import mqtt_state
from typica_service.storage.connection import REDIS_ERRORS
from typica_service.storage.repositories import mqtt_results
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore

log = logging.getLogger(__name__)

STATE_INTERVAL_SECONDS = 0.5  # between reads of every stream's state
RESULT_INTERVAL_SECONDS = 0.05  # between reads of the outboxes of the streams that inspect
RETRY_INTERVAL_SECONDS = 1.0  # between attempts to get the lease, and to connect
UNEXPECTED_ERROR_DELAY_SECONDS = 60.0
BROKER_TIMEOUT_SECONDS = 10.0
KEEPALIVE_SECONDS = 20  # the broker publishes the will after 1.5 times this without a packet
RENEWALS_PER_LEASE = 4
QOS = 1


class LeaseLostError(Exception):
    """Another process has become the publisher."""


class PublishedStream(NamedTuple):
    state: bytes
    is_inspected: bool


class MqttPublisher:
    def __init__(self, store: StreamStore, url: MqttUrl, settings: Settings) -> None:
        self._store, self._url, self._topics = store, url, Topics(url.topic_prefix)
        self._dashboard_url, self._lease_ttl = settings.dashboard_url, settings.lease_seconds
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="mqtt")
        self._lease_token, self._renewal_time = secrets.token_hex(8), 0.0
        self._logged_errors: set[str] = set()

    async def run(self) -> None:
        while True:
            try:
                await self._renew_lease()
                await self._run_session()
            except BrokerError as error:
                self._log_error(f"{error}; retrying")
                with suppress(*REDIS_ERRORS):  # a process on another host may reach the broker
                    await mqtt_state.release_lease(self._store.connection, self._lease_token)
            except (LeaseLostError, ApiError, FatalError, *REDIS_ERRORS):
                pass
            except Exception:
                log.exception("Publishing to the MQTT broker failed")
                await asyncio.sleep(UNEXPECTED_ERROR_DELAY_SECONDS)
            await asyncio.sleep(RETRY_INTERVAL_SECONDS)

    async def _run_session(self) -> None:
        """Publishes on one connection until it fails. However it ends, the broker publishes the will."""
        client_id = await mqtt_state.get_client_id(self._store.connection)
        device_ids = await mqtt_state.read_device_ids(self._store.connection)
        broker = await self._run_blocking(partial(self._create_connection, client_id))
        try:
            await self._run_blocking(partial(broker.connect, self._url.host, self._url.port, KEEPALIVE_SECONDS))
            self._logged_errors.clear()
            await self._publish_forever(broker, device_ids)
        finally:
            self._executor.submit(broker.close, triggers_will=True)

    def _create_connection(self, client_id: str) -> BrokerConnection:
        """All processes use one `client_id`, so the broker disconnects a former publisher before it accepts the next.

        Thus the former's will cannot overwrite `online`, nor can its late messages overwrite a newer state.
        """
        client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5, reconnect_on_failure=False
        )
        client.will_set(self._topics.status_topic, "offline", QOS, retain=True)
        client.username_pw_set(self._url.username, self._url.password)
        if self._url.uses_tls:
            client.tls_set(self._url.ca_file)
        return BrokerConnection(client, BROKER_TIMEOUT_SECONDS)

    async def _publish_forever(self, broker: BrokerConnection, device_ids: set[str]) -> None:
        """`device_ids` identify the streams for which earlier sessions have published retained messages."""
        published: dict[str, PublishedStream] = {}  # by stream name
        inherited_topics: list[str] = []
        await self._run_blocking(
            partial(broker.subscribe_to_topics, self._topics.state_filter, inherited_topics.append)
        )
        is_online = False
        while True:
            streams = await self._store.list_streams()
            await self._publish_states(broker, streams, published)
            if not is_online:  # only now, so that no consumer takes an old state for the current one
                await self._publish_messages(broker, [MqttMessage(self._topics.status_topic, b"online", True)])
                is_online = True
            await self._run_blocking(broker.process_packets)

            # Another installation may use the same prefix by mistake, and its topics must stay.
            inherited_names = map(self._topics.parse_stream_name, inherited_topics)
            names = {name for name in inherited_names if self._topics.get_device_id(name) in device_ids}
            inherited_topics.clear()
            for name in names.union(published).difference(stream.name for stream in streams):
                await self._remove_stream(broker, name)
                published.pop(name, None)

            deadline = time.monotonic() + STATE_INTERVAL_SECONDS
            await self._publish_results(broker, streams)  # also those queued before `inspect` was turned off
            inspected_streams = [stream for stream in streams if stream.options.inspect]
            while time.monotonic() < deadline:
                await asyncio.sleep(RESULT_INTERVAL_SECONDS if inspected_streams else STATE_INTERVAL_SECONDS)
                await self._publish_results(broker, inspected_streams)
            await self._renew_lease_if_due()

    async def _publish_states(
        self, broker: BrokerConnection, streams: Sequence[Stream], published: dict[str, PublishedStream]
    ) -> None:
        """Publishes what differs from `published`, and updates that."""
        now, messages, new_device_ids = time.time(), [], []
        for stream in streams:
            previous = published.get(stream.name)
            current = published[stream.name] = PublishedStream(encode_state(stream, now), stream.options.inspect)
            if previous is None:
                new_device_ids.append(self._topics.get_device_id(stream.name))
            # The state goes first and is deleted last, since a later session finds an erased stream by that topic.
            if previous is None or previous.state != current.state:
                messages.append(MqttMessage(self._topics.get_state_topic(stream.name), current.state, True))
            if previous is None or previous.is_inspected != current.is_inspected:
                messages += discovery.build_discovery_messages(
                    self._topics, stream.name, self._dashboard_url, is_inspected=current.is_inspected
                )
        await mqtt_state.add_device_ids(self._store.connection, new_device_ids)
        await self._publish_messages(broker, messages)

    async def _remove_stream(self, broker: BrokerConnection, name: str) -> None:
        state_removal = MqttMessage(self._topics.get_state_topic(name), b"", True)
        await self._publish_messages(broker, [*discovery.build_removal_messages(self._topics, name), state_removal])
        await mqtt_state.remove_device_id(self._store.connection, self._topics.get_device_id(name))

    async def _publish_results(self, broker: BrokerConnection, streams: Sequence[Stream]) -> None:
        """A result leaves its outbox after the broker has answered for it, so a failure repeats it and loses none."""
        for stream, page in await mqtt_results.read_pages(self._store.connection, streams):
            topic = self._topics.get_result_topic(stream.name)
            await self._publish_messages(broker, [MqttMessage(topic, payload) for payload in page.payloads])
            await mqtt_results.delete_page(self._store.connection, stream, page)

    async def _publish_messages(self, broker: BrokerConnection, messages: Sequence[MqttMessage]) -> None:
        if messages:
            await self._renew_lease_if_due()
            if refusal := await self._run_blocking(partial(broker.publish_messages, messages, QOS)):
                self._log_error(refusal)

    async def _renew_lease_if_due(self) -> None:
        if time.monotonic() >= self._renewal_time:
            await self._renew_lease()

    async def _renew_lease(self) -> None:
        """Also acquires a lease that no process holds."""
        self._renewal_time = time.monotonic() + self._lease_ttl / RENEWALS_PER_LEASE
        if not await mqtt_state.try_acquire_lease(self._store.connection, self._lease_token, self._lease_ttl):
            raise LeaseLostError

    async def _run_blocking[Result](self, function: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function)

    def _log_error(self, message: str) -> None:
        """Logs each distinct `message` once between two successful connections."""
        if message not in self._logged_errors:
            self._logged_errors.add(message)
            log.warning("TYPICA_MQTT_URL: %s", message)
