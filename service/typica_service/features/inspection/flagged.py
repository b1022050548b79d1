"""The flagged parts that wait for a user's review."""

import time

from typica_client import replies
from typica_service.domain.errors import GoneError, NotFoundError
from typica_service.domain.structs import replace
from typica_service.domain.timestamps import to_datetime
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.inspection import FlaggedPart, FlaggedParts
from typica_service.storage.repositories import flagged_parts
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


def list_flagged_parts(stream: Stream) -> list[replies.FlaggedPart]:
    """Returns the parts that no user has accepted, newest first. A label that a user taught overrides the predicted."""
    taught_labels = {entry.position: entry.label for entry in stream.feedback.entries}
    return [
        replies.FlaggedPart(
            id=str(part.position),
            image_id=part.image_id,
            time=to_datetime(part.capture_time),
            environment=stream.resolve_alias(part.environment),
            score=part.score,
            regions=[replies.Region(region.box, region.score, region.evidence) for region in part.regions],
            defect_type=taught_labels.get(part.position, part.defect_type),
        )
        for part in reversed(flagged_parts.list_parts(stream, time.time()))
        if not part.is_accepted
    ]


def find_flagged_part(stream: Stream, position: int) -> FlaggedPart:
    for part in flagged_parts.list_parts(stream, time.time()):
        if part.position == position:
            return part
    if position < stream.ingest.image_count:
        raise GoneError(f"no picture of part {position} is stored; send its file to its environment instead")
    raise NotFoundError(f"stream {stream.name!r} has no flagged part {position}")


async def read_flagged_image(connection: RedisConnection, stream: Stream, position: int) -> bytes:
    if (png := await flagged_parts.read_image(connection, stream, find_flagged_part(stream, position))) is None:
        raise GoneError(f"the picture of part {position} has just expired")
    return png


def set_accepted(transaction: Transaction, position: int, *, is_accepted: bool) -> None:
    """Does nothing if the part at `position` is no longer stored."""
    parts = (
        replace(part, is_accepted=is_accepted) if part.position == position else part
        for part in transaction.stream.flagged.parts
    )
    transaction.update_parts(flagged=FlaggedParts(tuple(parts)))
