"""A user's decisions about environments: names, statuses and merges."""

import time
from typing import TypedDict, Unpack

from typica_client.replies import Review
from typica_service.domain.errors import ConflictError
from typica_service.domain.structs import replace
from typica_service.features.alerts.views import observe_review
from typica_service.features.timeline.events import add_event
from typica_service.features.timeline.visits import report_suppressed_switches
from typica_service.storage import retention
from typica_service.storage.purge_log import IMMEDIATELY
from typica_service.storage.records.inspection import FlaggedParts
from typica_service.storage.repositories import (
    bank_samples,
    queues,
    record_outbox,
    reservoirs,
    thumbnails,
    withheld_batches,
)
from typica_service.storage.transaction import Transaction


class EnvironmentChanges(TypedDict, total=False):
    name: str | None
    status: Review
    merged_into: int | None


def edit_environment(transaction: Transaction, environment: int, **changes: Unpack[EnvironmentChanges]) -> None:
    previous, now = transaction.stream.get_environment(environment), time.time()
    edited = replace(previous, **changes)
    target = edited.merged_into
    while target is not None:
        if target == environment:
            raise ConflictError(
                f"merging environment {environment} into {edited.merged_into} would make it its own alias"
            )
        target = transaction.stream.get_environment(target).merged_into
    transaction.put_environment(edited)

    if edited.status != previous.status:
        if edited.merged_into is not None:
            target = transaction.stream.resolve_alias(environment)
            raise ConflictError(
                f"environment {environment} is merged into {target} and shares its status; mark that one"
            )
        add_event(transaction, "reviewed", f"marked {edited.status}", now, environment=environment)
    if edited.merged_into != previous.merged_into:
        reason = "no longer merged" if edited.merged_into is None else f"merged into environment {edited.merged_into}"
        add_event(transaction, "merged", reason, now, environment=environment)
        report_suppressed_switches(transaction)
    observe_review(transaction, environment, is_accepted=changes.get("status") == "normal")
    enforce_learning_policy(transaction)


def enforce_learning_policy(transaction: Transaction) -> None:
    """Call after a user's change. Deletes the images that may no longer be stored, and makes running jobs recheck."""
    stream, now = transaction.stream, time.time()
    is_off = stream.options.learn == "off"
    for environment in stream.environments:
        if is_off or stream.get_status(environment) == "fault":
            reservoirs.discard_reservoir(transaction, environment, now)
            bank_samples.discard_sample_set(transaction, environment, now)
            withheld_batches.discard_batches(transaction, environment, now)
    previous, keeps_pictures = transaction.initial_stream.options, stream.options.keeps_pictures
    is_switched_off = (is_off and previous.learn != "off") or (previous.keeps_pictures and not keeps_pictures)
    if is_switched_off:  # even with no batch committed, a torn write may hold one
        transaction.purge_log.record_deletion(IMMEDIATELY)
    if is_off and previous.learn != "off":
        record_outbox.discard_vectors(transaction)
    picture_prefixes = stream.keys.frames_prefix, stream.keys.event_images_prefix
    keys = [
        key for key in stream.expiries.by_key if (not keeps_pictures if key.startswith(picture_prefixes) else is_off)
    ]
    retention.discard_keys(transaction, keys, now)
    if not keeps_pictures:
        thumbnails.discard_thumbnails(transaction, now)
    if is_off:
        transaction.update_parts(flagged=FlaggedParts())
        queues.clear_queue(transaction, "labelled", now)
    transaction.increment_revision()
    transaction.wake_workers()
