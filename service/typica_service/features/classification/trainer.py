"""Updates the closed-form classifier with labels, corrections and class edits, in the order of their arrival."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from typica_models.learning import ClassSums
from typica_service.domain.structs import replace
from typica_service.features.classification.approval import read_approved_batches
from typica_service.features.training.job_context import JobContext
from typica_service.features.training.jobs import Job, schedule_label_jobs
from typica_service.features.training.methods import get_method
from typica_service.inference.image_reader import concatenate_pixels
from typica_service.storage.keys import BlobName
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.records.labels import ClassEdit
from typica_service.storage.repositories import blobs, withheld_batches
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_DELAY_SECONDS = 30.0  # that labels wait for a pause in the input, since each job writes all the sums again
IMAGES_PER_SLICE = 1024  # after which other streams' jobs get a turn
BLOB_NAMES: tuple[BlobName, ...] = ("classifier", "sums")


@dataclass(frozen=True)
class ClassifierTrainer:
    max_queue_bytes: int

    def schedule_jobs(self, stream: Stream, now: float) -> Iterator[Job]:
        unconfirmed_count = get_method(stream).count_unconfirmed_images(stream)
        if any(stream.is_trainable(environment) for environment in withheld_batches.get_records(stream, now)):
            yield Job(self, now, now)
        elif stream.get_pending_class_edits() or stream.get_backlog("labelled").image_count > unconfirmed_count:
            yield from schedule_label_jobs(self, stream, MAX_DELAY_SECONDS, self.max_queue_bytes)

    async def run_job(self, context: JobContext, job: Job) -> None:
        stream, device = context.stream, context.device
        batches, dispose_batches = await read_approved_batches(context)
        blob = await blobs.read_blob(context.connection, stream, "sums")
        sums = await context.run_in_thread(lambda: ClassSums.from_bytes(blob, device) if blob else ClassSums(device))
        await context.run_steps(_apply_in_order(sums, batches, stream.get_pending_class_edits()))

        def serialize_classifier() -> dict[BlobName, bytes]:
            return {"classifier": sums.solve_classifier().to_bytes(), "sums": sums.to_bytes()} if sums.counts else {}

        def install_classifier(transaction: Transaction) -> None:
            dispose_batches(transaction)
            training = transaction.stream.training
            transaction.update_parts(
                training=replace(
                    training,
                    classifier_version=training.classifier_version + 1,
                    class_counts=sums.counts,
                    applied_edit_count=stream.labels.edit_count,
                )
            )
            for name in BLOB_NAMES:
                (blobs.install_blob if sums.counts else blobs.delete_blob)(transaction, name)

        await context.publish_result(install_classifier, await context.run_in_thread(serialize_classifier))


def _apply_in_order(sums: ClassSums, batches: Sequence[StoredBatch], edits: Sequence[ClassEdit]) -> Iterator[float]:
    """Yields the fraction of the images that is done."""
    pending_edits, done_count, total_count = list(edits), 0, sum(batch.image_count for batch in batches)
    for (edit_count, _), group in groupby(batches, lambda batch: (batch.edit_count, batch.old_labels is None)):
        while pending_edits and pending_edits[0].serial <= edit_count:
            _apply_class_edit(sums, pending_edits.pop(0))
        for image_count in _add_batches(sums, list(group)):
            yield (done_count := done_count + image_count) / total_count
    for edit in pending_edits:
        _apply_class_edit(sums, edit)


def _apply_class_edit(sums: ClassSums, edit: ClassEdit) -> None:
    if edit.label not in sums.counts:  # its images left the queue without being learned
        return
    if edit.new_label is None:
        sums.remove_class(edit.label)
    else:
        sums.rename_class(edit.label, edit.new_label)


def _add_batches(sums: ClassSums, batches: list[StoredBatch]) -> Iterator[int]:
    """Yields the size of each slice. Either all of `batches` are corrections, or none is."""
    feature_chunks = [batch.features.to_numpy() for batch in batches if batch.features]
    features = np.concatenate(feature_chunks) if feature_chunks else None
    if features is None:
        pixels = concatenate_pixels([batch.pixels.to_numpy() for batch in batches if batch.pixels])
    else:  # the features take the place of the pixels, which a batch of embeddings may not have
        pixels = np.empty((len(features), 0, 0, 1), np.uint8)
    labels = [label for batch in batches for label in batch.labels or ()]
    old_labels = [label for batch in batches for label in batch.old_labels or ()]
    for start in range(0, len(labels), IMAGES_PER_SLICE):
        rows = list(range(start, min(start + IMAGES_PER_SLICE, len(labels))))
        if not old_labels:
            sums.add_images(pixels[rows], [labels[row] for row in rows], None if features is None else features[rows])
        elif moved := _find_movable_rows(rows, old_labels, labels, Counter(sums.counts)):
            sources, targets = [old_labels[row] for row in moved], [labels[row] for row in moved]
            sums.correct_labels(pixels[moved], sources, targets, None if features is None else features[moved])
        yield len(rows)


def _find_movable_rows(rows: list[int], old_labels: list[str], labels: list[str], counts: Counter[str]) -> list[int]:
    """A class may have fewer images than the API counted, if some left the queue without being learned."""
    movable_rows = []
    for row in rows:
        if old_labels[row] != labels[row] and counts[old_labels[row]]:
            counts[old_labels[row]] -= 1
            counts[labels[row]] += 1
            movable_rows.append(row)
    return movable_rows
