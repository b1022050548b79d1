"""Pictures that are stored for people to look at."""

from msgspec import field

from typica_service.storage.records.base import CompactRecord, Record


class CachedFrame(CompactRecord, frozen=True):
    position: int
    capture_time: float
    jpeg: bytes
    arrival_time: float = 0


class EventImageIndex(Record, frozen=True):
    """The latest events that have a picture. Pictures that expire together share a key, named by its first event."""

    first_event_ids: dict[int, int] = field(default_factory=dict, name="first_of")  # by event id
