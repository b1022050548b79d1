"""Switches between environments. Events, image counts, `last_seen` and visits all take a switch's start from here."""

from collections.abc import Sequence

import numpy as np

from typica_models.verdict import Switch, Verdict
from typica_service.domain.structs import replace
from typica_service.features.alerts.views import classify_switch, update_view_conditions
from typica_service.features.timeline.events import add_event
from typica_service.features.timeline.top_images import identify_images
from typica_service.storage.records.batches import StoredReply
from typica_service.storage.records.environments import Environment, SuppressedSwitch
from typica_service.storage.records.timeline import Visit
from typica_service.storage.repositories import history
from typica_service.storage.transaction import Transaction


def apply_switches(transaction: Transaction, verdict: Verdict, replies: Sequence[StoredReply]) -> Switch | None:
    """Counts the images of the last of `replies`, and applies its switches. Returns the last that made an event."""
    reply, previous = replies[-1], transaction.stream.latest
    capture_times = np.frombuffer(reply.capture_times)
    current = previous.environment if previous.batch_id else verdict.switches[0].environment if verdict.switches else 0
    if current not in transaction.stream.environments:
        _create_environment(transaction, current, float(capture_times[0]))
    # Atypical images are counted here provisionally, but leave `last_seen` alone: a switch may claim them.
    last_seen = None if verdict.state == "atypical" else float(capture_times[-1])
    _update_counts(transaction, current, reply.image_count, last_seen)

    reported_switch = None
    for index, switch in enumerate(verdict.switches):
        is_first = not previous.batch_id and index == 0
        reported_switch = _apply_switch(transaction, switch, current, replies, is_first=is_first) or reported_switch
        current = switch.environment
    return reported_switch


def report_suppressed_switches(transaction: Transaction) -> None:
    """After a merge is undone, adds an event for the latest switch into each environment that it suppressed."""
    stream = transaction.stream
    suppressed = [(switch, record) for record in stream.environments.values() if (switch := record.suppressed_switch)]
    for switch, record in sorted(suppressed, key=lambda pair: pair[0].batch_id):
        if (target := stream.resolve_alias(record.id)) == stream.resolve_alias(switch.origin):
            continue
        transaction.put_environment(replace(record, suppressed_switch=None))
        add_event(
            transaction,
            "returned",
            switch.reason,
            max(switch.start_time, record.last_seen),
            environment=target,
            unmerged_environment=record.id,
            batch_id=switch.batch_id,
            start_time=switch.start_time,
        )
        if record.id == stream.latest.environment:
            latest = replace(stream.latest, visit_start_time=switch.start_time, visit_reason=switch.reason)
            transaction.update_parts(latest=latest)


def _apply_switch(
    transaction: Transaction, switch: Switch, origin: int, replies: Sequence[StoredReply], *, is_first: bool
) -> Switch | None:
    """Returns the switch as its event reports it, or None if it made no event."""
    reply = replies[-1]
    last_capture_time = float(reply.get_capture_times()[-1])
    start_time = _get_capture_time(replies, switch.start_position) if switch.start_time is None else switch.start_time
    confirmed_time = last_capture_time
    if switch.confirmed_position is not None:
        confirmed_time = _get_capture_time(replies, switch.confirmed_position)
    if switch.environment not in transaction.stream.environments:
        _create_environment(transaction, switch.environment, start_time, is_preset=switch.is_patrol_move)
    switch = classify_switch(transaction, switch, origin, confirmed_time - start_time)
    stream = transaction.stream
    moved_count = reply.end_position - switch.start_position - switch.skipped_count
    moved_count = min(moved_count, stream.environments[origin].image_count)
    _update_counts(transaction, origin, -moved_count, start_time)
    _update_counts(transaction, switch.environment, moved_count, last_capture_time, new_visit_count=1)
    history.add_visit(transaction, Visit(switch.start_position, start_time, switch.environment, reply.batch_id))

    target = stream.resolve_alias(switch.environment)
    # A stream that starts in an enrolled environment has neither opened it nor returned to it, so that is no event.
    # Nor is a patrol's arrival at a known preset.
    is_arrival = is_first or switch.is_patrol_move
    is_reported = switch.kind == "opened" if is_arrival else target != stream.resolve_alias(origin)
    suppressed = (
        None if is_reported or is_arrival else SuppressedSwitch(origin, start_time, reply.batch_id, switch.reason)
    )
    record = transaction.stream.environments[switch.environment]
    transaction.put_environment(replace(record, suppressed_switch=suppressed))
    event = None
    if is_reported or switch.is_patrol_move:
        visit_reason = "" if is_arrival else switch.reason
        transaction.update_parts(latest=replace(stream.latest, visit_start_time=start_time, visit_reason=visit_reason))
    if is_reported:
        event = add_event(
            transaction,
            switch.kind,
            switch.reason,
            confirmed_time,
            environment=target,
            unmerged_environment=switch.environment,
            batch_id=reply.batch_id,
            start_time=start_time,
            top_images=identify_images(replies, switch.top_images),
            movement=switch.movement,
            box=switch.box,
        )
    update_view_conditions(transaction, switch.environment, start_time, event)
    return switch if is_reported else None


def _get_capture_time(replies: Sequence[StoredReply], position: int) -> float:
    """Returns the capture time of the image at `position`, or of the nearest image that `replies` cover."""
    reply = next((reply for reply in replies if position < reply.end_position), replies[-1])
    return float(reply.get_capture_times()[min(max(position - reply.start_position, 0), reply.image_count - 1)])


def _create_environment(
    transaction: Transaction, environment: int, timestamp: float, *, is_preset: bool = False
) -> None:
    """The first environment of a stream, or of a preset, is `normal`."""
    transaction.put_environment(
        Environment(environment, timestamp, timestamp, "normal" if is_preset or not environment else "unreviewed")
    )


def _update_counts(
    transaction: Transaction,
    environment: int,
    image_count_delta: int,
    last_seen: float | None,
    new_visit_count: int = 0,
) -> None:
    record = transaction.stream.environments[environment]
    last_seen = record.last_seen if last_seen is None else last_seen
    is_settled = transaction.stream.get_progress(environment).is_settled
    transaction.put_environment(
        replace(
            record,
            image_count=record.image_count + image_count_delta,
            first_seen=min(record.first_seen, last_seen),
            last_seen=last_seen,
            visit_count=record.visit_count + new_visit_count,
            reservoir=None if is_settled else record.reservoir,  # or every batch would write its record again
        )
    )
