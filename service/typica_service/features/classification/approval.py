"""Sorts labelled images by their environment: to be learned, to wait for its review, or, for a fault, to be dropped."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from typica_service.domain.structs import replace
from typica_service.features.training.job_context import Edit, JobContext, JobInvalidatedError
from typica_service.features.training.methods import get_method
from typica_service.storage import retention
from typica_service.storage.records.base import PackedArray
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.records.labels import ClassEdit
from typica_service.storage.records.timeline import Visit
from typica_service.storage.repositories import history, withheld_batches
from typica_service.storage.transaction import Transaction


async def read_approved_batches(context: JobContext) -> tuple[list[StoredBatch], Edit]:
    """Returns the batches that may be learned now, oldest first, and the edit that disposes of all that were read."""
    stream, method, settings = context.stream, get_method(context.stream), context.settings
    queued_batches, remove_queued = await _read_confirmed_batches(context)
    withheld_records, edits = withheld_batches.get_records(stream, time.time()), stream.get_pending_class_edits()
    reread_ids = [id for id in withheld_records if edits or method.learns_labels(stream, id)]
    assigned: list[tuple[int | None, StoredBatch]] = []
    for id in reread_ids:
        assigned += [(id, batch) for batch in await withheld_batches.read_batches(context.connection, stream, id)]
    visits = await history.read_visits(context.connection, stream)
    visits.sort(key=lambda visit: (visit.position, visit.batch_id))
    assigned += [pair for batch in queued_batches for pair in _split_by_visit(batch, visits)]

    approved, withheld = [], defaultdict[int, list[StoredBatch]](list)
    for environment, batch in assigned:
        if environment is None or method.learns_labels(stream, environment):
            approved.append(batch)
        elif stream.get_status(environment) != "fault" and (edited := _apply_class_edits(batch, edits)):
            withheld[environment].append(replace(edited, edit_count=stream.labels.edit_count))

    def dispose_batches(transaction: Transaction) -> None:
        current, now = transaction.stream, time.time()
        for id in {id for id, _ in assigned if id is not None}:
            is_excluded = current.options.learn == "off" or current.get_status(id) == "fault"
            if method.learns_labels(current, id) != method.learns_labels(stream, id) or (
                id in withheld and is_excluded
            ):
                raise JobInvalidatedError
        remove_queued(transaction)
        for id in reread_ids:
            withheld_batches.discard_batches(transaction, id, now)
        for id, batches in withheld.items():
            record = withheld_records.get(id)
            expires_at = record.expires_at if record else retention.compute_expiry(now, settings.image_ttl)
            withheld_batches.add_batches(transaction, id, batches, now, expires_at, settings.max_queue_bytes)

    return approved, dispose_batches


async def _read_confirmed_batches(context: JobContext) -> tuple[list[StoredBatch], Edit]:
    """Reads the queue, except for the latest batches if they may still prove to be of an unapproved environment."""
    stream = context.stream
    if stream.get_backlog("labelled").batch_count:
        batches, remove_batches = await context.read_queue("labelled")
        end_position = stream.ingest.image_count - get_method(stream).count_unconfirmed_images(stream)
        unconfirmed = (
            index for index, batch in enumerate(batches) if batch.id and batch.start_position >= end_position
        )
        if count := next(unconfirmed, len(batches)):
            return (batches, remove_batches) if count == len(batches) else await context.read_queue("labelled", count)
    return [], lambda _: None


def _split_by_visit(batch: StoredBatch, visits: Sequence[Visit]) -> Iterator[tuple[int | None, StoredBatch]]:
    """Yields each part of `batch` with the environment of its visit. A correction has no environment."""
    first, stop = (
        bisect_right(visits, position, key=lambda visit: visit.position)
        for position in (batch.start_position, batch.end_position - 1)
    )
    if batch.old_labels or not first:
        yield None, batch
        return
    offsets = [0, *(visit.position - batch.start_position for visit in visits[first:stop]), batch.image_count]
    for visit, (start, end) in zip(visits[first - 1 : stop], pairwise(offsets), strict=True):
        if end - start == batch.image_count:
            yield visit.environment, batch
        elif start < end:
            yield visit.environment, _select_rows(batch, dict(list(enumerate(batch.labels or ()))[start:end]))


def _apply_class_edits(batch: StoredBatch, edits: Sequence[ClassEdit]) -> StoredBatch | None:
    """The trainer applies each edit once, so a withheld batch is edited with it. Returns None if no image remains."""
    labels: list[str | None] = [*(batch.labels or ())]
    for edit in edits:
        if edit.serial > batch.edit_count:
            labels = [edit.new_label if label == edit.label else label for label in labels]
    labels_by_row = {row: label for row, label in enumerate(labels) if label is not None}
    return _select_rows(batch, labels_by_row) if labels_by_row else None


def _select_rows(batch: StoredBatch, labels_by_row: dict[int, str]) -> StoredBatch:
    rows = list(labels_by_row)
    return replace(
        batch,
        image_count=len(rows),
        image_ids=None,
        capture_times=None,
        labels=list(labels_by_row.values()),
        pixels=batch.pixels and PackedArray.from_numpy(batch.pixels.to_numpy()[rows]),
        features=batch.features and PackedArray.from_numpy(batch.features.to_numpy()[rows]),
    )
