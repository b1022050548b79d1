"""Limits are enforced before memory is allocated, and corrupt bodies raise only API errors."""

import base64
import io
import struct
import tracemalloc
import zipfile

import httpx
import numpy as np
import pytest
from PIL import Image

from tests.service.decoding.builders import (
    decode_request,
    encode_image,
    make_form_request,
    make_image,
    make_npy_request,
    make_npz_request,
    make_raw_request,
)
from typica_service.domain.errors import ApiError, TooLargeError
from typica_service.domain.limits import MIB, Limits
from typica_service.imaging.decoding import decode_body

COLOUR_IMAGE = make_image()
PNG = encode_image(COLOUR_IMAGE)


@pytest.mark.parametrize(
    ("limit", "boundary_value", "requests"),
    [
        ("max_body_bytes", len(PNG), [make_raw_request(PNG, "image/png")]),
        (
            "max_images",
            2,
            [
                make_npy_request(np.stack([COLOUR_IMAGE] * 2)),
                make_form_request(PNG, PNG),
                {"json": {"images": [COLOUR_IMAGE.tolist()] * 2}},
            ],
        ),
        (
            "max_image_pixels",
            960,
            [
                make_npy_request(COLOUR_IMAGE[None]),
                make_form_request(PNG),
                {"json": {"images": [COLOUR_IMAGE.tolist()]}},
            ],
        ),
        ("max_request_pixels", 1920, [make_npz_request(images=[COLOUR_IMAGE] * 2), make_form_request(PNG, PNG)]),
        ("max_unpacked_bytes", 128 + COLOUR_IMAGE.size, [make_npz_request(images=[COLOUR_IMAGE])]),
        ("max_json_values", COLOUR_IMAGE.size, [{"json": {"images": [COLOUR_IMAGE.tolist()]}}]),
        ("max_label_length", 3, [make_form_request(PNG, labels=["猫猫猫"])]),
        ("max_id_length", 3, [make_npz_request(images=[COLOUR_IMAGE], ids=["abc"])]),
    ],
)
def test_limit_is_inclusive(limit, boundary_value, requests):
    for request in requests:
        assert len(decode_request(request, **{limit: boundary_value}).frames) > 0
        with pytest.raises(TooLargeError, match=limit):
            decode_request(request, **{limit: boundary_value - 1})


def test_4096_labelled_files_are_accepted():
    labels = [str(index) for index in range(4096)]
    batch = decode_request(make_form_request(*[encode_image(COLOUR_IMAGE[:2, :2])] * 4096, labels=labels))
    assert (len(batch.frames), batch.labels) == (4096, labels)


@pytest.mark.parametrize("body_type", ["JPEG files", "npz"])
def test_large_batch_is_decoded_in_chunks(body_type, monkeypatch):
    for module in ("batch", "numpy_body"):
        monkeypatch.setattr(f"typica_service.imaging.decoding.{module}.CHUNK_BYTES", MIB)
    uniform_images = np.broadcast_to(np.arange(250, dtype=np.uint8)[:, None, None, None], (250, 192, 192, 3))
    request_arguments = (
        make_npz_request(images=uniform_images)
        if body_type == "npz"
        else make_form_request(*[encode_image(image, "JPEG", quality=100) for image in uniform_images])
    )
    request = httpx.Request("POST", "/", **request_arguments)
    body, limits = request.read(), Limits()
    tracemalloc.start()
    try:
        batch = decode_body(body, request.headers["Content-Type"], long_side=192, layout=None, limits=limits)
        decoded_values = [int(frame[0, 0, 0]) for chunk in batch.iter_chunks() for frame in chunk]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert decoded_values == list(range(250))
    assert peak_bytes < uniform_images.size / 5
    assert [frame[0, 0, 0] for frame in (batch.frames[-1], *batch.frames[7:9], batch.render_image(3, 9))] == [
        249,
        7,
        8,
        3,
    ]


def build_npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return file.getvalue()


def build_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def make_understated_npz_request():
    header = build_npy_header((1, 8, 8))
    body = bytearray(build_zip({"images.npy": header + bytes(64 * MIB)}))
    struct.pack_into("<I", body, body.rindex(b"PK\1\2") + 24, len(header) + 64)
    return make_raw_request(bytes(body), "application/x-npz")


