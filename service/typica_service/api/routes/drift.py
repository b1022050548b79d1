"""Routes that compare a stream's images with an enrolled reference."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from typica_client.drift_replies import Drift, Selection
from typica_models.comparison.config import COMPARISON
from typica_service.api.openapi import describe_reply
from typica_service.api.parameters import ContextDependency, IdQuery, StreamDependency, TimestampQuery
from typica_service.api.responses import StructResponse
from typica_service.features.drift.queries import MAX_RANGE_IMAGES, DriftQuery

router = APIRouter(tags=["Drift"])


@router.get("/drift", responses=describe_reply(Drift))
async def get_drift(
    context: ContextDependency,
    stream: StreamDependency,
    start: TimestampQuery = None,
    end: TimestampQuery = None,
    expect: IdQuery = None,
    significance: Annotated[
        float, Query(gt=0, lt=1, description="The largest `p_value` that is drift")
    ] = COMPARISON.significance,
) -> Response:
    """Compares the latest 1,000 images, or those from `start` to `end`, with the reference that `expect` names."""
    return StructResponse(await context.drift.compute_drift(stream, DriftQuery(start, end, expect), significance))


@router.get("/selection", responses=describe_reply(Selection))
async def select_images(
    context: ContextDependency,
    stream: StreamDependency,
    count: Annotated[int, Query(ge=1, le=MAX_RANGE_IMAGES)] = 100,
    start: TimestampQuery = None,
    end: TimestampQuery = None,
    expect: IdQuery = None,
) -> Response:
    """Of the same images as `/drift`, those most worth labelling: novel or uncertain, and without near copies."""
    return StructResponse(await context.drift.select_images(stream, DriftQuery(start, end, expect), count))
