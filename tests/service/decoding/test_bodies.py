"""Array, multipart and JSON bodies, with their labels, ids and times."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays

from tests.service.decoding.builders import (
    compute_mean_error,
    decode_request,
    encode_image,
    make_form_request,
    make_image,
    make_npy_request,
    make_npz_request,
    make_raw_request,
)
from typica_models.images import resize_image
from typica_service.domain.errors import InvalidInputError, UnsupportedMediaTypeError

COLOUR_IMAGE = make_image()
GREY_IMAGE = COLOUR_IMAGE[..., 1]
PNG = encode_image(COLOUR_IMAGE)
BASE64 = base64.b64encode(PNG).decode()


@pytest.mark.parametrize(
    ("array", "layout", "expected"),
    [
        (COLOUR_IMAGE[None], None, COLOUR_IMAGE),
        (GREY_IMAGE[None], None, GREY_IMAGE),
        (GREY_IMAGE[None, None], None, GREY_IMAGE),
        (COLOUR_IMAGE.transpose(2, 0, 1)[None], None, COLOUR_IMAGE),
        (np.asfortranarray(COLOUR_IMAGE[None]), None, COLOUR_IMAGE),
        (COLOUR_IMAGE[None].astype("u2") * 257, None, COLOUR_IMAGE),
        ((COLOUR_IMAGE[None].astype("u2") * 257).astype(">u2"), None, COLOUR_IMAGE),
        *[((COLOUR_IMAGE[None] / 255).astype(dtype), None, COLOUR_IMAGE) for dtype in ("f2", "f4", ">f8")],
        (GREY_IMAGE[None] > 99, None, (GREY_IMAGE > 99) * 255),
        (np.dstack([COLOUR_IMAGE, GREY_IMAGE * 0 + 255])[None], None, COLOUR_IMAGE),
        (np.dstack([GREY_IMAGE, GREY_IMAGE * 0])[None], None, GREY_IMAGE * 0 + 128),
        (GREY_IMAGE, "HW", GREY_IMAGE),
        (COLOUR_IMAGE, "hwc", COLOUR_IMAGE),
        (COLOUR_IMAGE.transpose(2, 0, 1), "CHW", COLOUR_IMAGE),
        (COLOUR_IMAGE[None, :3], "NHWC", COLOUR_IMAGE[:3]),
        (GREY_IMAGE[None, :, :3], "nhw", GREY_IMAGE[:, :3]),
    ],
)
def test_every_dtype_and_layout_decodes_to_the_same_frame(array, layout, expected):
    requests = [
        make_npy_request(array),
        make_npz_request(images=array),
        make_npz_request(np.savez, ids=[1], images=array),
    ]
    if array.dtype == np.uint8 or array.dtype.kind == "f":
        requests.append({"json": {"images": array.tolist()}})
    for request in requests:
        (frame,) = decode_request(request, layout=layout).frames
        assert compute_mean_error(frame, expected) == 0


def test_uint8_npy_is_not_copied():
    request = make_npy_request(np.stack([COLOUR_IMAGE] * 3))
    assert np.shares_memory(decode_request(request).frames, np.frombuffer(request["content"], np.uint8))


def test_large_arrays_are_downscaled():
    assert (
        compute_mean_error(
            decode_request(make_npy_request(COLOUR_IMAGE[None]), long_side=10).frames[0],
            resize_image(COLOUR_IMAGE, (6, 10)),
        )
        == 0
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(np.uint8, array_shapes(min_dims=3, max_dims=3, max_side=5)))
def test_nested_json_of_any_shape_round_trips(array):
    body = json.dumps({"images": array.tolist()}, indent=1).encode()
    frames = decode_request(make_raw_request(body, "application/json"), layout="NHW").frames
    assert np.array_equal(np.stack(frames)[..., 0], array)


@pytest.mark.parametrize(
    "text",
    [
        BASE64,
        "data:image/png;base64," + BASE64,
        base64.encodebytes(PNG).decode(),
        base64.urlsafe_b64encode(PNG).decode().rstrip("="),
    ],
    ids=["plain", "data URL", "wrapped", "URL-safe"],
)
def test_base64_variants_mix_with_nested_lists(text):
    frames = decode_request({"json": {"images": [GREY_IMAGE.tolist(), text]}}).frames
    assert compute_mean_error(frames[0], GREY_IMAGE) == compute_mean_error(frames[1], COLOUR_IMAGE) == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_json_accepts_bom_utf16_and_crlf(encoding):
    text = json.dumps({"labels": ["café"], "ids": None, "images": [BASE64]}, indent="\t", ensure_ascii=False)
    batch = decode_request(make_raw_request(text.replace("\n", "\r\n").encode(encoding), "Application/JSON; charset=x"))
    assert (batch.labels, batch.ids) == (["café"], None)


@pytest.mark.parametrize(
    "request_arguments",
    [
        make_form_request(PNG, PNG, labels=["7", "8"], ids=["猫", "b"]),
        {"json": {"images": [BASE64] * 2, "labels": [7, 8.0], "ids": ["猫", "b"]}},
        make_npz_request(images=[COLOUR_IMAGE] * 2, labels=[[7], [8]], ids=["猫", "b"]),
        make_npz_request(images=[COLOUR_IMAGE] * 2, labels=[7.0, 8.0], ids=["猫".encode(), b"b"]),
    ],
)
def test_labels_and_ids_are_parsed_as_strings(request_arguments):
    batch = decode_request(request_arguments)
    assert (batch.labels, batch.ids) == (["7", "8"], ["猫", "b"])


@pytest.mark.parametrize(
    "request_arguments",
    [
        make_form_request(PNG, PNG, times=["1781983800", "2026-06-20T21:30:00.5+02:00"]),
        make_form_request(PNG, PNG, times=["2026-06-20 19:30z,20260620T193000.5Z"]),
        {"json": {"images": [BASE64] * 2, "times": ["2026-06-20T14:30:00-05:00", 1781983800.5]}},
        make_npz_request(images=[COLOUR_IMAGE] * 2, times=[1781983800, 1781983800.5]),
        make_npz_request(
            images=[COLOUR_IMAGE] * 2, times=np.array(["2026-06-20T19:30", "2026-06-20T19:30:00.5"], "M8[ns]")
        ),
        make_npz_request(images=[COLOUR_IMAGE] * 2, times=["2026-06-20T19:30:00Z", "2026-06-20T19:30:00.5Z"]),
    ],
)
def test_times_are_parsed_as_unix_seconds(request_arguments):
    assert decode_request(request_arguments).times.tolist() == [1781983800, 1781983800.5]


def test_time_parameter_applies_to_a_single_image():
    assert decode_request(make_raw_request(PNG, "image/png")).times is None
    assert decode_request(make_raw_request(PNG, "image/png"), time="2026-06-20T21:30:00 02:00").times.tolist() == [
        1781983800
    ]
    assert decode_request(make_raw_request(PNG, "image/png"), time="1970-01-01T00:00:00+02:00").times.tolist() == [0]
    with pytest.raises(InvalidInputError, match="dates a single image"):
        decode_request(make_form_request(PNG, PNG), time="0")


def test_old_labels_are_parsed_from_every_body_type():
    columns = {"labels": ["a", "b"], "old_labels": ["1", "2"]}
    for request in make_form_request(PNG, PNG, **columns), make_npz_request(images=[GREY_IMAGE] * 2, **columns):
        assert decode_request(request).old_labels == ["1", "2"]
    assert decode_request({"json": {"images": [BASE64], "labels": [2], "old_labels": [1]}}).old_labels == ["1"]


@pytest.mark.parametrize("field", ["labels", "ids"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["cat,dog"], ["cat", "dog"]),
        (["red, large,blue"], ["red, large", "blue"]),
        (["red, large", "blue"], ["red, large", "blue"]),
        (["a,b", "c"], ["a,b", "c"]),
        (["cat, dog"], ["cat, dog"]),
        (["cat,dog"], ["cat,dog"]),
    ],
)
def test_form_splits_one_value_for_several_images_at_bare_commas(field, values, expected):
    assert getattr(decode_request(make_form_request(*[PNG] * len(expected), **{field: values})), field) == expected


@pytest.mark.parametrize("label", ["chipped, dirty", "chipped,\xa0dirty", "chipped", "a,b,c"])
def test_form_rejects_one_label_for_two_images(label):
    with pytest.raises(InvalidInputError, match="repeat the field for each image"):
        decode_request(make_form_request(PNG, PNG, labels=[label]))


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_large_nested_lists_are_parsed_incrementally(scale):
    large_image = make_image(150, 190)
    assert (
        compute_mean_error(
            decode_request({"json": {"images": [(large_image * scale).tolist()]}}).frames[0], large_image
        )
        == 0
    )
    with pytest.raises(InvalidInputError, match="ragged"):
        decode_request({"json": {"images": [[*large_image.tolist(), large_image[0, 1:].tolist()]]}})


@pytest.mark.parametrize(
    "request_arguments",
    [
        make_form_request(PNG, PNG[:-40]),
        make_form_request(PNG, b"text"),
        make_form_request(PNG, PNG, labels=["a", ""]),
        make_form_request(PNG, PNG, times=["0", "soon"]),
        make_npy_request(np.stack([GREY_IMAGE / 255, GREY_IMAGE * np.nan])),
        {"json": {"images": [BASE64, "photos/a.png"]}},
        {"json": {"images": [BASE64, [[1], []]]}},
        {"json": {"images": [BASE64] * 2, "ids": ["a", None]}},
    ],
)
def test_error_contains_the_image_index(request_arguments):
    with pytest.raises(InvalidInputError, match="image 1") as exception_info:
        decode_request(request_arguments)
    assert exception_info.value.image_index == 1


def test_ids_default_to_file_names():
    assert decode_request({"files": [("images", ("é 1.png", PNG))], "data": {"labels": ""}}).ids == ["é 1.png"]
    for name in ("à", "a b; c.png", "Å…", "%41.png", "dir/a.png"):
        assert decode_request({"files": [("images", (name, PNG))]}).ids == [name]
    assert decode_request({"files": [("images", (None, PNG))]}).ids is None


def test_invalid_utf8_in_a_filename_is_replaced():
    body = b'--b\r\nContent-Disposition: form-data; name="images"; filename="\xe9.png"\r\n\r\n' + PNG + b"\r\n--b--\r\n"
    assert decode_request(make_raw_request(body, "multipart/form-data; boundary=b")).ids == ["\ufffd.png"]


def make_json_request(text: str):
    return make_raw_request(text.encode(), "application/json")


INVALID_REQUESTS = {
    r"reads two ways: pass \?layout=HWC": make_npy_request(COLOUR_IMAGE),
    r"reads two ways: pass \?layout=NHWC": make_npy_request(COLOUR_IMAGE[None, :3]),
    "no batch axis": make_npy_request(GREY_IMAGE),
    r"images are \(N,H,W\)": make_npy_request(GREY_IMAGE.ravel()),
    "1 to 4 channels, not 9": make_npy_request(np.zeros((1, 9, 9, 9), "u1")),
    "batch is empty": make_npy_request(COLOUR_IMAGE[None][:0]),
    "has no pixels": make_npy_request(GREY_IMAGE[None, :0]),
    "dtype 'int64'": make_npy_request(GREY_IMAGE[None].astype("i8")),
    "image 1 has NaN": make_npy_request(np.stack([GREY_IMAGE / 255, GREY_IMAGE * np.nan])),
    "floats must lie in 0..1": make_npy_request(GREY_IMAGE[None] * 1.0),
    "never unpickled": make_npy_request(np.array([{}])),
    "bytes of data, but its shape": make_raw_request(
        make_npy_request(COLOUR_IMAGE[None])["content"][:-9], "application/x-npy"
    ),
    "send it as application/x-npz": make_raw_request(
        make_npz_request(images=[GREY_IMAGE])["content"], "application/x-npy"
    ),
    "not a readable npz": make_raw_request(PNG, "application/x-npz"),
    "no array named `images`.*x_train": make_npz_request(x_train=[GREY_IMAGE]),
    "unknown field 'label'": make_npz_request(images=[GREY_IMAGE], label=[1]),
    "1 entries for 2 images": make_npz_request(images=[GREY_IMAGE] * 2, labels=[1]),
    r"`labels` has shape \(1, 2\)": make_npz_request(images=[GREY_IMAGE], labels=[[0, 1]]),
    "label of image 0 is 0.5": make_npz_request(images=[GREY_IMAGE], labels=[0.5]),
    "id of image 0 holds a NUL or half": make_npz_request(images=[GREY_IMAGE], ids=["a\ud800"]),
    "not Unicode": make_npz_request(images=[GREY_IMAGE], ids=np.array([0x110000], "u4").view("U1")),
    "label of image 0 is not UTF-8": make_npz_request(images=[GREY_IMAGE], labels=[b"\xe9"]),
    "label of image 0 holds a NUL": make_form_request(PNG, labels=["a\0b"]),
    "label of image 1 is empty": make_form_request(PNG, PNG, labels=["a", ""]),
    "unknown field 'file'": {"files": {"file": PNG}},
    "needs a boundary": make_raw_request(PNG, "multipart/form-data"),
    "closing boundary": make_raw_request(
        b'--b\r\nContent-Disposition: form-data; name="ids"\r\n\r\n1', "multipart/form-data; boundary=b"
    ),
    "body is empty": make_raw_request(b"", "image/png"),
    "image 0 is ragged": {"json": {"images": [[[1, 2], [3]]]}},
    "image 1 is ragged": {"json": {"images": [GREY_IMAGE.tolist(), [[1], []]]}},
    "or rows of numbers": {"json": {"images": [[[1, None]]]}},
    "must lie in 0..255": {"json": {"images": [[[256] * 5]]}},
    "never fetched": {"json": {"images": ["photos/a.png"]}},
    "`images` must be a list": {"json": {"images": BASE64}},
    "unknown field `label`": {"json": {"images": [BASE64], "label": [1]}},
    "image 0 needs a string or a number in `labels`": {"json": {"images": [BASE64], "labels": [True]}},
    "has no time zone": make_form_request(PNG, times=["2026-06-20T21:30:00"]),
    "not milliseconds": {"json": {"images": [BASE64], "times": [1781983800000]}},
    "time of image 0 is nan": make_npz_request(images=[GREY_IMAGE], times=np.array(["NaT"], "M8[s]")),
    "send float64": make_npz_request(images=[GREY_IMAGE], times=np.array([1781983800], "f4")),
    "`old_labels` needs `labels`": make_form_request(PNG, old_labels=["a"]),
    "integers from 1 to 100000000000000000000000": make_json_request('{"images": [[[1, 1, 1, 1, 1' + "0" * 23 + "]]]}"),
    "not valid JSON": make_json_request('{"images": [[[NaN]]]}'),
    "surrogate|truncated": make_json_request(json.dumps({"images": [BASE64], "ids": ["\udc00"]})),
}


@pytest.mark.parametrize("message_pattern", INVALID_REQUESTS)
def test_invalid_request_error_states_the_cause(message_pattern):
    with pytest.raises(InvalidInputError, match=message_pattern):
        decode_request(INVALID_REQUESTS[message_pattern])


@pytest.mark.parametrize("content_type", ["", "application/octet-stream", "application/x-www-form-urlencoded"])
def test_unsupported_content_type_error_lists_supported_types(content_type):
    with pytest.raises(UnsupportedMediaTypeError, match=r"send image/\*.*application/x-npy"):
        decode_request(make_raw_request(PNG, content_type))