def make_oversized_bmp_request():
    file = bytearray(encode_image(COLOUR_IMAGE, "BMP"))
    struct.pack_into("<ii", file, 18, 60_000, 60_000)
    return make_form_request(bytes(file))


def make_json_images_request(text):
    return make_raw_request(b'{"images": ' + text + b"}", "application/json")


EMPTY_PART = b'--b\r\nContent-Disposition: form-data; name="images"\r\n\r\n\r\n'
OVERSIZED_REQUESTS = {
    "npy header that declares a terabyte": lambda: make_raw_request(
        build_npy_header((1000, 30_000, 30_000)), "application/x-npy"
    ),
    "npy of 10**15 empty images": lambda: make_raw_request(build_npy_header((10**15, 0, 9)), "application/x-npy"),
    "npz of too many images": lambda: make_npz_request(images=np.zeros((MIB, 8, 8), np.uint8)),
    "npz of too many labels": lambda: make_npz_request(images=[COLOUR_IMAGE], labels=np.zeros(64 * MIB, np.uint8)),
    "npz that understates its size": make_understated_npz_request,
    "npz of many members": lambda: make_raw_request(
        build_zip({str(name): b"" for name in range(20_000)}), "application/x-npz"
    ),
    "3,600 megapixels": make_oversized_bmp_request,
    "many large images": lambda: make_form_request(*[encode_image(Image.new("1", (8000, 8000)))] * 50),
    "many parts": lambda: make_raw_request(EMPTY_PART * 100_000, "multipart/form-data; boundary=b"),
    "deep JSON": lambda: make_json_images_request(b"[" * 100_000 + b"]" * 100_000),
    "many JSON images": lambda: make_json_images_request(b"[" + b"[]," * MIB + b"[]]"),
    "oversized JSON row": lambda: make_json_images_request(b"[[[" + b"0," * MIB + b"0]]]"),
    "many empty JSON rows": lambda: make_json_images_request(b"[[" + b"[]," * MIB + b"[]]]"),
}


@pytest.mark.parametrize("name", OVERSIZED_REQUESTS)
def test_oversized_request_is_rejected_in_bounded_memory(name, monkeypatch):
    request = httpx.Request("POST", "/", **OVERSIZED_REQUESTS[name]())
    body, limits = request.read(), Limits()
    monkeypatch.setattr(Image.core, "new", lambda *_: pytest.fail("Pillow allocated an image"))
    tracemalloc.start()
    try:
        with pytest.raises(ApiError):
            decode_body(body, request.headers["Content-Type"], long_side=192, layout=None, limits=limits)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * len(body) + 4 * MIB


VALID_REQUESTS = {
    **{
        name: make_raw_request(encode_image(COLOUR_IMAGE, name), "image/x")
        for name in ("JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP")
    },
    "npy": make_npy_request(COLOUR_IMAGE[None, :5, :5]),
    "npz": make_npz_request(images=[COLOUR_IMAGE[:5, :5]], labels=["a"], ids=[1]),
    "stored npz": make_npz_request(np.savez, images=[COLOUR_IMAGE[:5, :5]], labels=["a"], ids=[1]),
    "form": make_form_request(encode_image(COLOUR_IMAGE[:2, :2]), labels=["a"], ids=["b"]),
    "JSON": {"json": {"images": [[[1, 2, 3, 4, 5]] * 2, base64.b64encode(PNG[:60]).decode()], "labels": ["a", 1]}},
}


@pytest.mark.parametrize("name", VALID_REQUESTS)
def test_corrupt_bodies_decode_or_raise_api_errors(name):
    request = httpx.Request("POST", "/", **VALID_REQUESTS[name])
    valid_body, limits = request.read(), Limits(max_image_pixels=100_000)
    rng, error_count = np.random.default_rng(0), 0
    for _ in range(300):
        body = bytearray(valid_body)
        for index in rng.integers(len(body), size=2):
            body[index] = rng.choice([rng.integers(256), rng.choice(body)])
        body = body[: rng.integers(len(body))] if rng.random() < 0.1 else body
        try:
            batch = decode_body(bytes(body), request.headers["Content-Type"], long_side=16, layout=None, limits=limits)
        except ApiError as error:
            error_count += bool(str(error).encode())
        else:
            assert all(
                frame.dtype == np.uint8 and max(frame.shape[:2]) <= 16 and frame.shape[2] in (1, 3)
                for frame in batch.frames
            )
    assert error_count > 0
