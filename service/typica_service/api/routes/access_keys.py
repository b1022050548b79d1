"""Routes that issue, list and revoke keys."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Path, Response
from pydantic import Field

from typica_client.replies import AccessKey, AccessKeys, IssuedKey, Role
from typica_service.api.openapi import describe_reply
from typica_service.api.parameters import ContextDependency, RequestBody
from typica_service.api.permissions import KEYS_PATH
from typica_service.api.responses import StructResponse
from typica_service.domain.errors import ForbiddenError, NotFoundError
from typica_service.domain.timestamps import to_datetime
from typica_service.storage import access_keys
from typica_service.storage.access_keys import AccessKeyRecord

MAX_PATTERN_COUNT = 256

Name = Annotated[str, Field(max_length=128, pattern=r"^[^\x00-\x1f\x7f]+$")]


class KeyRequest(RequestBody):
    name: Name = Field(description="Who holds the key")
    role: Role
    streams: list[Name] = Field(
        min_length=1, max_length=MAX_PATTERN_COUNT, description="Stream names, in which `*` matches any text"
    )


async def _require_api_key(context: ContextDependency) -> None:
    if not context.settings.api_key:
        raise ForbiddenError("keys need TYPICA_API_KEY; without it, every route is open and a key would limit nothing")


router = APIRouter(prefix=KEYS_PATH, tags=["Keys"], dependencies=[Depends(_require_api_key)])


@router.post("", responses=describe_reply(IssuedKey))
async def create_key(context: ContextDependency, request: KeyRequest) -> Response:
    """Issues a key with a role, for some streams. Only this reply contains the key."""
    record, key = await access_keys.create_key(context.connection, request.name, request.role, request.streams)
    reply = IssuedKey(**msgspec.structs.asdict(_describe_key(record)), key=key)
    return StructResponse(reply, headers={"Cache-Control": "no-store"})


@router.get("", responses=describe_reply(AccessKeys))
async def list_keys(context: ContextDependency) -> Response:
    """The keys that have not been revoked, oldest first."""
    records = await access_keys.list_keys(context.connection)
    return StructResponse(AccessKeys([_describe_key(record) for record in records]))


@router.delete("/{id}", status_code=204)
async def revoke_key(context: ContextDependency, id: Annotated[str, Path(max_length=64)]) -> None:
    """Revokes a key. Every API process refuses its next request."""
    if not await access_keys.delete_key(context.connection, id):
        raise NotFoundError(f"there is no key with the id {id!r}")


def _describe_key(record: AccessKeyRecord) -> AccessKey:
    return AccessKey(record.id, record.name, record.role, record.streams, to_datetime(record.created_at))
