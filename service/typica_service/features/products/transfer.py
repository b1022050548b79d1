"""Exports a product with its memory bank, feedback and change detector, and imports it as a new environment."""

import asyncio
import secrets
import time

import msgspec
import numpy as np
import xxhash

from typica_client.replies import FeedbackKind
from typica_models.detection import Descriptor, Tracker
from typica_models.detection.transfer import export_environment, import_environment, validate_export
from typica_models.inspection import get_patch_space
from typica_models.inspection.feedback_patches import decode_patches
from typica_models.inspection.memory_bank import validate_bank_snapshot
from typica_service.domain.errors import ConflictError, GoneError, InvalidInputError, UnavailableError
from typica_service.domain.limits import Limits
from typica_service.domain.options import StreamOptions
from typica_service.domain.structs import replace
from typica_service.features.environments.enrolment import create_enrolled_environment
from typica_service.features.environments.queries import describe_environment
from typica_service.features.inspection import feedback
from typica_service.features.products.file_format import (
    ExportedEnvironment,
    ExportedFeedback,
    ProductFile,
    decode_product,
    encode_product,
)
from typica_service.features.streams.options import set_options
from typica_service.inference.extractor import FeatureExtractor
from typica_service.storage.connection import RedisConnection
from typica_service.storage.idempotency import apply_once
from typica_service.storage.records.inspection import BankMetadata, FeedbackEntry
from typica_service.storage.records.streams import StreamConfig
from typica_service.storage.repositories import blobs
from typica_service.storage.repositories import feedback as feedback_repository
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction

# They affect scores or verdicts, so a stream's first product sets those that no user has set.
EXPORTED_OPTIONS = ("resolution", "ignore", "levels", "false_alarm_rate", "threshold")
PROBE_SHAPE = (2, 64, 64, 3)  # of the random images with which a file's change detector is tested


async def export_product(connection: RedisConnection, stream: Stream, environment: int) -> bytes:
    """`stream` must have been loaded with its tracker."""
    assert stream.tracker is not None
    record = stream.environments[stream.resolve_alias(stream.get_environment(environment).id)]
    if record.status != "normal":
        raise ConflictError(f"environment {record.id} is {record.status}; only a `normal` product can be exported")
    feedback.require_memory_bank(stream, record.id)
    environments = []
    for id in (bank_ids := feedback.list_product_banks(stream, record.id)):
        if (detector_model := export_environment(stream.tracker, id)) is None:
            raise ConflictError(f"environment {id} has too few images to be recognised; send more of its parts")
        if not (memory_bank := await blobs.read_blob(connection, stream, "patches", id)):
            raise UnavailableError(f"the memory bank of environment {id} has just been discarded")
        entries = await feedback_repository.read_patches(
            connection, stream, feedback_repository.list_entries(stream, id)
        )
        exported = [
            ExportedFeedback(entry.label, entry.time, entry.digest, entry.image_id, patches)
            for entry, patches in entries
        ]
        image_count = stream.inspection.banks[id].image_count
        environments.append(ExportedEnvironment(memory_bank, image_count, detector_model, exported))
    product = ProductFile(
        record.name,
        StreamOptions(**{name: getattr(stream.options, name) for name in EXPORTED_OPTIONS}),
        stream.inspection.banks[bank_ids[0]].backbone_version,
        stream.config.descriptor_version or "",
        environments,
    )
    return await asyncio.to_thread(encode_product, product)


async def import_product(
    store: StreamStore,
    extractor: FeatureExtractor,
    config: StreamConfig,
    data: bytes,
    name: str | None,
    idempotency_key: str | None,
    stream_uid: str | None,
) -> bytes:
    """Creates the stream too, if it is new and the file is accepted. Returns the JSON of the new environment.

    With `stream_uid`, raises GoneError unless the stream exists and has that uid.
    """
    product = await asyncio.to_thread(decode_product, data)
    if name is not None:
        product = replace(product, name=name or None)
    backbone = await extractor.networks.load_inspection_backbone()
    if product.backbone_version != backbone.version:
        raise ConflictError(
            f"the product was learned with backbone {product.backbone_version!r}, and this server's "
            f"TYPICA_INSPECTION_BACKBONE is {backbone.version!r}"
        )
    descriptor = await extractor.networks.load_stream_descriptor(config)
    _require_descriptor(product, descriptor.version)
    dimension, limits = get_patch_space(backbone).dimension, extractor.limits
    await asyncio.to_thread(_validate_models, product, descriptor, dimension, limits)

    async def add_product(transaction: Transaction) -> bytes:
        if stream_uid not in (None, transaction.stream.uid):
            raise GoneError(f"stream {config.name!r} with uid {stream_uid!r} has been erased")
        if transaction.stream.options.backbone != config.options.backbone:
            raise UnavailableError("the stream's options changed while the file was read")
        environment = _add_product(transaction, product, limits.max_environments)
        return msgspec.json.encode(describe_environment(transaction.stream, environment))

    if stream := await store.find_stream(config.name):
        await extractor.networks.load_stream_inspection_backbone(stream)
    else:  # a trial, which is never committed, so that a refusal leaves no empty stream
        empty_stream = Stream.create_empty(config.name, secrets.token_hex(8), config.options)
        await add_product(Transaction(replace(empty_stream, tracker=Tracker())))
        await store.find_or_create(config.name, config.options)
    fingerprint = xxhash.xxh3_128_digest(data + repr(name).encode())
    return (await apply_once(store, config.name, idempotency_key, fingerprint, add_product, with_tracker=True))[1]


