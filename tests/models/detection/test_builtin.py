from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.detection.streams import DESCRIPTOR, draw_shapes
from typica_models.detection.builtin import compute_builtin_rows
from typica_models.detection.layout import CONTRAST, dequantize_rows, quantize_rows


@settings(deadline=None, derandomize=True, max_examples=60, database=None)
@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([0, 1, 127, 255, None]))
def test_any_size_is_finite_and_grey_equals_its_rgb(height, width, level):
    grey = np.random.default_rng(0).integers(0, 256, (2, height, width, 1), np.uint8)
    if level is not None:
        grey[:] = level
    rows = compute_builtin_rows(grey)
    assert rows.dtype == np.float32
    assert rows.tobytes() == compute_builtin_rows(grey.repeat(3, 3)).tobytes()
    np.testing.assert_allclose(dequantize_rows(quantize_rows(rows)), rows, atol=1e-3, equal_nan=False)


def test_a_row_does_not_depend_on_its_batch(rng):
    images = draw_shapes("discs", 150, rng)
    rows = compute_builtin_rows(images)
    other = rng.integers(0, 256, (108, 192, 1), np.uint8)
    assert np.array_equal(rows, np.concatenate([compute_builtin_rows(image[None]) for image in images]))
    assert np.array_equal(rows[:3], compute_builtin_rows([images[0], other, images[1], images[2]])[[0, 2, 3]])


def test_views_and_read_only_arrays_are_accepted(rng):
    images = draw_shapes("boxes", 4, rng)[:, ::-1, ::2]
    images.flags.writeable = False
    assert np.array_equal(compute_builtin_rows(images), compute_builtin_rows(images.copy()))


def test_the_descriptor_is_thread_safe(rng):
    stacks = [draw_shapes("lines", 64, rng) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        batched = list(pool.map(compute_builtin_rows, stacks))
    assert np.array_equal(batched, [compute_builtin_rows(stack) for stack in stacks])


def test_the_descriptor_returns_no_features(rng):
    assert DESCRIPTOR.describe_images(draw_shapes("discs", 1, rng)).features is None


def test_rows_are_stable_for_this_version():
    """A change to the rows requires a new `version`."""
    y, x = np.mgrid[:40, :60]
    image = np.stack([x * 4, y * 6, x * y % 256], -1).astype(np.uint8)
    row = compute_builtin_rows(image[None])[0]
    assert DESCRIPTOR.version == "builtin-1"
    row[CONTRAST] = 0  # this column is never compared with stored rows
    assert row @ np.cos(np.arange(len(row))) == pytest.approx(-2.625, abs=0.01)
