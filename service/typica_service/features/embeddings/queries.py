"""Runs a stream's generative model or its backbone on a request's images."""

import asyncio
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from typica_client.replies import Embeddings
from typica_models.images import Pixels
from typica_models.learning import Learner
from typica_service.domain.errors import ConflictError, GoneError, NotFoundError
from typica_service.domain.options import get_ignored_polygons
from typica_service.features.pipeline import StreamPipeline
from typica_service.features.training.methods import get_method
from typica_service.imaging.heat_maps import render_strip
from typica_service.inference.backbone_passes import embed_frames
from typica_service.inference.image_reader import MAX_INLINE_BYTES, MAX_INLINE_IMAGES, Upload, run_blocking
from typica_service.inference.model_cache import ModelCache
from typica_service.storage.connection import RedisConnection
from typica_service.storage.repositories import recent_batches
from typica_service.storage.stream import Stream


async def load_model(
    model_cache: ModelCache, pipeline: StreamPipeline, stream: Stream, version: int | None = None
) -> tuple[Learner, int]:
    """Returns the model of `version`, by default the latest, and its version."""
    method = get_method(stream)
    if stream.model_version is None:
        raise method.explain_missing_model(stream, has_jobs=_has_jobs(pipeline, stream))
    return await model_cache.load_learner(stream, method.learner_type, version)


async def read_batch_pixels(connection: RedisConnection, stream: Stream, batch_id: int | None) -> Pixels:
    """Returns the stored images of a recent batch; by default, of the latest."""
    batch_id = stream.ingest.batch_count if batch_id is None else batch_id
    if not 1 <= batch_id <= stream.ingest.batch_count:
        raise NotFoundError(f"stream {stream.name!r} has no batch {batch_id}")
    batches = await recent_batches.read_images(connection, stream, [batch_id])
    if not batches or batches[0].pixels is None:
        raise GoneError(f"the images of batch {batch_id} are not stored; POST them to /embed")
    return batches[0].pixels.to_numpy()


def build_latent_embeddings(vectors: NDArray[np.float32], stream: Stream, model_version: int) -> Embeddings:
    """The space version includes the stream's uid, since model versions restart at 1 in every new stream.

    Users store space versions beside their indexes, so their format must not change.
    """
    return Embeddings(vectors, model_version, "latent", f"vae-{stream.uid}-{model_version}")


async def compute_backbone_embeddings(pipeline: StreamPipeline, stream: Stream, upload: Upload) -> Embeddings:
    """Uses the stream's `backbone`, or else the backbone of its image scorer."""
    extractor, ignore = pipeline.extractor, get_ignored_polygons(stream.options)
    backbone = (await extractor.create_reader(stream.config)).descriptor.backbone
    vector_name = stream.config.backbone_vector if backbone else "unit"
    if (backbone := backbone or await pipeline.image_scorer.load_backbone()) is None:
        raise ConflictError(f"stream {stream.name!r} has no backbone: set the option `backbone` before its first batch")
    decoded = await extractor.decode_upload(stream.config, upload)
    decoded.require_pixels()
    chunks = [
        await embed_frames(extractor.scheduler, upload.requester, backbone, frames, ignore)
        async for frames in extractor.iterate_chunks(upload, decoded)
    ]
    vectors = np.concatenate([chunk.pooled if vector_name == "pooled" else chunk.unit for chunk in chunks])
    return Embeddings(vectors, None, "backbone", f"{vector_name}-{backbone.version}")


async def render_samples(
    model_cache: ModelCache, pipeline: StreamPipeline, stream: Stream, environment: int, count: int
) -> bytes:
    """Returns a PNG strip of `count` images that the model generates for `environment`."""
    stream.get_environment(environment)
    learner, _ = await load_model(model_cache, pipeline, stream)
    try:
        return await asyncio.to_thread(lambda: render_strip(learner.sample(environment, count)))
    except KeyError:
        has_jobs = _has_jobs(pipeline, stream)
        raise get_method(stream).explain_unlearned_environment(stream, environment, has_jobs=has_jobs) from None


async def compute_latent_kl(model_cache: ModelCache, stream: Stream, pixels: Pixels) -> float | None:
    """Returns the CULT paper's α for a batch, or None without a model or with only one image."""
    if stream.model_version is not None and len(pixels) > 1:
        with suppress(GoneError):  # the stream has been erased, which the commit will detect
            learner, _ = await model_cache.load_learner(stream, get_method(stream).learner_type)
            inline = len(pixels) <= MAX_INLINE_IMAGES and pixels[..., 0].size <= MAX_INLINE_BYTES
            return await run_blocking(lambda: learner.estimate_latent_kl(pixels), inline=inline)
    return None


def _has_jobs(pipeline: StreamPipeline, stream: Stream) -> bool:
    return bool(pipeline.schedule_jobs(stream, stream.ingest.last_arrival_time))
