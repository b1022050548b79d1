"""Routes for embeddings, reconstructions, generated samples and model versions."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from typica_client.replies import Embeddings, ModelVersion, ModelVersions, Space
from typica_service.api.openapi import IMAGES_BODY, describe_file, describe_reply
from typica_service.api.parameters import (
    ContextDependency,
    IdPath,
    IdQuery,
    StreamDependency,
    StreamNameQuery,
    UploadDependency,
)
from typica_service.api.responses import NPY, PNG, StructResponse, build_npy_response
from typica_service.domain.errors import InvalidInputError
from typica_service.domain.timestamps import to_datetime
from typica_service.features.embeddings import queries
from typica_service.features.training import pins

router = APIRouter(tags=["Models"])


def _build_embeddings_response(request: Request, reply: Embeddings) -> Response:
    if NPY not in request.headers.get("accept", ""):
        return StructResponse(reply)
    headers = {"X-Space": reply.space, "X-Space-Version": reply.space_version}
    return build_npy_response(reply.embeddings, reply.model_version, headers)


@router.post("/embed", responses=describe_reply(Embeddings, NPY), openapi_extra=IMAGES_BODY)
async def embed_images(
    request: Request,
    context: ContextDependency,
    upload: UploadDependency,
    stream: StreamDependency,
    model_version: IdQuery = None,
    space: Annotated[Space, Query(description="The VAE's, or the backbone's")] = "latent",
) -> Response:
    """A vector per image.

    With `Accept: application/x-npy`, a float32 array, with `X-Space`, `X-Space-Version` and `X-Model-Version` headers.
    """
    pipeline = context.get_pipeline(stream)
    if space == "backbone":
        if model_version is not None:
            raise InvalidInputError("a backbone's vectors never change, so `space=backbone` takes no `model_version`")
        return _build_embeddings_response(request, await queries.compute_backbone_embeddings(pipeline, stream, upload))
    model, version = await queries.load_model(context.model_cache, pipeline, stream, model_version)
    decoded = await pipeline.extractor.decode_upload(stream.config, upload)
    vectors = await pipeline.extractor.apply_to_pixels(stream.config, upload, decoded, model.embed)
    return _build_embeddings_response(request, queries.build_latent_embeddings(vectors, stream, version))


@router.get("/embed", responses=describe_reply(Embeddings, NPY))
async def embed_batch(
    request: Request,
    context: ContextDependency,
    stream: StreamDependency,
    batch_id: IdQuery = None,
    model_version: IdQuery = None,
) -> Response:
    """A vector per image of a recent batch; by default, of the latest."""
    pixels = await queries.read_batch_pixels(context.connection, stream, batch_id)
    model, version = await queries.load_model(context.model_cache, context.get_pipeline(stream), stream, model_version)
    vectors = await asyncio.to_thread(model.embed, pixels)
    return _build_embeddings_response(request, queries.build_latent_embeddings(vectors, stream, version))


@router.post("/reconstruct", response_class=Response, responses=describe_file(NPY), openapi_extra=IMAGES_BODY)
async def reconstruct_images(
    context: ContextDependency, upload: UploadDependency, stream: StreamDependency, model_version: IdQuery = None
) -> Response:
    """The VAE's reconstructions: float32 `(N,H,W,C)` in 0..1, at the working size."""
    pipeline = context.get_pipeline(stream)
    model, version = await queries.load_model(context.model_cache, pipeline, stream, model_version)
    decoded = await pipeline.extractor.decode_upload(stream.config, upload)
    images = await pipeline.extractor.apply_to_pixels(stream.config, upload, decoded, model.reconstruct_images)
    return await asyncio.to_thread(build_npy_response, images, version)


@router.get("/environments/{id}/samples", response_class=Response, responses=describe_file(PNG))
async def sample_environment(
    context: ContextDependency, stream: StreamDependency, id: IdPath, count: Annotated[int, Query(ge=1, le=64)] = 8
) -> Response:
    """A strip of images that the model generates for an environment."""
    png = await queries.render_samples(context.model_cache, context.get_pipeline(stream), stream, id, count)
    return Response(png, media_type=PNG)


@router.get("/models", responses=describe_reply(ModelVersions))
async def list_models(stream: StreamDependency) -> Response:
    """The stored versions, oldest first."""
    models = [
        ModelVersion(snapshot.version, snapshot.version in stream.pins.versions, to_datetime(snapshot.published_at))
        for snapshot in stream.training.snapshots
    ]
    return StructResponse(ModelVersions(models))


@router.put("/models/{version}/pin", responses=describe_reply(ModelVersions))
async def pin_model(context: ContextDependency, version: IdPath, stream: StreamNameQuery = "default") -> Response:
    """Keeps a version until it is unpinned, so that a vector index never goes stale."""
    max_pins = context.settings.max_pins
    updated = await context.store.update_stream(
        stream, lambda transaction: pins.pin_version(transaction, version, max_pins)
    )
    return await list_models(updated)


@router.delete("/models/{version}/pin", responses=describe_reply(ModelVersions))
async def unpin_model(context: ContextDependency, version: IdPath, stream: StreamNameQuery = "default") -> Response:
    """Allows a version to be deleted."""
    updated = await context.store.update_stream(stream, lambda transaction: pins.unpin_version(transaction, version))
    return await list_models(updated)
