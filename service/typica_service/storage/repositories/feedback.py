"""The patch features of each feedback entry. They hold no pixels, and are stored until the entry is deleted."""

from collections.abc import Iterator, Sequence

from typica_service.domain.structs import replace
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.inspection import FeedbackEntry, FeedbackState
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


@declare_keys
def list_keys(stream: Stream) -> Iterator[str]:
    yield stream.keys.feedback


def list_entries(stream: Stream, environment: int) -> list[FeedbackEntry]:
    """Returns the entries that apply to the memory bank of `environment`, oldest first."""
    return [entry for entry in stream.feedback.entries if entry.environment == environment]


async def read_patches(
    connection: RedisConnection, stream: Stream, entries: Sequence[FeedbackEntry]
) -> list[tuple[FeedbackEntry, bytes]]:
    """Pairs `entries` with their patches. Omits those that have been deleted since `stream` was loaded."""
    values = await connection.run_pipeline([("HGET", stream.keys.feedback, entry.id) for entry in entries])
    return [(entry, patches) for entry, patches in zip(entries, values, strict=True) if patches]


def add_entry(transaction: Transaction, entry: FeedbackEntry, patches: bytes) -> FeedbackEntry:
    """Stores `entry` under the stream's next id, and returns it with that id."""
    state = transaction.stream.feedback
    entry = replace(entry, id=state.last_id + 1)
    transaction.add_command("HSET", transaction.stream.keys.feedback, entry.id, patches)
    transaction.update_parts(feedback=FeedbackState((*state.entries, entry), entry.id))
    return entry


def remove_entry(transaction: Transaction, entry: FeedbackEntry) -> None:
    state = transaction.stream.feedback
    transaction.add_command("HDEL", transaction.stream.keys.feedback, entry.id)
    remaining = tuple(other for other in state.entries if other.id != entry.id)
    transaction.update_parts(feedback=replace(state, entries=remaining))
