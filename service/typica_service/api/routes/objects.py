"""Routes for the objects in a stream's zones."""

from fastapi import APIRouter, Response

from typica_client.object_replies import ZoneObjects
from typica_service.api.openapi import describe_reply
from typica_service.api.parameters import ContextDependency, IdPath, StreamDependency, StreamNameQuery, StreamUidQuery
from typica_service.api.responses import StructResponse
from typica_service.features.objects import lifecycle

router = APIRouter(tags=["Objects"])


@router.get("/objects", responses=describe_reply(ZoneObjects))
async def list_objects(stream: StreamDependency) -> Response:
    """The objects that appeared in a zone or left it, and have not been put right or accepted."""
    return StructResponse(ZoneObjects(lifecycle.list_objects(stream)))


@router.post("/objects/{id}/accept", status_code=204)
async def accept_object(
    context: ContextDependency, id: IdPath, stream: StreamNameQuery = "default", stream_uid: StreamUidQuery = None
) -> None:
    """Accepts an object, or its absence, as the new background. The `object` alert resolves with the last one."""
    await context.store.update_stream(
        stream, lambda transaction: lifecycle.accept_object(transaction, id), uid=stream_uid
    )
