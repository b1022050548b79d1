"""The objects of a stream that have been reported. Their pixels are in `repositories.object_models`."""

from typica_client.object_replies import ObjectChange
from typica_models.verdict import Box
from typica_service.storage.records.base import CompactRecord, Record


class ObjectRecord(CompactRecord, frozen=True):
    event_id: int
    preset: int | None  # None unless the camera patrols
    serial: int  # of its `TrackedObject`
    zone: str
    change: ObjectChange
    box: Box
    start_time: float  # capture time


class ObjectState(Record, frozen=True):
    unresolved: tuple[ObjectRecord, ...] = ()  # not yet put right or accepted, oldest first
