"""Routes that show, configure and erase streams."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from typica_client.replies import Problem, Status, Streams, StreamSummary
from typica_service.api.context import AppContext
from typica_service.api.openapi import describe_reply, describe_struct
from typica_service.api.parameters import ContextDependency, IdQuery, StreamDependency, StreamNamePath, StreamUidQuery
from typica_service.api.permissions import PermittedStreamsDependency
from typica_service.api.responses import StructResponse
from typica_service.domain.errors import ConflictError, InvalidInputError
from typica_service.domain.options import StreamOptions, merge_options
from typica_service.features.records import erasure
from typica_service.features.streams import options, summaries
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

router = APIRouter(tags=["Streams"])


@router.get("/status", responses=describe_reply(Status))
async def get_status(context: ContextDependency, stream: StreamDependency) -> Response:
    """Counts, and the state of training."""
    (status,) = await summaries.read_statuses(context.connection, context.pipelines.get_pipeline, [stream])
    return StructResponse(status)


@router.get("/streams", responses=describe_reply(Streams))
async def list_streams(context: ContextDependency, permitted: PermittedStreamsDependency) -> Response:
    """Every stream that the key may read, sorted by name."""
    streams = await permitted.list_streams()
    stream_summaries = await summaries.read_summaries(context.connection, context.pipelines.get_pipeline, streams)
    return StructResponse(Streams(stream_summaries, permitted.role))


@router.get("/streams/{name:path}", responses=describe_reply(StreamSummary))
async def get_stream(context: ContextDependency, name: StreamNamePath) -> Response:
    """One stream, with its options."""
    return await _build_summary_response(context, await context.store.get_stream(name))


@router.put(
    "/streams/{name:path}",
    responses=describe_reply(StreamSummary),
    openapi_extra={"requestBody": describe_struct(StreamOptions, "Omitted options keep their value")},
)
async def set_options(
    context: ContextDependency,
    name: StreamNamePath,
    changes: Annotated[dict[str, Any], Body()],
    stream_uid: StreamUidQuery = None,
    revision: IdQuery = None,
) -> Response:
    """Creates a stream, or changes its options. The first batch fixes `method`, `image_size` and `backbone`.

    With `stream_uid` or `revision` it never creates one. It answers 409 if `revision` is not the stream's.
    """

    def apply_changes(transaction: Transaction) -> None:
        if revision not in (None, current := transaction.stream.revision):
            raise ConflictError(f"stream {name!r} is at revision {current}, not {revision}; read it again")
        options.set_options(transaction, changes)

    # Loading the networks now rejects an unusable one before the stream depends on it.
    requested = merge_options(StreamOptions(), changes)
    pipeline = context.pipelines.get_pipeline(requested)
    await pipeline.extractor.networks.load_descriptor(requested.backbone)
    await pipeline.image_scorer.load_backbone()
    is_new = stream_uid is None and revision is None and not await context.store.find_stream(name)
    if is_new:
        initial = options.validate_changes(await context.store.get_default_options(name), changes)
        if initial.expect is not None:
            raise InvalidInputError(f"stream {name!r} is new, and has no environment {initial.expect} to expect")
        await context.store.find_or_create(name, initial)
    stream = await context.store.update_stream(name, apply_changes, uid=stream_uid)
    if (requested.learn == "off" or ("pictures" in changes and not stream.options.keeps_pictures)) and not is_new:
        await erasure.erase_vectors(context.records, stream)
        await context.purger.purge_now()
    return await _build_summary_response(context, stream)


@router.delete(
    "/streams/{name:path}",
    status_code=204,
    responses={202: describe_struct(Problem, "Erased, but its bytes are not yet off the disk")},
)
async def erase_stream(context: ContextDependency, name: StreamNamePath) -> Response:
    """Erases a stream with its images, records, models and events. 204 means that they have left the disk too."""
    context.model_cache.evict_stream(stream := await context.store.erase_stream(name))
    are_records_purged = await erasure.erase_stream_records(context.records, stream)
    if await context.purger.purge_within_rate_limit() and are_records_purged:
        return Response(status_code=204)
    condition = "Redis has rewritten its file" if are_records_purged else "the record database has dropped its records"
    return StructResponse(Problem(f"the stream is erased, but stays on disk until {condition}"), 202)


async def _build_summary_response(context: AppContext, stream: Stream) -> Response:
    (summary,) = await summaries.read_summaries(context.connection, context.pipelines.get_pipeline, [stream])
    return StructResponse(summary)
