"""Response bodies: the reply structs of `typica_client.replies` as JSON, arrays, and pictures."""

import io
from collections.abc import Mapping

import msgspec
import numpy as np
import orjson
from fastapi import Response
from numpy.typing import NDArray

JSON, NPY, JPEG, PNG = "application/json", "application/x-npy", "image/jpeg", "image/png"


def _encode_numpy(value: object) -> msgspec.Raw:
    """orjson writes an array without making a Python float of each element."""
    array = np.ascontiguousarray(value) if isinstance(value, np.ndarray) else value
    return msgspec.Raw(orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY))


_encoder = msgspec.json.Encoder(enc_hook=_encode_numpy)


class StructResponse(Response):
    media_type = JSON

    def render(self, content: msgspec.Struct) -> bytes:
        return _encoder.encode(content)


def build_npy_response(
    array: NDArray[np.float32], model_version: int | None, headers: Mapping[str, str] = {}
) -> Response:
    file = io.BytesIO()
    np.save(file, array)
    version_header = {"X-Model-Version": str(model_version)} if model_version else {}
    return Response(file.getbuffer(), media_type=NPY, headers={**version_header, **headers})


def build_picture_response(picture: bytes, media_type: str) -> Response:
    """For a stored picture, which a browser must not keep after an erasure."""
    return Response(picture, media_type=media_type, headers={"Cache-Control": "no-store"})
