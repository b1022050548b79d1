"""A stream's bounded event log. Each entry is the JSON that `GET /events` serves."""

from collections.abc import AsyncGenerator

import msgspec

from typica_client.replies import Event
from typica_service.domain.structs import replace
from typica_service.storage.connection import Argument, RedisConnection
from typica_service.storage.records.timeline import EventCounts
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_EVENTS = 10_000
SCAN_PAGE_SIZE = 1000
UNMERGED_FIELD = b"unmerged"  # of an entry whose `environment` is a merge target: the id before merges

_decoder = msgspec.json.Decoder(Event)


@declare_keys
def list_keys(stream: Stream) -> list[str]:
    return [stream.keys.events]


def append_event(transaction: Transaction, event: Event, unmerged_environment: int | None) -> None:
    stream = transaction.stream
    counts = stream.event_counts.by_type
    transaction.update_parts(event_counts=EventCounts({**counts, event.type: counts.get(event.type, 0) + 1}))
    fields: list[Argument] = ["json", msgspec.json.encode(event)]
    if unmerged_environment is not None and event.environment not in (None, unmerged_environment):
        fields += UNMERGED_FIELD, unmerged_environment
    transaction.add_command("XADD", stream.keys.events, "MAXLEN", MAX_EVENTS, event.id, *fields)
    transaction.new_events.append(event)


async def scan_events(
    connection: RedisConnection, stream: Stream, min_id: int, max_id: int, first_page_size: int, *, newest_first: bool
) -> AsyncGenerator[Event]:
    """Yields the stored events with ids from `min_id` to `max_id`, reading further pages on demand."""
    client, key, page_size = await connection.get_client(), stream.keys.events, first_page_size
    while min_id <= max_id:
        if newest_first:
            entries = await client.xrevrange(key, max_id, min_id, page_size)
        else:
            entries = await client.xrange(key, min_id, max_id, page_size)
        for _, fields in entries:
            yield (event := _decode_event(stream, fields))
        if len(entries) < page_size:
            return
        min_id, max_id = (min_id, event.id - 1) if newest_first else (event.id + 1, max_id)
        page_size = SCAN_PAGE_SIZE


def _decode_event(stream: Stream, fields: dict[bytes, bytes]) -> Event:
    """Corrects the `environment` of an event that was written under a merge which has since been undone."""
    event = _decoder.decode(fields[b"json"])
    if event.environment is not None and UNMERGED_FIELD in fields:
        environment = stream.resolve_alias(int(fields[UNMERGED_FIELD]))
        if environment != stream.resolve_alias(event.environment):
            return replace(event, environment=environment)
    return event
