"""The JSON replies of the routes for image records."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from typica_client.replies import ImageId, PartVerdict, Region

type RecordOrder = Literal["newest", "score"]


class ImageRecord(Struct, frozen=True):
    record_id: Annotated[str, Meta(description="The image's position in its stream, like a flagged part's id")]
    id: ImageId
    time: Annotated[datetime, Meta(description="When the image was taken")]
    batch_id: str
    environment: Annotated[int, Meta(description="With the present merges applied")]
    score: float
    flagged: Annotated[bool, Meta(description="Whether `score` was at or over the stream's `threshold`")]
    thumbnail: Annotated[bool, Meta(description="Whether `GET /images/{record_id}/thumbnail` has one now")]
    verdict: Annotated[PartVerdict | None, Meta(description="null without `inspect`, like the two that follow")]
    regions: list[Region] | None
    defect_type: str | None


class ImageRecords(Struct, frozen=True):
    images: list[ImageRecord]
    next: Annotated[str | None, Meta(description="The next page's `cursor`; null at the end")]


class Bucket(Struct, frozen=True):
    start: datetime
    image_count: int
    flagged_count: int
    passed_count: Annotated[int, Meta(description="Parts with the verdict `pass`")]
    failed_count: Annotated[int, Meta(description="Parts with the verdict `fail`")]


class Statistics(Struct, frozen=True):
    buckets: list[Bucket]


class SimilarImage(ImageRecord, frozen=True):
    distance: Annotated[float, Meta(description="0 for an equal vector. Its scale depends on `space`")]


class SimilarImages(Struct, frozen=True):
    results: Annotated[list[list[SimilarImage]], Meta(description="For each query, nearest first")]
    space: Annotated[str, Meta(description="The kind of vector that was compared")]


class Duplicates(Struct, frozen=True):
    groups: Annotated[list[list[str | None]], Meta(description="The sender's ids, in order of arrival")]
    record_ids: Annotated[list[list[str]], Meta(description="The same groups, by `record_id`")]
    image_count: Annotated[int, Meta(description="Images that were compared")]
