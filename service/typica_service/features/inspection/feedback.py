"""Users' feedback on a memory bank: parts that are accepted as good, and taught defects.

Feedback never changes the bank. Each entry stores patch features of one image, which are selected against the bank
alone, and scoring applies whichever entries exist. So deleting an entry undoes it exactly, and no image is stored.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import orjson
import xxhash

from typica_client import replies
from typica_models.inspection import MemoryBank, PatchFeatures
from typica_models.inspection.feedback_patches import select_feedback_patches
from typica_models.inspection.scoring import score_patch_batch
from typica_service.domain.errors import (
    ConflictError,
    GoneError,
    InvalidInputError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)
from typica_service.domain.options import get_ignored_polygons
from typica_service.domain.timestamps import to_datetime
from typica_service.features.inspection import flagged, samples
from typica_service.features.inspection.views import NoVisiblePatchError, ViewResult, ViewRunner
from typica_service.imaging.decoding.labels import normalise_label
from typica_service.inference.extractor import FeatureExtractor
from typica_service.inference.image_reader import Upload
from typica_service.inference.model_cache import ModelCache
from typica_service.inference.scheduler import Operation, Requester
from typica_service.storage.idempotency import apply_once
from typica_service.storage.records.inspection import FeedbackEntry
from typica_service.storage.repositories import bank_samples
from typica_service.storage.repositories import feedback as repository
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction

MAX_FEEDBACK_BYTES = 3_400_000  # of one product: with its bank of 4 MB and its detector, it stays within 8 MB
MAX_DEFECTS_PER_REQUEST = 64


class FeedbackImage(NamedTuple):
    png: bytes  # from `samples.encode_sample`
    image_id: str | None
    position: int | None = None  # in the stream, if it is a flagged part


class FeedbackDraft(NamedTuple):
    entry: FeedbackEntry  # without its id
    patches: bytes


@dataclass(frozen=True)
class FeedbackRecorder:
    store: StreamStore
    extractor: FeatureExtractor
    model_cache: ModelCache

    async def teach_defects(
        self, stream: Stream, environment: int, label: str, upload: Upload, idempotency_key: str | None
    ) -> bytes:
        """Returns the JSON of the `FeedbackEntries` of the images in `upload`."""
        label = self._validate_defect_request(stream, environment, label)
        decoded = await self.extractor.decode_upload(stream.config, upload)
        frames, resolution = decoded.frames, stream.options.resolution
        if (image_count := len(frames)) > MAX_DEFECTS_PER_REQUEST:
            raise TooLargeError(f"{image_count} images; at most {MAX_DEFECTS_PER_REQUEST} can be taught at a time")
        operation = Operation[int, bytes](lambda indices: samples.encode_samples(frames, indices, resolution))
        pngs = await self.extractor.scheduler.map_inputs(upload.requester, operation, list(range(image_count)))
        images = attach_image_ids(pngs, decoded.ids)
        drafts = await self.draft_entries(stream, upload.requester, environment, images, label)

        async def add_entries(transaction: Transaction) -> bytes:
            _require_same_stream(transaction, stream)
            entries = add_feedback(transaction, drafts)
            return msgspec.json.encode(_describe_entries(transaction.stream, entries))

        digests = [draft.entry.digest.hex() for draft in drafts]
        fingerprint = xxhash.xxh3_128_digest(orjson.dumps(["defects", environment, label, digests]))
        return (await apply_once(self.store, stream.name, idempotency_key, fingerprint, add_entries))[1]

    async def review_flagged_part(self, stream: Stream, position: int, label: str | None, image_ttl: float) -> None:
        """Teaches the part as a defect of type `label`, or accepts it as good if that is None."""
        part = flagged.find_flagged_part(stream, position)
        if label is not None:
            label = self._validate_defect_request(stream, part.environment, label)
        elif part.is_accepted:
            return
        image = FeedbackImage(
            await flagged.read_flagged_image(self.store.connection, stream, position), part.image_id, position
        )
        drafts = []
        if list_product_banks(stream, part.environment):
            drafts = await self.draft_entries(stream, Requester(stream.name), part.environment, [image], label)

        def record_review(transaction: Transaction) -> None:
            require_not_fault(transaction.stream, part.environment)
            add_feedback(transaction, drafts)
            if not drafts:  # the bank that flagged the part has been discarded, so the part trains the next one
                images = [(image.png, None)]
                bank_samples.add_samples(transaction, part.environment, images, time.time(), image_ttl, is_vouched=True)
            if label is None:
                flagged.set_accepted(transaction, position, is_accepted=True)

        await self.store.update_stream(stream.name, record_review, uid=stream.uid)

    async def draft_entries(
        self, stream: Stream, requester: Requester, environment: int, images: Sequence[FeedbackImage], label: str | None
    ) -> list[FeedbackDraft]:
        """Drafts a defect of type `label` for each of `images`, or a good part if that is None.

        A product that was merged from several environments has several banks, and each image goes to its own.
        """
        require_learning(stream)
        backbone = await self.extractor.networks.load_stream_inspection_backbone(stream)
        banks = {
            id: await self.model_cache.load_memory_bank(stream, id, backbone.device)
            for id in list_product_banks(stream, environment)
        }

        def select_patches(features: PatchFeatures, window_banks: Mapping[int, MemoryBank]) -> list[ViewResult[bytes]]:
            results = score_patch_batch(features, window_banks, stream.options.false_alarm_rate)
            is_defect = label is not None
            return [
                (result, select_feedback_patches(banks[result.environment], image, is_defect=is_defect))
                for result, image in zip(results, features.copy_images(), strict=True)
            ]

        frames = await asyncio.to_thread(lambda: [samples.decode_sample(image.png) for image in images])
        ignore = get_ignored_polygons(stream.options)
        runner = ViewRunner(self.extractor.scheduler, requester, backbone, stream.options.resolution, ignore)
        try:
            selections = await runner.score_frames(frames, banks, select_patches, key=object())
        except NoVisiblePatchError:
            raise ConflictError("`ignore` covers every patch of an image, so there is nothing to learn") from None
        kind: replies.FeedbackKind = "good" if label is None else "defect"
        drafts, now = [], time.time()
        for (png, image_id, position), (result, patches) in zip(images, selections, strict=True):
            id, digest = result.environment, xxhash.xxh3_64_digest(png)
            entry = FeedbackEntry(0, kind, id, now, digest, len(patches), label, image_id, position)
            drafts.append(FeedbackDraft(entry, patches))
        return drafts

    def _validate_defect_request(self, stream: Stream, environment: int, label: str) -> str:
        """Returns `label`, normalised."""
        require_not_fault(stream, environment)
        label, max_length = normalise_label(label), self.extractor.limits.max_label_length
        if not 0 < len(label) <= max_length:
            raise InvalidInputError(f"`label` must have 1 to {max_length} visible characters, and has {len(label)}")
        if not stream.options.inspect:
            raise ConflictError(f"stream {stream.name!r} does not inspect parts; set its option `inspect`")
        require_memory_bank(stream, environment)
        return label


def attach_image_ids(pngs: Sequence[bytes], image_ids: Sequence[str] | None) -> list[FeedbackImage]:
    return [FeedbackImage(png, image_ids[index] if image_ids else None) for index, png in enumerate(pngs)]


def list_product_banks(stream: Stream, environment: int) -> list[int]:
    """Returns the environments with a memory bank among `environment` and those that are merged with it."""
    return [id for id in stream.inspection.banks if stream.resolve_alias(id) == stream.resolve_alias(environment)]


def require_memory_bank(stream: Stream, environment: int) -> None:
    if list_product_banks(stream, environment):
        return
    if samples.has_unlearned_samples(stream, environment, time.time()):
        raise UnavailableError(f"the memory bank of environment {environment} is being built")
    raise ConflictError(f"environment {environment} has no memory bank; enrol or send images of good parts first")


def require_not_fault(stream: Stream, environment: int) -> None:
    if stream.get_status(stream.get_environment(environment).id) == "fault":
        raise ConflictError(f"environment {environment} is marked as a fault, so it takes no good images or defects")


def require_learning(stream: Stream) -> None:
    if stream.options.learn == "off":
        raise ConflictError(
            "inspection must store images or their features to learn them, which `learn: off` forbids; "
            "set `learn` to approved"
        )


def add_feedback(transaction: Transaction, drafts: Sequence[FeedbackDraft]) -> list[FeedbackEntry]:
    """Returns the entry of each of `drafts`. Repeated feedback on an image gets the existing entry."""
    require_learning(transaction.stream)
    entries = []
    for draft, patches in drafts:
        stored = repository.list_entries(transaction.stream, draft.environment)
        if existing := next((entry for entry in stored if entry.digest == draft.digest), None):
            if existing.label != draft.label:
                state = "accepted as good" if existing.label is None else f"taught as {existing.label!r}"
                raise ConflictError(f"an image is already {state}; delete feedback {existing.id} first")
        elif sum(entry.byte_count for entry in stored) + draft.byte_count > MAX_FEEDBACK_BYTES:
            raise ConflictError(
                f"the feedback of environment {draft.environment} would exceed {MAX_FEEDBACK_BYTES:,} bytes; delete "
                "some, add good images with `vouch=false`, or enrol a different variant as a product of its own"
            )
        entries.append(existing or repository.add_entry(transaction, draft, patches))
    transaction.increment_revision()
    return entries


def list_feedback(stream: Stream) -> replies.FeedbackEntries:
    return _describe_entries(stream, stream.feedback.entries)


def delete_feedback(transaction: Transaction, id: int) -> None:
    """An accepted part returns to the flagged parts, if its picture is still stored."""
    stream = transaction.stream
    if (entry := next((entry for entry in stream.feedback.entries if entry.id == id), None)) is None:
        if 1 <= id <= stream.feedback.last_id:
            raise GoneError(f"feedback {id} has been deleted already")
        raise NotFoundError(f"stream {stream.name!r} has no feedback {id}")
    repository.remove_entry(transaction, entry)
    if entry.kind == "good" and entry.position is not None:
        flagged.set_accepted(transaction, entry.position, is_accepted=False)
    transaction.increment_revision()


def _require_same_stream(transaction: Transaction, stream: Stream) -> None:
    if transaction.stream.uid != stream.uid:
        raise GoneError(f"stream {stream.name!r} was erased while these images were read")


def _describe_entries(stream: Stream, entries: Sequence[FeedbackEntry]) -> replies.FeedbackEntries:
    return replies.FeedbackEntries(
        [
            replies.FeedbackEntry(
                entry.id,
                entry.kind,
                entry.label,
                to_datetime(entry.time),
                stream.resolve_alias(entry.environment),
                entry.image_id,
            )
            for entry in entries
        ]
    )
