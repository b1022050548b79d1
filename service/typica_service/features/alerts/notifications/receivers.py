"""The operator's receivers, through Apprise. Their URLs hold secrets, so no part of one is stored or logged."""

import hashlib
import logging
from collections.abc import Set
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
from apprise import Apprise, AppriseAsset, NotifyBase, OverflowMode
from apprise.attachment.memory import AttachMemory
from apprise.plugins.custom_json import NotifyJSON
from apprise.plugins.mqtt import NotifyMQTT
from apprise.utils.parse import parse_urls

from typica_service.domain.errors import FatalError
from typica_service.features.alerts.notifications.failures import Failure, classify_failure
from typica_service.features.alerts.notifications.filters import ReceiverFilter
from typica_service.features.alerts.notifications.messages import Message, render_message
from typica_service.features.alerts.notifications.mqtt import publish_message
from typica_service.features.alerts.notifications.targets import TargetTracker

READ_TIMEOUT = 30.0  # seconds. With Apprise's default of 4, a slow receiver would get duplicates
MACHINE_SCHEMES = ("json", "xml", "form", "mqtt")  # receivers that render no markup
INVALID_BODY_STATUS_CODES = (400, 413, 422)

# The records of both loggers can hold a receiver's URL.
logging.getLogger("apprise").propagate = False
logging.getLogger("urllib3").propagate = False


class SendResult(NamedTuple):
    error: str | None = None  # safe to log; None if every target accepted the message
    accepted_targets: frozenset[str] = frozenset()
    failed_targets: frozenset[str] = frozenset()


class Receiver:
    def __init__(self, number: int, url: str) -> None:
        """`number` is the position of `url` in TYPICA_NOTIFY, from 1."""
        self.number = number
        try:
            self._url, self.filter = ReceiverFilter.split_url(url)
        except ValueError as error:
            raise FatalError(f"TYPICA_NOTIFY: URL {number}: {error}") from None
        self._service = self._create_service()
        self._url_payload = dict(self._service.payload_extras) if isinstance(self._service, NotifyJSON) else {}
        self.service_name = str(self._service.service_name)
        self.name = f"receiver {number} ({self.service_name})"
        self.id = hashlib.blake2b(url.encode(), digest_size=8).hexdigest()
        self.renders_markup = not url.lower().startswith(MACHINE_SCHEMES)

    def send_message(self, message: Message, skipped_targets: Set[str] = frozenset()) -> SendResult:
        """Sends `message` to every target but `skipped_targets`, and blocks until they have answered.

        A target that fails is tried again without the picture, and then, if it rejected the body, without the details.
        """
        targets = TargetTracker(skipped_targets)
        failure = self._send_once(message, targets)
        if failure and message.picture and self._service.attachment_support:
            failure = self._send_once(replace(message, picture=None), targets)
        if failure and message.details and failure.status_code in INVALID_BODY_STATUS_CODES:
            failure = self._send_once(replace(message, picture=None, details=()), targets)
        if failure:
            self._service = self._create_service()  # discards a broken connection or an expired token
        return SendResult(failure and failure.description, frozenset(targets.accepted), frozenset(targets.pending))

    def _send_once(self, message: Message, targets: TargetTracker) -> Failure | None:
        service = self._service
        targets.pending.clear()  # a refused picture must not count as a failed target
        title, body, body_format = render_message(message, service)
        if isinstance(service, NotifyMQTT):
            return publish_message(service, f"{title}\r\n{body}", targets)
        if isinstance(service, NotifyJSON):
            service.payload_extras = _encode_alert_fields(message) | self._url_payload
        service.is_delivered = targets.is_delivered  # type: ignore[method-assign]
        service.mark_delivered = targets.mark_delivered  # type: ignore[method-assign]
        attachment = AttachMemory(message.picture, "picture.jpg", "image/jpeg") if message.picture else None
        with Apprise(service).notify(body, title, message.notify_type, body_format, attach=attachment) as result:
            return None if result else classify_failure(entry.message for entry in result.logs())

    def _create_service(self) -> NotifyBase:
        # After its `service_timeout`, Apprise would report a failure while its thread goes on sending.
        service = Apprise.instantiate(self._url, AppriseAsset(async_mode=False, service_timeout=0))
        if service is None:
            raise FatalError(
                f"TYPICA_NOTIFY: Apprise cannot use URL {self.number}; see https://appriseit.com for its form"
            )
        if "rto=" not in self._url:
            service.socket_read_timeout = READ_TIMEOUT
        service.overflow_mode = OverflowMode.TRUNCATE  # one request for each target, which `TargetTracker` relies on
        return service


def _encode_alert_fields(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(message.primary_alert) or {}
    return fields | {"alerts": msgspec.to_builtins(message.alerts)}


def parse_receivers(urls: str) -> list[Receiver]:
    """`urls` are separated by spaces or commas."""
    unique_urls = dict.fromkeys(parse_urls(urls))  # type: ignore[no-untyped-call]
    if not unique_urls:
        raise FatalError("TYPICA_NOTIFY holds no URL")
    return [Receiver(number, url) for number, url in enumerate(unique_urls, 1)]
