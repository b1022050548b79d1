"""Builders of test images and of request bodies, as keyword arguments for httpx."""

import io
from typing import Any

import httpx
import numpy as np
from PIL import Image

from typica_service.domain.limits import Limits
from typica_service.imaging.decoding import DecodedBatch, decode_body


def make_image(height: int = 24, width: int = 40, seed: int = 0) -> np.ndarray:
    """Returns a smooth gradient, which survives lossy compression and differs under every flip and rotation."""
    corners = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(corners).resize((width, height), Image.Resampling.BILINEAR))


def encode_image(image: np.ndarray | Image.Image, format: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def make_raw_request(content: bytes, content_type: str) -> dict[str, Any]:
    return {"content": content, "headers": {"Content-Type": content_type}}


def make_npy_request(array: np.ndarray) -> dict[str, Any]:
    file = io.BytesIO()
    np.save(file, array)
    return make_raw_request(file.getvalue(), "application/x-npy")


def make_npz_request(save=np.savez_compressed, **arrays: Any) -> dict[str, Any]:
    file = io.BytesIO()
    save(file, **arrays)
    return make_raw_request(file.getvalue(), "application/x-npz")


def make_form_request(*files: bytes, **fields: list[str]) -> dict[str, Any]:
    return {"files": [("images", (f"{index}.img", file)) for index, file in enumerate(files)], "data": fields}


def decode_request(
    request: dict[str, Any], *, long_side: int = 192, layout: Any = None, **options: Any
) -> DecodedBatch:
    """Decodes `request`. Options named `max_*` are limits, and the others are passed to `decode`."""
    limits = {name: options.pop(name) for name in list(options) if name.startswith("max_")}
    http_request = httpx.Request("POST", "/", **request)
    content_type = http_request.headers.get("Content-Type", "")
    return decode_body(
        http_request.read(), content_type, long_side=long_side, layout=layout, limits=Limits(**limits), **options
    )


def compute_mean_error(frame: np.ndarray, expected: np.ndarray) -> float:
    """Returns the mean absolute difference in grey levels, after asserting dtype, shape and contiguity."""
    expected = np.atleast_3d(expected)
    assert (frame.dtype, frame.shape) == (np.uint8, expected.shape)
    assert frame.flags.c_contiguous
    return float(np.abs(frame.astype(float) - expected).mean())
