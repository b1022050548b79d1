"""Lists, renames, merges and deletes classes, and classifies images."""

import time

import numpy as np

from typica_client.replies import LearnedClass
from typica_models.learning import Classification
from typica_service.domain.errors import NotFoundError, QueueFullError
from typica_service.domain.limits import Limits
from typica_service.features.training.methods import get_method
from typica_service.imaging.decoding import resolve_labels
from typica_service.inference.extractor import FeatureExtractor
from typica_service.inference.image_reader import Upload
from typica_service.inference.model_cache import ModelCache
from typica_service.storage.records.labels import ClassEdit, LabelState
from typica_service.storage.repositories import corrected_images
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_PENDING_EDITS_PER_CLASS = 2  # times `max_classes`; bounds the part that each edit writes again


def list_classes(stream: Stream) -> list[LearnedClass]:
    return [LearnedClass(label, count) for label, count in sorted(stream.get_current_labels().counts.items())]


def edit_class(transaction: Transaction, label: str, new_label: str | None, limits: Limits) -> None:
    """Renames a class to `new_label`, or deletes it if that is None. The trainer applies edits and labels in order."""
    stream, state = transaction.stream, transaction.stream.get_current_labels()
    get_method(stream).require_editable_labels()
    (label,) = resolve_labels([label], state.counts)
    if new_label is not None:  # the class itself is no candidate, so that a stored "cat " can be renamed "cat"
        (new_label,) = resolve_labels(
            [new_label], {name: count for name, count in state.counts.items() if name != label}
        )
    if label not in state.counts:
        raise NotFoundError(f"stream {stream.name!r} has no class {label[: limits.max_label_length]!r}")
    if len(state.edits) >= MAX_PENDING_EDITS_PER_CLASS * limits.max_classes:
        raise QueueFullError(f"{len(state.edits)} changes to classes are waiting for the trainer")
    if new_label != label:
        edit = ClassEdit(state.edit_count + 1, time.time(), label, new_label)
        transaction.update_parts(labels=LabelState(edit.apply_to(state.counts), (*state.edits, edit), edit.serial))
        corrected_images.put_class_edit(transaction, edit)
        transaction.wake_workers()


async def classify_images(
    model_cache: ModelCache, extractor: FeatureExtractor, stream: Stream, upload: Upload
) -> Classification:
    has_backbone = (await extractor.create_reader(stream.config)).descriptor.backbone is not None
    classify = await get_method(stream).load_classifier(stream, model_cache)
    decoded = await extractor.decode_upload(stream.config, upload)
    if not (has_backbone or stream.config.embedding_dimension or decoded.embedding_dimension):
        return await extractor.apply_to_pixels(stream.config, upload, decoded, lambda pixels: classify(pixels, None))
    features = (await extractor.extract_features(stream.config, upload, decoded)).features
    no_pixels = np.empty((len(decoded.frames), 0, 0, 1), np.uint8)
    return await extractor.run_in_thread(upload, lambda: classify(no_pixels, features))
