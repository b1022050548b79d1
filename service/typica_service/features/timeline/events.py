"""Creates events, and reads pages of them."""

import math
import time
from collections.abc import Collection, Sequence
from contextlib import aclosing
from typing import NamedTuple

from typica_client import replies
from typica_client.replies import Event, Events, EventType, ScoredImage
from typica_models.verdict import Box, Movement
from typica_service.domain.structs import replace
from typica_service.domain.timestamps import to_datetime
from typica_service.features.alerts import sources
from typica_service.storage.connection import RedisConnection
from typica_service.storage.repositories import event_images, events
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

REVIEW_EVENT_TYPES = ("reviewed", "merged")  # their `environment` is the one that was edited, never a merge target


class EventFilter(NamedTuple):
    after_id: int = 0
    before_id: int | None = None
    start: float = -math.inf
    end: float = math.inf
    types: Collection[str] = ()

    def matches_event(self, event: Event) -> bool:
        """An event is in the time range if its interval from `began` to `time` overlaps it."""
        first, last = sorted((event.began.timestamp(), event.time.timestamp()))
        return (not self.types or event.type in self.types) and first <= self.end and last >= self.start


def add_event(
    transaction: Transaction,
    event_type: EventType,
    reason: str,
    timestamp: float,
    *,
    environment: int | None = None,
    unmerged_environment: int | None = None,
    batch_id: int | None = None,
    start_time: float | None = None,
    top_images: Sequence[ScoredImage] = (),
    movement: Movement | None = None,
    box: Box | None = None,
    zone: str | None = None,
) -> Event:
    """`unmerged_environment` is the id that merges resolved to `environment`; by default, the latest verdict's."""
    stream = transaction.stream
    if unmerged_environment is None:
        unmerged_environment = environment if event_type in REVIEW_EVENT_TYPES else stream.latest.environment
    event = Event(
        id=stream.event_counts.total + 1,
        type=event_type,
        time=to_datetime(timestamp),
        began=to_datetime(timestamp if start_time is None else start_time),
        environment=environment,
        batch_id=None if batch_id is None else str(batch_id),
        reason=reason,
        top_images=list(top_images),
        movement=replies.Movement(*map(float, movement)) if movement else None,
        box=box and (float(box[0]), float(box[1]), float(box[2]), float(box[3])),
        zone=zone,
    )
    events.append_event(transaction, event, unmerged_environment)
    sources.observe_event(transaction, event)
    return event


async def read_events(
    connection: RedisConnection, stream: Stream, event_filter: EventFilter, limit: int, *, newest_first: bool
) -> Events:
    min_id, max_id = event_filter.after_id + 1, stream.event_counts.total
    if event_filter.before_id is not None:
        max_id = min(max_id, event_filter.before_id - 1)
    page: list[Event] = []
    scan = events.scan_events(connection, stream, min_id, max_id, limit + 1, newest_first=newest_first)
    async with aclosing(scan):
        async for event in scan:
            if event_filter.matches_event(event):
                if len(page) == limit:
                    return Events(events=page, next=page[-1].id)
                page.append(replace(event, picture=event_images.has_image(stream, event.id, time.time())))
    return Events(events=page, next=None)
