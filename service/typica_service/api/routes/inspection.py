"""Routes for flagged parts, for feedback, and for moving a product to another stream."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from typica_client.replies import Environment, FeedbackEntries, FlaggedParts
from typica_service.api.context import AppContext
from typica_service.api.openapi import IMAGES_BODY, describe_file, describe_reply
from typica_service.api.parameters import (
    ContextDependency,
    IdempotencyKeyHeader,
    IdPath,
    StreamDependency,
    StreamNameQuery,
    StreamUidQuery,
    UploadDependency,
)
from typica_service.api.responses import JSON, PNG, StructResponse, build_picture_response
from typica_service.api.routes.environments import MAX_NAME_LENGTH
from typica_service.features.inspection import feedback, flagged
from typica_service.features.products import transfer
from typica_service.storage.stream import Stream

BINARY = "application/octet-stream"

LabelQuery = Annotated[str, Query(description="The type of defect, which predictions report as `defect_type`")]

router = APIRouter(tags=["Inspection"])


@router.get("/flagged", responses=describe_reply(FlaggedParts))
async def list_flagged_parts(stream: StreamDependency) -> Response:
    """The latest parts that inspection flagged in batches, newest first."""
    return StructResponse(FlaggedParts(flagged.list_flagged_parts(stream)))


@router.get("/flagged/{id}/picture", response_class=Response, responses=describe_file(PNG))
async def get_flagged_picture(context: ContextDependency, stream: StreamDependency, id: IdPath) -> Response:
    """The part, at the size at which it was inspected."""
    return build_picture_response(await flagged.read_flagged_image(context.connection, stream, id), PNG)


@router.post("/flagged/{id}/good", status_code=204)
async def accept_flagged_part(
    context: ContextDependency, id: IdPath, stream: StreamNameQuery = "default", stream_uid: StreamUidQuery = None
) -> None:
    """Accepts a flagged part as good, so that it and parts like it are no longer flagged."""
    loaded = await context.store.get_stream(stream, uid=stream_uid)
    await _create_recorder(context, loaded).review_flagged_part(loaded, id, None, context.settings.image_ttl)


@router.post("/flagged/{id}/defect", status_code=204)
async def teach_flagged_part(
    context: ContextDependency,
    id: IdPath,
    label: LabelQuery,
    stream: StreamNameQuery = "default",
    stream_uid: StreamUidQuery = None,
) -> None:
    """Teaches a flagged part as a defect of type `label`."""
    loaded = await context.store.get_stream(stream, uid=stream_uid)
    await _create_recorder(context, loaded).review_flagged_part(loaded, id, label, context.settings.image_ttl)


@router.post("/environments/{id}/defects", responses=describe_reply(FeedbackEntries), openapi_extra=IMAGES_BODY)
async def teach_defects(
    context: ContextDependency,
    upload: UploadDependency,
    stream: StreamDependency,
    id: IdPath,
    label: LabelQuery,
    key: IdempotencyKeyHeader = None,
) -> Response:
    """Teaches defective images of a product, with no masks. Returns the feedback entry of each."""
    reply = await _create_recorder(context, stream).teach_defects(stream, id, label, upload, key)
    return Response(reply, media_type=JSON)


@router.get("/feedback", responses=describe_reply(FeedbackEntries))
async def list_feedback(stream: StreamDependency) -> Response:
    """The parts that were accepted as good, and the taught defects, oldest first."""
    return StructResponse(feedback.list_feedback(stream))


@router.delete("/feedback/{id}", status_code=204)
async def delete_feedback(
    context: ContextDependency, id: IdPath, stream: StreamNameQuery = "default", stream_uid: StreamUidQuery = None
) -> None:
    """Undoes one piece of feedback, at once."""
    await context.store.update_stream(
        stream, lambda transaction: feedback.delete_feedback(transaction, id), uid=stream_uid
    )


@router.get("/environments/{id}/export", response_class=Response, responses=describe_file(BINARY))
async def export_product(context: ContextDependency, id: IdPath, stream: StreamNameQuery = "default") -> Response:
    """A `normal` product as one file: its memory bank and its feedback, and no images."""
    loaded = await context.store.get_stream(stream, with_tracker=True)
    headers = {"Content-Disposition": f'attachment; filename="product-{id}.typica"', "Cache-Control": "no-store"}
    return Response(await transfer.export_product(context.connection, loaded, id), media_type=BINARY, headers=headers)


@router.post(
    "/environments/import",
    responses=describe_reply(Environment),
    openapi_extra={"requestBody": {"required": True, **describe_file(BINARY)[200]}},
)
async def import_product(
    context: ContextDependency,
    request: Request,
    stream: StreamNameQuery = "default",
    name: Annotated[str | None, Query(max_length=MAX_NAME_LENGTH, description="Default: the name in the file")] = None,
    stream_uid: StreamUidQuery = None,
    key: IdempotencyKeyHeader = None,
) -> Response:
    """Adds an exported product as a `normal` environment. A refused file changes nothing."""
    config = await context.store.get_config(stream)
    extractor = context.pipelines.get_pipeline(config.options).extractor
    reply = await transfer.import_product(context.store, extractor, config, await request.body(), name, key, stream_uid)
    return Response(reply, media_type=JSON)


def _create_recorder(context: AppContext, stream: Stream) -> feedback.FeedbackRecorder:
    return feedback.FeedbackRecorder(context.store, context.get_pipeline(stream).extractor, context.model_cache)
