"""Selection and widening of the black and white levels for images of 9 to 16 bits."""

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.service.decoding.builders import (
    compute_mean_error,
    decode_request,
    encode_image,
    make_form_request,
    make_image,
    make_npy_request,
    make_npz_request,
)
from typica_service.imaging.decoding import FULL_RANGE

COLOUR_IMAGE = make_image(48, 80)
SCENE = (COLOUR_IMAGE[..., 1] - COLOUR_IMAGE[..., 1].min()) / np.ptp(COLOUR_IMAGE[..., 1])


def simulate_sensor(black: float, span: float, scene: np.ndarray = SCENE) -> np.ndarray:
    noise = np.random.default_rng(0).normal(0, 2, scene.shape)
    return (black + span * scene + noise).round().clip(0, max(black + span, black + 9)).astype("u2")


def make_opencv_request(values: np.ndarray, suffix: str) -> dict:
    return make_form_request(cv2.imencode(suffix, values[..., ::-1] if values.ndim == 3 else values)[1].tobytes())


@pytest.mark.parametrize("scene", [SCENE, COLOUR_IMAGE / 255], ids=["grey", "colour"])
@pytest.mark.parametrize("white", [1023, 4095, 16383, 65535])
def test_levels_match_the_sensor_bit_depth(white, scene):
    values = simulate_sensor(0, white, scene)
    for request in (
        make_npy_request(values[None]),
        make_npz_request(images=[values]),
        make_opencv_request(values, ".png"),
        make_opencv_request(values, ".tif"),
    ):
        batch = decode_request(request)
        assert batch.new_levels == (0, white)
        assert compute_mean_error(batch.frames[0], scene * 255) < 1


@pytest.mark.parametrize("black", [7000, 29000, 64000])
def test_thermal_image_is_stretched_despite_dead_pixels(black):
    values = simulate_sensor(black, 1500)
    values[0, :2] = 0, 65535
    (frame,) = decode_request(make_npy_request(values[None])).frames
    assert np.corrcoef(frame[1:].ravel(), SCENE[1:].ravel())[0, 1] > 0.99
    assert np.ptp(frame[1:]) > 128


def test_explicit_levels_apply_to_dim_and_bright_images():
    batch = decode_request(
        make_npy_request(np.stack([simulate_sensor(1000, 100), simulate_sensor(3000, 9000)])),
        level_history=[(1000, 2000)],
    )
    assert batch.new_levels is None
    assert compute_mean_error(batch.frames[0], SCENE * 25.5) < 1
    assert batch.frames[1].min() == 255


@pytest.mark.parametrize("level", [0, 64, 29500])
def test_blank_first_frame_stores_no_levels_and_stays_blank(level):
    for values in simulate_sensor(level, 0), np.full(SCENE.shape, level, "u2"):
        batch = decode_request(make_npy_request(values[None]))
        assert batch.new_levels is None
        assert np.ptp(batch.frames[0]) <= 4
    assert decode_request(
        make_npy_request(np.stack([simulate_sensor(level, 0), simulate_sensor(0, 4095)]))
    ).new_levels == (
        0,
        4095,
    )


@pytest.mark.parametrize(("black", "span"), [(0, 4095), (0, 65535), (4096, 61000), (256, 16000)])
def test_levels_widen_with_illumination_and_never_narrow(black, span):
    level_history = []
    for illumination in (0.01, 0.03, 0.1, 0.4, 1):
        request = make_npy_request(simulate_sensor(black, span * illumination)[None])
        if levels := decode_request(request, level_history=level_history, allow_widening=True).new_levels:
            level_history.append(levels)
    day_request, night_request = (make_npy_request(simulate_sensor(black, span * k)[None]) for k in (1, 0.01))
    (day_frame,) = decode_request(day_request, level_history=level_history).frames
    assert np.corrcoef(day_frame.ravel(), SCENE.ravel())[0, 1] > 0.99
    night_batch = decode_request(night_request, level_history=level_history, allow_widening=True)
    assert night_batch.new_levels is None
    assert compute_mean_error(night_batch.frames[0], decode_request(night_request).frames[0]) == 0


def test_each_image_uses_the_oldest_levels_that_it_fits():
    lamp_image = simulate_sensor(0, 900)
    lamp_image[:8, :8] = 4000
    images = [lamp_image, simulate_sensor(0, 4000), COLOUR_IMAGE, simulate_sensor(0, 900)]
    request = make_form_request(*map(encode_image, images))
    batch = decode_request(request, level_history=[(0, 1023)], allow_widening=True)
    assert (batch.new_levels, batch.intensity_scales) == ((0, 4095), {1: (4095 / 1023, 0)})
    for index, white in enumerate([1023, 4095, 255, 1023]):
        expected = np.minimum(images[index] / white, 1) * 255
        assert compute_mean_error(batch.frames[index], expected) < 0.5
        assert compute_mean_error(batch.render_image(index, 192), expected) < 0.5


def test_transient_hot_object_or_shutter_does_not_widen_levels():
    levels = decode_request(make_npy_request(simulate_sensor(29000, 1500)[None])).new_levels
    hot_object_image = simulate_sensor(29000, 1500)
    hot_object_image[:, :16] = 40000
    assert (
        decode_request(
            make_npy_request(np.stack([hot_object_image, simulate_sensor(20000, 0)])),
            level_history=[levels],
            allow_widening=True,
        ).new_levels
        is None
    )


def test_8_bit_first_batch_selects_the_full_range():
    assert (
        decode_request(make_npy_request(COLOUR_IMAGE[None])).new_levels
        == decode_request(make_form_request(encode_image(COLOUR_IMAGE))).new_levels
        == FULL_RANGE
    )
    dim_image = COLOUR_IMAGE[..., 0] // 8
    assert decode_request(make_npy_request(dim_image[None].astype("u2") * 257)).new_levels == FULL_RANGE
    assert (
        compute_mean_error(
            decode_request(
                make_form_request(encode_image(dim_image.astype("u2") * 256)),
                level_history=[FULL_RANGE],
                allow_widening=True,
            ).frames[0],
            dim_image,
        )
        == 0
    )


def test_alpha_is_not_scaled_by_the_levels():
    values = np.dstack([np.full(SCENE.shape, 1023), np.full(SCENE.shape, 32768)]).astype("u2")
    assert decode_request(make_npy_request(values[None]), level_history=[(0, 1023)]).frames[0][0, 0, 0] == 192


@pytest.mark.parametrize("orientation", [3, 6])
def test_16_bit_colour_orientation_is_applied_once(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = decode_request(make_form_request(encode_image(COLOUR_IMAGE, exif=exif))).frames[0]
    png_16_bit = make_opencv_request(COLOUR_IMAGE.astype("u2") * 4, ".png")["files"][0][1][1]
    png_8_bit = encode_image(COLOUR_IMAGE, exif=exif)
    start = png_8_bit.index(b"eXIf") - 4
    chunk = png_8_bit[start : start + 12 + int.from_bytes(png_8_bit[start : start + 4])]
    assert (
        compute_mean_error(
            decode_request(
                make_form_request(png_16_bit[:33] + chunk + png_16_bit[33:]), level_history=[(0, 1020)]
            ).frames[0],
            upright,
        )
        == 0
    )
