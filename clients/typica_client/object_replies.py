"""The JSON replies about objects in zones."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from typica_client.replies import Box

type ObjectChange = Literal["appeared", "removed"]


class ZoneObject(Struct, frozen=True):
    id: Annotated[int, Meta(description="The id of its `object` event, which may have a picture")]
    zone: str
    view: Annotated[int | None, Meta(description="The preset, under `patrol`")]
    change: ObjectChange
    box: Box
    since: Annotated[datetime, Meta(description="When the first sampled frame that shows the change was taken")]


class ZoneObjects(Struct, frozen=True):
    objects: Annotated[list[ZoneObject], Meta(description="Those not yet put right or accepted, oldest first")]
