"""The labels of a streamed batch: validation, warnings, and queueing for the trainer."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from typica_models.learning.classification import MAX_CHECKED_LABELS, check_label_agreement, check_singleton_labels
from typica_models.verdict import Verdict
from typica_service.domain.errors import ApiError, TooLargeError
from typica_service.domain.limits import Limits
from typica_service.domain.structs import replace
from typica_service.features.training.methods import get_method
from typica_service.imaging.decoding import resolve_labels
from typica_service.inference.model_cache import ModelCache
from typica_service.inference.prepared_batch import PreparedBatch
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.repositories import queues
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


def get_accepted_labels(prepared: PreparedBatch, stream: Stream) -> list[str] | None:
    """Returns the class name of each image, or None if the batch has no labels or the stream learns nothing."""
    if stream.options.learn == "off" or not prepared.decoded.labels:
        return None
    return resolve_labels(prepared.decoded.labels, stream.get_current_labels().counts)


def validate_class_count(
    labels: list[str], stream: Stream, limits: Limits, old_labels: list[str] | None = None
) -> None:
    class_count = len(_update_counts(stream.get_current_labels().counts, labels, old_labels))
    if class_count > limits.max_classes:
        raise TooLargeError(f"this batch would make {class_count} classes; the limit is {limits.max_classes}")


async def find_label_warning(
    labels: list[str], prepared: PreparedBatch, stream: Stream, model_cache: ModelCache
) -> str | None:
    """Returns a warning if `labels` look like image names, or contradict what the classifier has learned."""
    if warning := check_singleton_labels(labels, stream.get_current_labels().counts):
        return warning
    rows, learned_counts = slice(None, None, math.ceil(len(labels) / MAX_CHECKED_LABELS)), stream.training.class_counts
    if stream.get_pending_class_edits() or learned_counts.keys().isdisjoint(labels[rows]):
        return None
    try:
        classify = await get_method(stream).load_classifier(stream, model_cache)
    except ApiError:
        return None
    features = None if prepared.classifier_features is None else prepared.classifier_features[rows]
    classification = await asyncio.to_thread(classify, prepared.pixels[rows], features)
    return check_label_agreement(classification, labels[rows], learned_counts)


def queue_streamed_labels(transaction: Transaction, batch: StoredBatch, verdict: Verdict | None) -> StoredBatch:
    """Queues `batch` unless all its images are of a fault, and returns it with any resulting warning.

    The trainer filters the other batches, since it knows by then where each change started.
    """
    stream = transaction.stream
    if verdict and not verdict.switches and verdict.environment in stream.environments:
        predictions, method = verdict.predictions, get_method(stream)
        environments = set(np.where(predictions.score < 1, predictions.environment, verdict.environment).tolist())
        if excluded := [id for id in environments & stream.environments.keys() if not method.learns_labels(stream, id)]:
            if all(id in excluded and stream.get_status(id) == "fault" for id in environments):
                return replace(batch, label_warning="these images are of a fault, so their labels are not learned")
            excluded_id = stream.resolve_alias(min(excluded))
            warning = f"labels in environment {excluded_id} are learned only if it is marked normal"
            batch = replace(batch, label_warning=batch.label_warning or warning)
    queue_labelled_batch(transaction, batch)
    return batch


def queue_labelled_batch(transaction: Transaction, batch: StoredBatch) -> None:
    assert batch.labels
    state = transaction.stream.get_current_labels()
    transaction.update_parts(labels=replace(state, counts=_update_counts(state.counts, batch.labels, batch.old_labels)))
    queues.push_batch(transaction, "labelled", replace(batch, edit_count=state.edit_count))


def _update_counts(counts: Mapping[str, int], labels: list[str], old_labels: list[str] | None) -> dict[str, int]:
    """Adds `labels` and removes `old_labels`. A class that loses its last image is dropped."""
    totals, removed = Counter(counts), Counter(old_labels)
    totals.update(labels)
    return {label: count - removed[label] for label, count in totals.items() if not count or count > removed[label]}
