"""Decoding of image files: formats, bit depths, transparency, orientation and ICC profiles."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from tests.service.decoding.builders import (
    compute_mean_error,
    decode_request,
    encode_image,
    make_form_request,
    make_image,
    make_raw_request,
)
from typica_models.images import resize_image
from typica_service.domain.errors import InvalidInputError

COLOUR_IMAGE = make_image()
GREY_IMAGE = COLOUR_IMAGE[..., 1]


def decode_file(file: bytes, long_side: int = 192) -> np.ndarray:
    return decode_request(make_raw_request(file, "image/anything"), long_side=long_side).frames[0]


def build_transparent_png(width: int, bit_depth: int, colour_type: int, row: bytes, transparent: bytes) -> bytes:
    return build_png(width, 1, bit_depth, colour_type, b"\0" + row, {b"tRNS": transparent})


def build_png(width, height, bit_depth, colour_type, filtered_rows, extra_chunks={}):  # noqa: B006
    header = struct.pack(">IIBBBBB", width, height, bit_depth, colour_type, 0, 0, 0)
    chunks = {b"IHDR": header, **extra_chunks, b"IDAT": zlib.compress(filtered_rows), b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
        for chunk_type, data in chunks.items()
    )


@pytest.mark.parametrize(
    ("format", "options", "tolerance"),
    [
        *[(name, {}, 0) for name in ("PNG", "BMP", "TIFF", "PPM", "TGA", "JPEG2000")],
        ("TIFF", {"compression": "tiff_lzw"}, 0),
        ("WEBP", {"lossless": True}, 0),
        ("JPEG", {"quality": 98, "subsampling": 0, "progressive": True}, 2),
        ("AVIF", {"quality": 95}, 4),
        ("HEIF", {"quality": 95}, 4),
    ],
)
def test_each_format_decodes_within_tolerance(format, options, tolerance):
    assert compute_mean_error(decode_file(encode_image(COLOUR_IMAGE, format, **options)), COLOUR_IMAGE) <= tolerance


@pytest.mark.parametrize(
    ("values", "format"),
    [
        *[(GREY_IMAGE.astype("u2") * 257, name) for name in ("PNG", "TIFF", "PPM", "JPEG2000")],
        ((GREY_IMAGE.astype("u2") * 257).astype(">u2"), "TIFF"),
        (GREY_IMAGE / np.float32(255), "TIFF"),
    ],
)
def test_high_depth_grey_is_scaled_by_its_dtype(values, format):
    assert compute_mean_error(decode_file(encode_image(values, format)), GREY_IMAGE) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(24, 40), (201, 250), (431, 769), (1080, 1920)])
def test_fast_path_matches_the_pillow_path(format, size):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for image in make_image(*size), make_image(*size)[..., 0]:
        assert (
            compute_mean_error(
                decode_file(encode_image(image, format)), decode_file(encode_image(image, format, icc_profile=srgb))
            )
            == 0
        )


@pytest.mark.parametrize("seed", range(20))
def test_batched_png_decoding_matches_pillow(seed):
    """Covers every PNG filter type, including on a first row, which must not refer to the previous image."""
    rng = np.random.default_rng(seed)
    (height, width), channels = rng.integers(1, 40, 2).tolist(), (1, 3)[seed % 2]
    rows = rng.integers(0, 256, (9, height, 1 + width * channels), np.uint8)
    rows[..., 0] %= 5
    files = [build_png(width, height, 8, channels - 1, image_rows.tobytes()) for image_rows in rows]
    for actual, file in zip(decode_request(make_form_request(*files)).frames, files, strict=True):
        assert compute_mean_error(actual, np.asarray(Image.open(io.BytesIO(file)))) == 0


def test_small_pngs_with_mixed_modes_and_interlacing_are_decoded():
    interlaced = bytearray(build_png(2, 2, 8, 0, bytes([0, 1, 0, 2, 0, 3, 4])))
    interlaced[28] = 1
    interlaced[29:33] = struct.pack(">I", zlib.crc32(interlaced[12:29]))
    expected = np.array([[1, 2], [3, 4]], np.uint8)
    assert compute_mean_error(decode_file(bytes(interlaced)), expected) == 0
    actual = decode_request(
        make_form_request(encode_image(expected), bytes(interlaced), encode_image(COLOUR_IMAGE[:2, :2]))
    ).frames
    assert [
        compute_mean_error(*pair) for pair in zip(actual, (expected, expected, COLOUR_IMAGE[:2, :2]), strict=True)
    ] == [0, 0, 0]


@pytest.mark.parametrize("filtered_rows", [b"\0\1\2\0\3", b"\0\1\2\x09\3\4"], ids=["short", "no such filter"])
def test_corrupt_png_in_a_batch_is_reported_by_index(filtered_rows):
    valid_file = build_png(2, 2, 8, 0, bytes(6))
    with pytest.raises(InvalidInputError, match=r"image 1 .*damaged"):
        decode_request(make_form_request(valid_file, build_png(2, 2, 8, 0, filtered_rows), valid_file))


def test_min_pixel_count_preserves_aspect_ratio_and_never_upscales():
    files = make_form_request(
        encode_image(make_image(2000, 100)), encode_image(make_image(600, 600), "JPEG"), encode_image(COLOUR_IMAGE)
    )
    batch = decode_request(files, min_pixel_count=300 * 300)
    assert [frame.shape[:2] for frame in batch.frames] == [(1342, 67), (300, 300), (24, 40)]
    assert batch.render_image(1, 480).shape == (480, 480, 3)


def test_palette_bilevel_and_cmyk_modes_are_converted():
    palette, bilevel = Image.fromarray(COLOUR_IMAGE).quantize(64), Image.fromarray(GREY_IMAGE > 128)
    assert compute_mean_error(decode_file(encode_image(palette, "GIF")), np.asarray(palette.convert("RGB"))) == 0
    assert compute_mean_error(decode_file(encode_image(bilevel)), (GREY_IMAGE > 128) * 255) == 0
    assert (
        compute_mean_error(
            decode_file(encode_image(Image.fromarray(COLOUR_IMAGE).convert("CMYK"), "JPEG", quality=98)), COLOUR_IMAGE
        )
        < 2
    )


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_animation_decodes_to_its_first_frame(format):
    first, second = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")
    file = encode_image(first, format, save_all=True, append_images=[second], lossless=True)
    assert compute_mean_error(decode_file(file), np.asarray(first)) == 0


@pytest.mark.parametrize("channels", [COLOUR_IMAGE, GREY_IMAGE[..., None]])
def test_alpha_is_composited_on_mid_grey(channels):
    alpha = make_image(seed=1)[..., :1]
    expected = channels * (alpha / 255) + 128 * (1 - alpha / 255)
    assert compute_mean_error(decode_file(encode_image(np.dstack([channels, alpha]))), expected) < 0.5


@pytest.mark.parametrize(
    "file",
    [
        build_transparent_png(2, 4, 0, b"\xf0", b"\0\x0f"),
        build_transparent_png(2, 8, 0, b"\xff\0", b"\0\xff"),
        build_transparent_png(2, 16, 0, b"\x12\x34\0\0", b"\x12\x34"),
        build_transparent_png(2, 16, 2, b"\x12\x34" * 3 + bytes(6), b"\x12\x34" * 3),
    ],
    ids=["4-bit", "8-bit", "16-bit", "16-bit colour"],
)
def test_transparent_colour_is_replaced_by_the_background(file):
    assert decode_file(file)[0, :, 0].tolist() == [128, 0]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_exif_orientation_is_applied_once(format, orientation):
    stored_image = Image.fromarray(make_image(48, 80))
    exif = stored_image.getexif()
    exif[0x0112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored_image))
    file = encode_image(stored_image, format, exif=exif.tobytes(), **({} if format == "TIFF" else {"quality": 95}))
    assert (
        compute_mean_error(
            decode_file(file, long_side=40), resize_image(upright, (upright.shape[0] // 2, upright.shape[1] // 2))
        )
        < 4
    )


def test_icc_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    renamed = srgb.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    swapped = renamed.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    assert compute_mean_error(decode_file(encode_image(COLOUR_IMAGE, icc_profile=swapped)), COLOUR_IMAGE[..., ::-1]) < 1
    assert compute_mean_error(decode_file(encode_image(COLOUR_IMAGE, icc_profile=srgb)), COLOUR_IMAGE) == 0


def test_corrupt_metadata_is_ignored():
    file = encode_image(COLOUR_IMAGE, icc_profile=b"not a profile", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")
    assert compute_mean_error(decode_file(file), COLOUR_IMAGE) == 0


def test_mixed_sizes_are_downscaled_in_order():
    images = [make_image(*size, seed=seed) for seed, size in enumerate([(1080, 1920), (9, 5), (768, 432), (1, 4000)])]
    files = [encode_image(image, "JPEG" if index % 2 == 0 else "PNG") for index, image in enumerate(images)]
    frames = decode_request(make_form_request(*files)).frames
    for actual, image, size in zip(frames, images, [(108, 192), (9, 5), (192, 108), (1, 192)], strict=True):
        assert compute_mean_error(actual, resize_image(image, size)) < 2


@pytest.mark.parametrize("mode", ["RGBA", "P", "CMYK", "LAB", "YCbCr"])
def test_strip_conversion_matches_whole_image_conversion(mode):
    image = Image.fromarray(make_image(333, 500)).convert(mode)
    assert (
        compute_mean_error(
            decode_file(encode_image(image, "TIFF"), long_side=15),
            resize_image(np.asarray(image.convert("RGB")), (10, 15)),
        )
        < 1
    )


def test_downscaling_does_not_alias():
    stripes = np.tile(np.array([0, 255], np.uint8), (640, 320))
    assert compute_mean_error(decode_file(encode_image(stripes), long_side=16), np.full((16, 16), 127.5)) <= 0.5


@pytest.mark.parametrize(
    ("file", "message_pattern"),
    [
        (encode_image(make_image(200, 200), "JPEG")[:-400], "cut short"),
        (encode_image(make_image(200, 200))[:-400], "cut short"),
        (b"", "empty file"),
        (b"not an image", "not an image"),
        (encode_image(COLOUR_IMAGE, "EPS"), "not an image"),
        (encode_image(GREY_IMAGE.astype("f4"), "TIFF"), "0..1"),
        (encode_image(GREY_IMAGE.astype("i4"), "TIFF"), "32-bit"),
    ],
    ids=["JPEG", "PNG", "empty", "text", "EPS", "floats to 255", "int32"],
)
def test_invalid_file_error_states_the_image_and_the_cause(file, message_pattern):
    with pytest.raises(InvalidInputError, match=rf"image 1 \('1.img'\).*{message_pattern}"):
        decode_request(make_form_request(encode_image(COLOUR_IMAGE), file))
