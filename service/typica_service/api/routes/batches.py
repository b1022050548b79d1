"""Routes that judge images."""

from fastapi import APIRouter, Request, Response

from typica_client.replies import BatchReply, CurrentEnvironment, JudgementReply
from typica_service.api.openapi import IMAGES_BODY, describe_file, describe_reply, describe_struct
from typica_service.api.parameters import (
    BatchParameters,
    ContextDependency,
    IdQuery,
    StreamDependency,
    StreamNameQuery,
    UploadDependency,
    get_context,
    read_upload,
)
from typica_service.api.responses import PNG, StructResponse
from typica_service.features.environments import queries

router = APIRouter(tags=["Detection"])


@router.post(
    "/batches",
    responses=describe_reply(BatchReply)
    | {202: describe_struct(BatchReply, "`cult` only: stored, but not judged in time")},
    openapi_extra={**IMAGES_BODY, "parameters": BatchParameters.describe_parameters()},
)
async def send_batch(request: Request) -> Response:
    """Ingests a batch. A 2xx reply means that its effects are on disk. The first batch creates the stream."""
    parameters, context = BatchParameters.from_request(request), await get_context(request)
    upload = await read_upload(request, parameters.stream, parameters.layout, parameters.time)
    reply = await context.ingestor.ingest_batch(parameters.stream, upload, parameters.idempotency_key)
    return StructResponse(reply, 202 if reply.state == "pending" else 200)


@router.get("/environment", responses=describe_reply(CurrentEnvironment))
async def get_current_environment(context: ContextDependency, stream: StreamDependency) -> Response:
    """The latest batch's reply, with the state of its environment and of the feed."""
    return StructResponse(
        await queries.read_current_environment(context.connection, context.get_pipeline(stream), stream)
    )


@router.post("/environment", responses=describe_reply(JudgementReply), openapi_extra=IMAGES_BODY)
async def judge_images(
    context: ContextDependency, upload: UploadDependency, stream: StreamNameQuery = "default", expect: IdQuery = None
) -> Response:
    """Judges images, in any order, and changes nothing. With `expect`, against that environment alone."""
    state = await context.store.get_stream(stream, with_tracker=True)
    return StructResponse(await queries.judge_images(context.get_pipeline(state), state, upload, expect))


@router.post("/explain", response_class=Response, responses=describe_file(PNG), openapi_extra=IMAGES_BODY)
async def explain_image(
    context: ContextDependency,
    upload: UploadDependency,
    stream: StreamNameQuery = "default",
    expect: IdQuery = None,
    environment: IdQuery = None,
    overlay: bool = False,
) -> Response:
    """A heat map of where one image is unusual, on a fixed scale, or with `overlay` drawn on the image.

    It is judged against `expect`, for which `environment` is another name, or else against its likeliest environment.
    """
    state, expect = await context.store.get_stream(stream, with_tracker=True), environment if expect is None else expect
    png = await queries.render_explanation(
        context.connection, context.get_pipeline(state), state, upload, expect, as_overlay=overlay
    )
    return Response(png, media_type=PNG)
