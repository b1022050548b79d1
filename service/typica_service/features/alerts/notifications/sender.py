"""Drains the outboxes, in every API process. A delivery is leased in its stream's state, so one process sends it."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from typica_service.domain.errors import ApiError, FatalError
from typica_service.domain.options import get_ignored_polygons, list_masked_presets
from typica_service.domain.settings import Settings
from typica_service.domain.structs import replace
from typica_service.features.alerts.notifications import grouping, pacing
from typica_service.features.alerts.notifications.messages import Message
from typica_service.features.alerts.notifications.pacing import Attempt
from typica_service.features.alerts.notifications.receivers import Receiver, SendResult, parse_receivers
from typica_service.features.alerts.notifications.wording import MessageComposer, StreamNotices, select_primary_notice
from typica_service.imaging.panels import mask_regions
from typica_service.storage.connection import REDIS_ERRORS
from typica_service.storage.receivers import lock_receiver, register_receiver
from typica_service.storage.records.alerts import Deliveries, Delivery
from typica_service.storage.repositories import event_images
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction

log = logging.getLogger(__name__)

POLL_INTERVAL = 1.5  # seconds between reads of the outboxes
TRANSIENT_ERRORS = (*REDIS_ERRORS, ApiError, FatalError)


class LeaseLostError(Exception):
    """Another process leased the delivery first."""


class StreamAttempt(NamedTuple):
    stream: Stream
    attempt: Attempt


class Sender:
    """Serves one receiver on a thread of its own, so a slow receiver delays neither ingest nor the others."""

    def __init__(self, store: StreamStore, receiver: Receiver, base_url: str) -> None:
        self.receiver = receiver
        self._store, self._composer = store, MessageComposer(base_url, receiver.renders_markup)
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="notify")
        self._start_time = time.time()

    async def run(self) -> None:
        while True:
            try:
                since = await register_receiver(self._store.connection, self.receiver.id, self._start_time)
                while group := await self._lease_due_group(since):
                    await self._deliver_group(group)
            except TRANSIENT_ERRORS:
                pass
            except Exception:
                log.exception("Could not send a message to %s", self.receiver.name)
            await asyncio.sleep(POLL_INTERVAL)

    def count_failures(self, streams: Iterable[Stream]) -> int:
        """Returns the highest number of consecutive failed attempts among the messages that wait in `streams`."""
        return max((self._get_delivery(stream).failure_count for stream in streams), default=0)

    def _get_delivery(self, stream: Stream) -> Delivery:
        return stream.deliveries.by_receiver.get(self.receiver.id) or Delivery()

    async def _find_due_group(self, since: float) -> list[StreamAttempt]:
        """Returns the group whose turn has been due longest, so that one that keeps failing starves no other."""
        streams, receiver_filter = await self._store.list_streams(), self.receiver.filter
        now, planned = time.time(), dict[str, StreamAttempt]()
        for stream in streams:
            if stream.outbox.notices and receiver_filter.patterns.matches_name(stream.name):
                delivery = self._get_delivery(stream)
                if attempt := pacing.plan_attempt(stream.outbox, delivery, since, now, receiver_filter.accepts_notice):
                    planned[stream.name] = StreamAttempt(stream, attempt)
        groups = grouping.find_due_groups({name: attempt for name, (_, attempt) in planned.items()}, now)
        names = min(groups, key=lambda names: self._get_delivery(planned[names[0]].stream).not_before, default=[])
        return [planned[name] for name in names]

    async def _lease_due_group(self, since: float) -> list[StreamAttempt]:
        """Leases under a lock, without which two processes could each lease a part of one group."""
        group: list[StreamAttempt] = []
        if not await self._find_due_group(since):
            return group
        async with lock_receiver(self._store.connection, self.receiver.id) as is_locked:
            for stream, attempt in await self._find_due_group(since) if is_locked else ():
                with suppress(LeaseLostError, ApiError):  # or the stream was erased
                    acquire = partial(_acquire_lease, expected=self._get_delivery(stream))
                    # The updated stream has the current `ignore` and `pictures` options.
                    group.append(StreamAttempt(await self._update_delivery(stream, acquire), attempt))
        return group

    async def _deliver_group(self, group: Sequence[StreamAttempt]) -> None:
        message, (first_stream, first_attempt) = await self._build_message(group), group[0]
        sending = asyncio.get_running_loop().run_in_executor(
            self._executor, self.receiver.send_message, message, first_attempt.skipped_targets
        )
        while not (await asyncio.wait([sending], timeout=pacing.LEASE_TTL / 4))[0]:
            for stream, _ in group:
                with suppress(*TRANSIENT_ERRORS):
                    await self._update_delivery(stream, _extend_lease)
        result, now = sending.result(), time.time()
        if result.error and not (first_attempt.is_backlog or self._get_delivery(first_stream).failures):
            log.warning("Could not notify %s, and will keep trying: %s", self.receiver.name, result.error)
        for stream, attempt in group:
            await self._record_result(stream, attempt, result, now)

    async def _record_result(self, stream: Stream, attempt: Attempt, result: SendResult, now: float) -> None:
        """Retries until Redis answers, since an unrecorded result would cause a duplicate."""
        while True:
            with suppress(*REDIS_ERRORS):
                with suppress(ApiError):  # the stream was erased
                    await self._update_delivery(
                        stream, partial(pacing.record_result, attempt=attempt, result=result, now=now)
                    )
                return
            await asyncio.sleep(POLL_INTERVAL)

    async def _update_delivery(self, stream: Stream, update: Callable[[Delivery], Delivery]) -> Stream:
        def apply_update(transaction: Transaction) -> None:
            updated = {self.receiver.id: update(self._get_delivery(transaction.stream))}
            transaction.update_parts(deliveries=Deliveries(transaction.stream.deliveries.by_receiver | updated))

        return await self._store.update_stream(stream.name, apply_update, uid=stream.uid)

    async def _build_message(self, group: Sequence[StreamAttempt]) -> Message:
        now, (stream, attempt) = time.time(), group[0]
        primary, delivery = select_primary_notice(attempt.notices), self._get_delivery(stream)
        if not attempt.is_backlog:
            delivery = pacing.advance_delivery(delivery, attempt.notices, now)
        message = self._composer.compose_message(
            [StreamNotices(stream, attempt.notices, attempt.dropped_count) for stream, attempt in group],
            is_flapping=pacing.is_flapping(delivery, primary, now),
        )
        if len(group) > 1 or primary.is_resolution or primary.alert.event_id is None:
            return message
        picture = await event_images.read_image(self._store.connection, stream, primary.alert.event_id, now)
        if picture and stream.options.ignore:
            # The two frames of a patrol's picture may show any preset, so the regions of all are masked.
            regions = get_ignored_polygons(stream.options, *list_masked_presets(stream.options))
            picture = await asyncio.to_thread(mask_regions, picture, regions)
        return dataclasses.replace(message, picture=picture)


def create_senders(store: StreamStore, settings: Settings) -> list[Sender]:
    configured = parse_receivers(settings.notify) if settings.notify else []
    return [Sender(store, receiver, settings.dashboard_url) for receiver in configured]


def _acquire_lease(delivery: Delivery, expected: Delivery) -> Delivery:
    if delivery != expected:
        raise LeaseLostError
    return _extend_lease(delivery)


def _extend_lease(delivery: Delivery) -> Delivery:
    return replace(delivery, not_before=time.time() + pacing.LEASE_TTL)
