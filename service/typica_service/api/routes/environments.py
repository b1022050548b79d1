"""Routes that list, edit and enrol environments."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from typica_client.replies import Environment, Environments, Review
from typica_service.api.openapi import IMAGES_BODY, describe_reply
from typica_service.api.parameters import (
    ContextDependency,
    IdempotencyKeyHeader,
    IdPath,
    RequestBody,
    StreamDependency,
    StreamNameQuery,
    StreamUidQuery,
    UploadDependency,
)
from typica_service.api.responses import JSON, StructResponse
from typica_service.features.environments import enrolment, review
from typica_service.features.environments.queries import describe_environment

MAX_NAME_LENGTH = 200

router = APIRouter(tags=["Environments"])


class EnvironmentPatch(RequestBody):
    """Omitted fields keep their value; `null` clears a name or undoes a merge."""

    name: str | None = Field(default=None, max_length=MAX_NAME_LENGTH)
    status: Review = "unreviewed"
    merged_into: int | None = Field(default=None, ge=0)


@router.get("/environments", responses=describe_reply(Environments))
async def list_environments(stream: StreamDependency) -> Response:
    """Every environment that the stream has been in, merged ones too."""
    return StructResponse(Environments([describe_environment(stream, id) for id in sorted(stream.environments)]))


@router.patch("/environments/{id}", responses=describe_reply(Environment))
async def edit_environment(
    context: ContextDependency,
    id: IdPath,
    patch: EnvironmentPatch,
    stream: StreamNameQuery = "default",
    stream_uid: StreamUidQuery = None,
) -> Response:
    """Names, marks or merges an environment."""
    changes = patch.model_dump(exclude_unset=True)
    updated = await context.store.update_stream(
        stream, lambda transaction: review.edit_environment(transaction, id, **changes), uid=stream_uid
    )
    return StructResponse(describe_environment(updated, id))


@router.post("/environments", responses=describe_reply(Environment), openapi_extra=IMAGES_BODY)
async def enrol_environment(
    context: ContextDependency,
    upload: UploadDependency,
    stream: StreamNameQuery = "default",
    name: Annotated[str | None, Query(max_length=MAX_NAME_LENGTH)] = None,
    key: IdempotencyKeyHeader = None,
) -> Response:
    """Makes 8 or more different images, in any order, a `normal` environment that streamed images never alter."""
    config = await context.store.get_config(stream)
    pipeline = context.pipelines.get_pipeline(config.options)
    return Response(
        await enrolment.enrol_environment(context.store, pipeline, config, upload, name, key), media_type=JSON
    )


@router.post("/environments/{id}/images", responses=describe_reply(Environment), openapi_extra=IMAGES_BODY)
async def add_images(
    context: ContextDependency,
    upload: UploadDependency,
    stream: StreamDependency,
    id: IdPath,
    vouch: Annotated[
        bool, Query(description="Under `inspect`, none of them is flagged again. If false, they are screened")
    ] = True,
    key: IdempotencyKeyHeader = None,
) -> Response:
    """Adds good images to an environment."""
    pipeline = context.get_pipeline(stream)
    reply = await enrolment.extend_environment(context.store, pipeline, stream, id, upload, key, is_vouched=vouch)
    return Response(reply, media_type=JSON)
