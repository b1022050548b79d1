"""Synthetic footage for the object detector."""

import cv2
import numpy as np

from tests.models.detection.streams import HEIGHT, WIDTH

FULL_FRAME = ((0, 0), (1, 0), (1, 1), (0, 1))
OBJECT_SIDE = 14  # pixels


def add_object(background, x=0.2, y=0.5, seed=0):
    """Returns a copy with a patterned square whose centre is at `x`, `y`."""
    left, top = round(x * WIDTH - OBJECT_SIDE / 2), round(y * HEIGHT - OBJECT_SIDE / 2)
    pattern = np.random.default_rng(seed).uniform((170, 0, 0), (255, 50, 70), (4, 4, 3))
    background = background.copy()
    background[top : top + OBJECT_SIDE, left : left + OBJECT_SIDE] = cv2.resize(pattern, (OBJECT_SIDE, OBJECT_SIDE))
    return background


def add_shadow(background, gain, blur_sigma):
    """Returns a copy with a disc scaled by `gain`, which is one number or one for each channel."""
    disc = cv2.circle(np.zeros((HEIGHT, WIDTH), np.float32), (WIDTH // 4, HEIGHT // 2), 16, 1, -1)
    return background * (1 + (np.float32(gain) - 1) * cv2.GaussianBlur(disc, (0, 0), blur_sigma)[..., None])


def assert_box_fits(box, x=0.2, y=0.5):
    """Asserts that `box` is that of the square from `add_object`, to within 3 pixels."""
    expected = np.array([x * WIDTH, y * HEIGHT] * 2) + OBJECT_SIDE / 2 * np.array([-1, -1, 1, 1])
    np.testing.assert_allclose(np.multiply(box, [WIDTH, HEIGHT] * 2), expected, atol=3)
