"""Routes for the records of images."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from typica_client.record_replies import Duplicates, ImageRecords, RecordOrder, SimilarImages, Statistics
from typica_client.replies import PartVerdict, Problem
from typica_service.api.openapi import IMAGES_BODY, describe_file, describe_reply, describe_struct
from typica_service.api.parameters import (
    ContextDependency,
    IdPath,
    IdQuery,
    StreamDependency,
    StreamNameQuery,
    StreamUidQuery,
    TimestampQuery,
    UploadDependency,
)
from typica_service.api.responses import JPEG, StructResponse, build_picture_response
from typica_service.features.records import erasure, queries, search

router = APIRouter(tags=["Records"])

_IMAGE_ID = Query(pattern=r"^[^\x00]*$", description="The sender's id, matched exactly")
_NeighborLimit = Annotated[int, Query(ge=1, le=100, description="Records for each query")]


@router.get("/images", responses=describe_reply(ImageRecords))
async def list_images(
    context: ContextDependency,
    stream: StreamDependency,
    start: TimestampQuery = None,
    end: TimestampQuery = None,
    id: Annotated[str | None, _IMAGE_ID] = None,
    flagged: bool | None = None,
    environment: IdQuery = None,
    verdict: PartVerdict | None = None,
    thumbnail: Annotated[bool | None, Query(description="Whether a thumbnail is stored")] = None,
    order: RecordOrder = "newest",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(description="The previous page's `next`")] = None,
) -> Response:
    """A page of the records that match every filter. `end` is exclusive."""
    record_filter = queries.RecordFilter(start, end, id, flagged, environment, verdict, thumbnail)
    return StructResponse(await queries.list_records(context.records, stream, record_filter, order, limit, cursor))


@router.delete(
    "/images", status_code=204, responses={202: describe_struct(Problem, "Erased, but not yet off the disk")}
)
async def erase_images(
    context: ContextDependency,
    id: Annotated[str, _IMAGE_ID],
    stream: StreamNameQuery = "default",
    stream_uid: StreamUidQuery = None,
) -> Response:
    """Erases every record with this id, with its vector and pictures. 204 means that they have left the disk too."""
    is_purged = await erasure.erase_images(context.records, await context.store.get_stream(stream, uid=stream_uid), id)
    if await context.purger.purge_within_rate_limit() and is_purged:
        return Response(status_code=204)
    return StructResponse(
        Problem("the records are erased, but stay on disk until their files have been rewritten"), 202
    )


@router.get("/images/{record_id}/thumbnail", response_class=Response, responses=describe_file(JPEG))
async def get_thumbnail(context: ContextDependency, stream: StreamDependency, record_id: IdPath) -> Response:
    """The image of a record whose `thumbnail` is true, within 256 pixels a side."""
    return build_picture_response(await queries.read_thumbnail(context.connection, stream, record_id), JPEG)


@router.get("/images/{record_id}/similar", responses=describe_reply(SimilarImages))
async def find_similar_to_record(
    context: ContextDependency, stream: StreamDependency, record_id: IdPath, limit: _NeighborLimit = 10
) -> Response:
    """The nearest other records."""
    return StructResponse(await search.find_similar_to_record(context.records, stream, record_id, limit))


@router.get("/statistics", responses=describe_reply(Statistics))
async def get_statistics(
    context: ContextDependency,
    stream: StreamDependency,
    start: TimestampQuery = None,
    end: TimestampQuery = None,
    interval: Annotated[float, Query(ge=1, le=1e10, description="Seconds in a bucket")] = 3600,
) -> Response:
    """Counts in buckets from `start` to `end`, which is exclusive. By default, the day up to the newest record."""
    return StructResponse(await queries.read_statistics(context.records, stream, start, end, interval))


@router.post("/similar", responses=describe_reply(SimilarImages), openapi_extra=IMAGES_BODY)
async def find_similar_images(
    context: ContextDependency, stream: StreamDependency, upload: UploadDependency, limit: _NeighborLimit = 10
) -> Response:
    """The nearest records of each image in the body. Changes nothing."""
    extractor = context.get_pipeline(stream).extractor
    return StructResponse(await search.find_similar_to_upload(context.records, extractor, stream, upload, limit))


@router.get("/duplicates", responses=describe_reply(Duplicates))
async def find_duplicates(
    context: ContextDependency,
    stream: StreamDependency,
    start: TimestampQuery = None,
    end: TimestampQuery = None,
    limit: Annotated[int, Query(ge=1, le=100_000, description="The most images to compare")] = 20_000,
) -> Response:
    """Groups of near copies among the latest `limit` images from `start` to `end`."""
    return StructResponse(await search.find_duplicates(context.records, stream, start, end, limit))
