"""Routes for the latest frame and for the pictures of events."""

import time

from fastapi import APIRouter, Response

from typica_service.api.openapi import describe_file
from typica_service.api.parameters import ContextDependency, IdPath, StreamDependency
from typica_service.api.responses import JPEG, build_picture_response
from typica_service.domain.errors import ConflictError, NotFoundError
from typica_service.storage.repositories import event_images, frame_cache
from typica_service.storage.stream import Stream

router = APIRouter(tags=["Timeline"])


@router.get("/frame", response_class=Response, responses=describe_file(JPEG))
async def get_latest_frame(context: ContextDependency, stream: StreamDependency) -> Response:
    """The latest frame, or one that arrived up to two seconds before it, within 640 pixels a side."""
    _require_stored_images(stream)
    if (frame := await frame_cache.read_latest_frame(context.connection, stream, time.time())) is None:
        raise NotFoundError(f"no frame of stream {stream.name!r} is stored; the next batch brings one")
    return build_picture_response(frame.jpeg, JPEG)


@router.get("/events/{id}/picture", response_class=Response, responses=describe_file(JPEG))
async def get_event_picture(context: ContextDependency, stream: StreamDependency, id: IdPath) -> Response:
    """Before and after, side by side, for an event whose `picture` is true."""
    if not 1 <= id <= stream.event_counts.total:
        raise NotFoundError(f"stream {stream.name!r} has no event {id}")
    _require_stored_images(stream)
    if (jpeg := await event_images.read_image(context.connection, stream, id, time.time())) is None:
        raise NotFoundError(f"event {id} has no picture, or it has expired")
    return build_picture_response(jpeg, JPEG)


def _require_stored_images(stream: Stream) -> None:
    if not stream.options.keeps_pictures:
        raise ConflictError(
            f"stream {stream.name!r} keeps no pictures, by `learn: off` or `pictures: false`; set `pictures` to true"
        )
