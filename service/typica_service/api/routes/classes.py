"""Routes that classify images, and edit classes and labels."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field, StrictInt
from starlette.convertors import PathConvertor, register_url_convertor

from typica_client.replies import Classes, CorrectionReply, Guess, LearnedClasses
from typica_service.api.openapi import IMAGES_BODY, describe_reply
from typica_service.api.parameters import (
    ContextDependency,
    IdempotencyKeyHeader,
    RequestBody,
    StreamDependency,
    StreamNameQuery,
    UploadDependency,
)
from typica_service.api.responses import StructResponse
from typica_service.domain.errors import InvalidInputError, TooLargeError
from typica_service.features.classification import classes, corrections
from typica_service.imaging.decoding.columns import parse_label

MAX_TOP_LABELS = 100  # for each image, which bounds the size of a reply
PROBABILITY_DECIMALS = 6


class AnyTextConvertor(PathConvertor):
    regex = "(?s:.+)"  # a label may contain slashes and line breaks


class ClassPatch(RequestBody):
    label: str | StrictInt = Field(description="The new label. If a class has it already, the two are merged")


register_url_convertor("text", AnyTextConvertor())
router = APIRouter(tags=["Classes"])


@router.post("/classify", responses=describe_reply(Classes), openapi_extra=IMAGES_BODY)
async def classify_images(
    context: ContextDependency,
    upload: UploadDependency,
    stream: StreamDependency,
    top: Annotated[int | None, Query(ge=1, le=MAX_TOP_LABELS, description="How many labels to rank")] = None,
) -> Response:
    """The likeliest of all the labels learned so far, for each image, and whether it resembles that class at all."""
    result = await classes.classify_images(context.model_cache, context.get_pipeline(stream).extractor, stream, upload)
    rankings = None
    if top:
        rankings = [
            [Guess(label, round(probability, PROBABILITY_DECIMALS)) for label, probability in row]
            for row in result.get_top_labels(top)
        ]
    probabilities = result.probabilities.max(1).astype(float).round(PROBABILITY_DECIMALS).tolist()
    return StructResponse(Classes(result.labels, probabilities, result.known.tolist(), rankings))


@router.get("/classes", responses=describe_reply(LearnedClasses))
async def list_classes(stream: StreamDependency) -> Response:
    """Sorted by label."""
    return StructResponse(LearnedClasses(classes.list_classes(stream)))


@router.patch("/classes/{label:text}", responses=describe_reply(LearnedClasses))
async def rename_class(
    context: ContextDependency, label: str, patch: ClassPatch, stream: StreamNameQuery = "default"
) -> Response:
    """Renames a class, or merges it into another. `/classify` follows once training is idle."""
    try:
        new_label = parse_label(patch.label, context.settings)
    except TooLargeError as error:
        raise TooLargeError(f"the new label {error}") from None
    except ValueError as error:
        raise InvalidInputError(f"the new label {error}") from None
    updated = await context.store.update_stream(
        stream, lambda transaction: classes.edit_class(transaction, label, new_label, context.settings)
    )
    return await list_classes(updated)


@router.delete("/classes/{label:text}", responses=describe_reply(LearnedClasses))
async def delete_class(context: ContextDependency, label: str, stream: StreamNameQuery = "default") -> Response:
    """Removes a class. `/classify` follows once training is idle."""
    updated = await context.store.update_stream(
        stream, lambda transaction: classes.edit_class(transaction, label, None, context.settings)
    )
    return await list_classes(updated)


@router.post("/corrections", responses=describe_reply(CorrectionReply), openapi_extra=IMAGES_BODY)
async def correct_labels(
    context: ContextDependency, upload: UploadDependency, stream: StreamDependency, key: IdempotencyKeyHeader = None
) -> Response:
    """Moves images that were sent with `old_labels` to `labels`. Detection does not see them again."""
    extractor = context.get_pipeline(stream).extractor
    updated, moved_count = await corrections.correct_labels(context.store, extractor, stream, upload, key)
    return StructResponse(CorrectionReply(classes.list_classes(updated), moved_count))
