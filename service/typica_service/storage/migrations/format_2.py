"""Migrates a stream from format 2, which stored a notice for each standing trouble instead of alerts."""

import logging
from typing import Any, NamedTuple

import msgspec

from typica_client.alert_replies import AlertKind, Severity
from typica_models.detection import Tracker
from typica_models.detection.camera.views import is_camera_environment
from typica_service.domain.structs import replace
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.alerts import (
    AlertRecord,
    AlertState,
    Condition,
    Notice,
    Outbox,
    ViewState,
    ViewTraits,
)
from typica_service.storage.stream import TRACKER_PREFIX, Stream
from typica_service.storage.transaction import Transaction

log = logging.getLogger(__name__)

TROUBLES_PART, OUTBOX_PART = "troubles", "outbox"
KINDS_BY_CAUSE: dict[str, AlertKind] = {"moved": "moved", "blocked": "blocked", "softer": "defocused"}
CRITICAL_KINDS = ("moved", "blocked", "frozen", "blank", "stale", "fault")
ENVIRONMENT_SOURCES = {"moved": "view", "blocked": "view_fault", "defocused": "view_fault"}  # otherwise "environment"


class OldNotice(NamedTuple):
    subject: str  # environment, feed, silence, burst or unopened
    is_recovery: bool
    event_id: int
    event_type: str
    start_time: float
    environment: int | None
    cause: str
    detail: str
    serial: int = 0  # 0 if it was never put in the outbox
    raised_at: float = 0


class OldTroubles(msgspec.Struct):
    standing: dict[str, OldNotice] = {}  # by subject
    view_faults: dict[int, str] = {}  # the cause that opened each such environment


class OldOutbox(msgspec.Struct):
    notices: list[OldNotice] = []


async def migrate_stream(connection: RedisConnection, empty_stream: Stream) -> None:
    """Returns once the stream is in format 3, or another process has changed it."""
    keys = empty_stream.keys
    fields: dict[bytes, Any] = await (await connection.get_client()).hgetall(keys.state)
    parts = {name.decode(): data for name, data in fields.items() if data}
    if parts.get("format") != b"2":
        return
    log.info("Stream %r: converting from format 2", empty_stream.name)
    troubles = msgspec.msgpack.decode(parts.pop(TROUBLES_PART, b"\x80"), type=OldTroubles)
    outbox = msgspec.msgpack.decode(parts.pop(OUTBOX_PART, b"\x80"), type=OldOutbox)
    stream = replace(empty_stream.with_parts(parts), version=int(parts["version"]))
    tracker = Tracker().apply_changes(
        {name.removeprefix(TRACKER_PREFIX): data for name, data in parts.items() if name.startswith(TRACKER_PREFIX)}
    )

    transaction = Transaction(stream)
    transaction.require_same_version()
    transaction.add_command("HSET", keys.state, "format", 3)
    transaction.add_command("HDEL", keys.state, TROUBLES_PART)
    transaction.add_command("ZREM", keys.part_versions, TROUBLES_PART)
    transaction.update_parts(views=_convert_views(stream, tracker, troubles))
    convert_notices(transaction, troubles, outbox)
    await transaction.commit(connection)


def _convert_views(stream: Stream, tracker: Tracker, troubles: OldTroubles) -> ViewState:
    """Records the traits that format 2 determines. Any other environment is classified at its next visit."""
    models = tracker.snapshot.registry.models
    if not stream.latest.batch_id or 0 not in models:
        return ViewState()
    traits = {0: ViewTraits(0, is_camera=is_camera_environment(models[0]))}
    for id, model in models.items():
        kind = KINDS_BY_CAUSE.get(troubles.view_faults.get(id, ""))
        if kind == "moved" or not is_camera_environment(model):
            traits[id] = ViewTraits(id, is_camera=is_camera_environment(model))
        elif kind:
            traits[id] = ViewTraits(None, kind)
    view_ids = [id for id, record in traits.items() if record.view is not None]
    normal_ids = [id for id in view_ids if stream.get_status(id) == "normal"]
    home_view = max(normal_ids, key=lambda id: stream.environments[id].last_seen, default=0)
    current = stream.latest.environment
    return ViewState(traits, home_view, current if current in view_ids else home_view)


def convert_notices(transaction: Transaction, troubles: OldTroubles, old_outbox: OldOutbox) -> None:
    """Keeps each notice's serial, from which the receivers continue."""
    stream = transaction.stream
    notices, latest_by_subject, last_id = list[Notice](), dict[str, AlertRecord](), 0
    for old in old_outbox.notices:
        alert = latest_by_subject.pop(old.subject, None)
        if not (alert and old.is_recovery):
            alert = _convert_alert(stream, old, last_id := last_id + 1)
        if old.is_recovery:
            alert = replace(alert, end_time=max(alert.start_time, old.start_time), resolved_at=old.raised_at)
        else:
            latest_by_subject[old.subject] = alert
        notices.append(Notice(alert, old.raised_at, old.serial))

    conditions, firing = dict[str, Condition](), dict[AlertKind, AlertRecord]()
    for subject, old in troubles.standing.items():
        if subject == "environment" and stream.get_status(old.environment or 0) == "normal":
            continue  # format 2 kept a trouble that a user had accepted
        alert = latest_by_subject.get(subject) if old.serial else None
        alert = alert or _convert_alert(stream, old, last_id := last_id + 1)
        firing.setdefault(alert.kind, alert)
        conditions[_get_source(subject, alert.kind)] = Condition(
            alert.kind, alert.start_time, alert.environment, alert.event_id, alert.detail
        )
    transaction.update_parts(alerts=AlertState(conditions, firing, last_id), outbox=Outbox(tuple(notices)))


def _convert_alert(stream: Stream, old: OldNotice, alert_id: int) -> AlertRecord:
    """Format 2 notified every trouble, so none is `info`. The next batch lowers the severity, if it must be."""
    kind = _get_kind(stream, old)
    severity: Severity = "critical" if kind in CRITICAL_KINDS else "warning"
    notified_severity = severity if old.serial else None
    return AlertRecord(
        alert_id, kind, severity, old.start_time, old.environment, old.event_id, old.detail, notified_severity
    )


def _get_kind(stream: Stream, old: OldNotice) -> AlertKind:
    """For a recovery whose trouble has left the outbox, the kind is the commonest of its subject."""
    match old.subject:
        case "silence":
            return "stale"
        case "feed":
            return "frozen" if old.event_type == "frozen" else "blank"
        case "burst":
            return "defects" if stream.options.inspect else "drift"
    views = stream.views
    is_camera = views.home_view is not None and views.traits[views.home_view].is_camera
    if is_camera and old.cause in KINDS_BY_CAUSE:
        return KINDS_BY_CAUSE[old.cause]
    if old.subject == "environment" and stream.get_status(old.environment or 0) == "fault":
        return "fault"
    if is_camera:
        return "conditions"
    return "new_product" if stream.options.inspect else "drift"


def _get_source(subject: str, kind: AlertKind) -> str:
    """Returns the source that clears such a condition."""
    if subject == "environment":
        return ENVIRONMENT_SOURCES.get(kind, "environment")
    if subject == "burst" and kind == "drift":
        return "expect"
    return {"silence": "stale", "unopened": "limit"}.get(subject, subject)
