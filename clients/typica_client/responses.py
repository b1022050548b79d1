"""Decodes a response's body as a typed reply, an array or an image."""

import io

import httpx
import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from typica_client import replies
from typica_client.errors import TypicaError


def decode_reply[Reply](response: httpx.Response, reply_type: type[Reply]) -> Reply:
    try:
        return msgspec.json.decode(response.content, type=reply_type)
    except msgspec.DecodeError as error:
        raise TypicaError(
            f"the reply to {response.url.path} is not a Typica server's, or is an older one's: {error}"
        ) from None


def decode_array(response: httpx.Response) -> NDArray[np.float32]:
    return np.asarray(np.load(io.BytesIO(response.content)), np.float32)


def decode_embeddings(response: httpx.Response) -> replies.Embeddings:
    version = response.headers.get("X-Model-Version")
    if "X-Space-Version" not in response.headers:
        raise TypicaError("the reply to /embed has no X-Space-Version header: upgrade the server")
    space, space_version = response.headers["X-Space"], response.headers["X-Space-Version"]
    return replies.Embeddings(decode_array(response), None if version is None else int(version), space, space_version)


def decode_image(response: httpx.Response) -> Image.Image:
    return Image.open(io.BytesIO(response.content), formats=["PNG", "JPEG"])
