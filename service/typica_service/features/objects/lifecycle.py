"""A stream's unresolved objects, with their events and the `object` alert. Each object is one of its conditions."""

import time

import numpy as np

from typica_client.object_replies import ZoneObject
from typica_client.replies import Event, EventType
from typica_models.objects import TrackedObject
from typica_models.verdict import Box
from typica_service.domain.errors import NotFoundError
from typica_service.domain.options import StreamOptions
from typica_service.domain.structs import replace
from typica_service.domain.timestamps import to_datetime
from typica_service.features.alerts.details import describe_event
from typica_service.features.alerts.state import clear_condition, retarget_alert, set_condition
from typica_service.features.objects.layouts import build_layout
from typica_service.features.timeline.events import add_event
from typica_service.storage.records.alerts import Condition
from typica_service.storage.records.objects import ObjectRecord, ObjectState
from typica_service.storage.repositories import object_models
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

BOX_DECIMALS = 4
MASK_SIDE_PIXELS = 128  # at which a box is compared with a zone


def list_objects(stream: Stream) -> list[ZoneObject]:
    return [
        ZoneObject(item.event_id, item.zone, item.preset, item.change, item.box, to_datetime(item.start_time))
        for item in stream.objects.unresolved
    ]


def get_records_by_serial(stream: Stream, preset: int | None) -> dict[int, ObjectRecord]:
    return {record.serial: record for record in stream.objects.unresolved if record.preset == preset}


def report_object(
    transaction: Transaction, preset: int | None, tracked: TrackedObject, box: Box, capture_time: float
) -> Event:
    stream = transaction.stream
    left, top, right, bottom = (round(coordinate, BOX_DECIMALS) for coordinate in box)
    event_id, box = stream.event_counts.total + 1, (left, top, right, bottom)
    record = ObjectRecord(event_id, preset, tracked.serial, tracked.zone, tracked.kind, box, tracked.start_time)
    transaction.update_parts(objects=ObjectState((*stream.objects.unresolved, record)))
    event = add_event(
        transaction,
        "object",
        tracked.kind,
        capture_time,
        environment=stream.get_current_environment(),
        batch_id=stream.latest.batch_id,
        start_time=tracked.start_time,
        box=box,
        zone=tracked.zone,
    )
    condition = Condition("object", tracked.start_time, event_id=event.id, detail=describe_event(event))
    set_condition(transaction, _get_source(record), condition)
    retarget_alert(transaction, condition, notifies=True)
    return event


def restore_object(transaction: Transaction, record: ObjectRecord, capture_time: float) -> None:
    _resolve_object(transaction, record, capture_time)
    reason = "the object is gone" if record.change == "appeared" else "the object is back"
    _add_resolution_event(transaction, record, "recovered", reason, capture_time, transaction.stream.latest.batch_id)


def accept_object(transaction: Transaction, object_id: int) -> None:
    """The background model already has the object. The detector stops tracking one that has no record."""
    stream = transaction.stream
    record = next((record for record in stream.objects.unresolved if record.event_id == object_id), None)
    if record is None:
        raise NotFoundError(f"stream {stream.name!r} has no object {object_id}; it may have been put right or accepted")
    _resolve_object(transaction, record, stream.latest.capture_time)
    _add_resolution_event(transaction, record, "reviewed", "accepted as the background", time.time(), None)


def observe_options(transaction: Transaction, previous: StreamOptions) -> None:
    """Resolves the objects that no zone covers any more. A stream with no zones keeps no background model."""
    stream, options = transaction.stream, transaction.stream.options
    is_reset = bool(previous.zones) and (not options.zones or options.patrol != previous.patrol)
    if is_reset:
        object_models.delete_detectors(transaction, time.time())
    for record in stream.objects.unresolved:
        if is_reset or not _is_in_its_zone(record, options):
            _resolve_object(transaction, record, stream.latest.capture_time)


def _is_in_its_zone(record: ObjectRecord, options: StreamOptions) -> bool:
    if (layout := build_layout(options, record.preset)) is None:
        return False
    left, top, right, bottom = np.rint(np.multiply(record.box, MASK_SIDE_PIXELS)).astype(int)
    masks = (
        layout.compute_zone_mask(zone, (MASK_SIDE_PIXELS,) * 2) for zone in layout.zones if zone.name == record.zone
    )
    return any(mask[top:bottom, left:right].any() for mask in masks)


def _get_source(record: ObjectRecord) -> str:
    return f"object {record.event_id}"


def _resolve_object(transaction: Transaction, record: ObjectRecord, capture_time: float) -> None:
    remaining = tuple(other for other in transaction.stream.objects.unresolved if other != record)
    transaction.update_parts(objects=replace(transaction.stream.objects, unresolved=remaining))
    clear_condition(transaction, _get_source(record), capture_time)
    if remaining:
        retarget_alert(transaction, transaction.stream.alerts.conditions[_get_source(remaining[-1])], notifies=False)


def _add_resolution_event(
    transaction: Transaction,
    record: ObjectRecord,
    event_type: EventType,
    reason: str,
    timestamp: float,
    batch_id: int | None,
) -> None:
    add_event(transaction, event_type, reason, timestamp, batch_id=batch_id, box=record.box, zone=record.zone)
