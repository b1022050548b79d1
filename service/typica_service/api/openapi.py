"""Describes the msgspec structs and the binary bodies of routes in the OpenAPI document."""

from typing import Any

import msgspec
from fastapi import FastAPI

from typica_client.replies import Problem
from typica_service.api.responses import JSON, NPY

REF_TEMPLATE = "#/components/schemas/{name}"
FILE_SCHEMA = {"type": "string", "format": "binary"}

type Responses = dict[int | str, dict[str, Any]]

_struct_types: set[type[msgspec.Struct]] = set()  # that a route refers to


def describe_struct(struct_type: type[msgspec.Struct], description: str = "Successful Response") -> dict[str, Any]:
    """Returns the OpenAPI object of a JSON request or response body."""
    _struct_types.add(struct_type)
    schema = {"$ref": REF_TEMPLATE.format(name=struct_type.__name__)}
    return {"description": description, "content": {JSON: {"schema": schema}}}


def describe_reply(struct_type: type[msgspec.Struct], *other_media_types: str) -> Responses:
    response = describe_struct(struct_type)
    response["content"] |= {media_type: {"schema": FILE_SCHEMA} for media_type in other_media_types}
    return {200: response}


def describe_file(media_type: str) -> Responses:
    return {200: {"content": {media_type: {"schema": FILE_SCHEMA}}}}


def add_struct_schemas(app: FastAPI) -> None:
    """Makes `app.openapi` include the schemas of the structs that its routes refer to."""
    build_document = app.openapi

    def build_complete_document() -> dict[str, Any]:
        document = build_document()  # FastAPI caches it
        if Problem.__name__ not in (schemas := document["components"]["schemas"]):
            struct_types = sorted(_struct_types, key=lambda struct_type: struct_type.__name__)
            schemas |= msgspec.json.schema_components(
                struct_types, ref_template=REF_TEMPLATE, schema_hook=_describe_array
            )[1]
        return document

    app.openapi = build_complete_document  # type: ignore[method-assign]


def _describe_array(_: type) -> dict[str, Any]:
    """The only custom type in a reply is a matrix of embeddings."""
    return {"type": "array", "items": {"type": "array", "items": {"type": "number"}}}


def _describe_batch(image_schema: dict[str, Any], column_schema: dict[str, Any], *matrix_names: str) -> dict[str, Any]:
    columns = dict.fromkeys(("labels", "ids", "times"), column_schema)
    properties = {"images": {"type": "array", "items": image_schema}, **columns}
    properties |= dict.fromkeys(matrix_names, _describe_array(list))
    return {"schema": {"type": "object", "required": [] if matrix_names else ["images"], "properties": properties}}


IMAGES_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": _describe_batch(
                FILE_SCHEMA, {"type": "array", "items": {"type": "string"}, "default": []}
            ),
            "image/*": {"schema": FILE_SCHEMA},
            NPY: {"schema": FILE_SCHEMA},
            "application/x-npz": {"schema": FILE_SCHEMA},
            JSON: _describe_batch(
                {"anyOf": [{"type": "string", "contentEncoding": "base64"}, {"type": "array", "items": {}}]},
                {"type": "array", "items": {"anyOf": [{"type": "string"}, {"type": "integer"}]}},
                "embeddings",
                "probabilities",
            ),
        },
    }
}

ERROR_RESPONSES: Responses = {
    "4XX": describe_struct(Problem, "Rejected, and nothing changed"),
    503: describe_struct(Problem, "Redis is unreachable, or a model is still being trained. See `Retry-After`"),
}