def _require_descriptor(product: ProductFile, version: str) -> None:
    if product.descriptor_version != version:
        raise ConflictError(
            f"the product is recognised with descriptor {product.descriptor_version!r}, and this stream has "
            f"{version!r}; import it into a stream with the same `backbone` option as its source"
        )


def _validate_models(product: ProductFile, descriptor: Descriptor, patch_dimension: int, limits: Limits) -> None:
    """The checksum detects damage, but not a file that another program has written."""
    if len(product.environments) > limits.max_environments:
        raise InvalidInputError(f"the product file has more than {limits.max_environments} environments")
    probe = descriptor.describe_images(np.random.default_rng(0).integers(0, 256, PROBE_SHAPE, np.uint8))
    try:
        for environment in product.environments:
            validate_bank_snapshot(environment.memory_bank, patch_dimension)
            validate_export(environment.detector_model, probe)
            if sum(len(entry.patches) for entry in environment.feedback) > feedback.MAX_FEEDBACK_BYTES:
                raise ValueError(f"its feedback exceeds {feedback.MAX_FEEDBACK_BYTES:,} bytes")
            for entry in environment.feedback:
                decode_patches(entry.patches, patch_dimension)
                if entry.label is not None and not 0 < len(entry.label) <= limits.max_label_length:
                    raise ValueError(f"a label must have 1 to {limits.max_label_length} characters")
                if len(entry.image_id or "") > limits.max_id_length:
                    raise ValueError(f"an image's id has more than {limits.max_id_length} characters")
    except ValueError as error:
        raise InvalidInputError(f"the product file is invalid: {error}") from None


def _add_product(transaction: Transaction, product: ProductFile, max_environments: int) -> int:
    """Returns the id of the product's first environment, into which any others are merged."""
    _adopt_options(transaction, product.options)
    transaction.update_parts(config=replace(transaction.stream.config, descriptor_version=product.descriptor_version))
    first_id = None
    for exported in product.environments:
        name = product.name if first_id is None else None
        record = create_enrolled_environment(transaction, name, max_environments, time.time())
        transaction.put_environment(replace(record, merged_into=first_id, image_count=exported.image_count))
        _add_models(transaction, record.id, exported, product.backbone_version)
        first_id = record.id if first_id is None else first_id
    assert first_id is not None
    return first_id


def _adopt_options(transaction: Transaction, source: StreamOptions) -> None:
    """Raises if the stream's options would make the product's bank score differently than on its source."""
    stream = transaction.stream
    explicit_names = stream.config.explicit_options
    if not stream.options.inspect and (stream.environments or "inspect" in explicit_names):
        raise ConflictError(f"stream {stream.name!r} does not inspect parts; set its option `inspect`")
    set_options(transaction, {"inspect": True})
    if not stream.inspection.banks and not stream.inspection.sample_sets:
        changes = {
            name: value
            for name in EXPORTED_OPTIONS
            if name not in explicit_names
            and (value := getattr(source, name)) not in (None, getattr(transaction.stream.options, name))
        }
        set_options(transaction, changes)
    options = transaction.stream.options
    if options.resolution != source.resolution:
        raise ConflictError(
            f"the product was learned at `resolution` {source.resolution}, and this stream has {options.resolution}"
        )
    if "ignore" not in explicit_names and options.ignore != source.ignore:
        raise ConflictError(
            "the product was learned with `ignore` polygons, and would fail in their areas; set this stream's `ignore`"
        )


def _add_models(
    transaction: Transaction, environment: int, exported: ExportedEnvironment, backbone_version: str
) -> None:
    tracker, inspection = transaction.stream.tracker, transaction.stream.inspection
    assert tracker is not None
    metadata = BankMetadata(inspection.last_bank_serial + 1, backbone_version, exported.image_count, None)
    banks = inspection.banks | {environment: metadata}
    transaction.update_parts(
        tracker=import_environment(tracker, environment, exported.detector_model),
        inspection=replace(inspection, banks=banks, last_bank_serial=metadata.serial),
    )
    blobs.write_blob(transaction, "patches", environment, exported.memory_bank)
    for item in exported.feedback:
        kind: FeedbackKind = "good" if item.label is None else "defect"
        entry = FeedbackEntry(
            0, kind, environment, item.time, item.digest, len(item.patches), item.label, item.image_id
        )
        feedback_repository.add_entry(transaction, entry, item.patches)
