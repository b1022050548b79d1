"""Creates an environment from a set of images that a user supplies, or adds such images to one."""

import time

import msgspec
import orjson
import xxhash

from typica_models.inspection import MIN_TRAINING_IMAGES
from typica_service.domain.errors import ConflictError, InvalidInputError, UnavailableError
from typica_service.domain.structs import replace
from typica_service.features.environments.queries import describe_environment
from typica_service.features.inspection.feedback import require_not_fault
from typica_service.features.pipeline import EnrolmentBatch, StreamPipeline
from typica_service.inference.image_reader import Upload
from typica_service.inference.prepared_batch import PreparedBatch
from typica_service.storage.idempotency import apply_once
from typica_service.storage.records.environments import Environment
from typica_service.storage.records.streams import StreamConfig
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction


async def enrol_environment(
    store: StreamStore,
    pipeline: StreamPipeline,
    config: StreamConfig,
    upload: Upload,
    name: str | None,
    idempotency_key: str | None,
) -> bytes:
    """Creates the stream too, if it is new. Returns the JSON of the environment."""
    prepared = await pipeline.extractor.prepare_batch(config, upload)
    images = await pipeline.image_scorer.prepare_enrolment(upload, prepared, vouched_environment=None)
    if (count := images.count_distinct_images()) < MIN_TRAINING_IMAGES:
        raise InvalidInputError(
            f"an environment needs at least {MIN_TRAINING_IMAGES} different images, and these are {count}"
        )
    await store.find_or_create(config.name, config.options)

    async def create_environment(transaction: Transaction) -> bytes:
        record = create_enrolled_environment(transaction, name, pipeline.extractor.limits.max_environments, time.time())
        return await _add_images(transaction, pipeline, record.id, prepared, images)

    fingerprint = _compute_fingerprint(prepared, name=name)
    _, reply = await apply_once(store, config.name, idempotency_key, fingerprint, create_environment, with_tracker=True)
    return reply


def create_enrolled_environment(transaction: Transaction, name: str | None, max_count: int, now: float) -> Environment:
    """Adds an empty `normal` environment, unless `name` is taken or the stream has `max_count` environments."""
    environments = transaction.stream.environments
    if name and (existing := next((record for record in environments.values() if record.name == name), None)):
        raise ConflictError(
            f"environment {existing.id} is named {name!r} already; add images to it, or choose another name"
        )
    if len(environments) >= max_count:
        raise ConflictError(f"the limit of {max_count} environments is reached; raise TYPICA_MAX_ENVIRONMENTS")
    record = Environment(max(environments, default=-1) + 1, now, now, "normal", name, is_enrolled=True)
    transaction.put_environment(record)
    return record


async def extend_environment(
    store: StreamStore,
    pipeline: StreamPipeline,
    stream: Stream,
    environment: int,
    upload: Upload,
    idempotency_key: str | None,
    *,
    is_vouched: bool,
) -> bytes:
    """Returns the JSON of the environment."""
    stream.get_environment(environment)
    prepared = await pipeline.extractor.prepare_batch(stream.config, upload)
    vouched_environment = environment if is_vouched else None
    images = await pipeline.image_scorer.prepare_enrolment(upload, prepared, vouched_environment=vouched_environment)

    async def add_images(transaction: Transaction) -> bytes:
        return await _add_images(transaction, pipeline, environment, prepared, images)

    fingerprint = _compute_fingerprint(prepared, environment=environment, vouched=is_vouched)
    _, reply = await apply_once(store, stream.name, idempotency_key, fingerprint, add_images, with_tracker=True)
    return reply


async def _add_images(
    transaction: Transaction,
    pipeline: StreamPipeline,
    environment: int,
    prepared: PreparedBatch,
    images: EnrolmentBatch,
) -> bytes:
    stream = transaction.stream
    require_not_fault(stream, environment)
    if not prepared.is_valid_for(stream.config):
        raise UnavailableError("the stream's options changed while these images were read")
    transaction.update_parts(config=prepared.infer_config(stream.config, sets_size=prepared.has_working_size))
    if images.trains_detector:
        await pipeline.change_detector.enrol_images(transaction, prepared.features, environment)
    record = stream.environments[environment]
    transaction.put_environment(replace(record, image_count=record.image_count + prepared.image_count))
    images.store_images(transaction, environment, time.time())
    return msgspec.json.encode(describe_environment(transaction.stream, environment))


def _compute_fingerprint(prepared: PreparedBatch, **parameters: object) -> bytes:
    """Includes the route's `parameters`, so that the same images with other parameters do not count as a retry."""
    return xxhash.xxh3_128_digest(prepared.fingerprint + orjson.dumps(parameters))
