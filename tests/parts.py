"""Synthetic images of parts, with random pose and texture, and defects to add: python -m tests.parts DIRECTORY"""

import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

SIDE = 320
PRODUCTS = ("bracket", "washer", "cloth")


def draw_part(product, rng, size=(SIDE, SIDE)):
    height, width = size
    mask = np.zeros(size, np.uint8)
    if product == "bracket":
        cv2.fillPoly(mask, [np.array([(60, 50), (160, 50), (160, 160), (265, 160), (265, 265), (60, 265)])], 255)
        for centre in ((110, 92), (222, 212)):
            cv2.circle(mask, centre, 19, 0, -1, cv2.LINE_AA)
    elif product == "washer":
        cv2.circle(mask, (160, 160), 90, 255, 76, cv2.LINE_AA)
    transform = cv2.getRotationMatrix2D((160, 160), rng.normal(0, 2), 1)
    transform[:, 2] += rng.normal(0, 3, 2)
    alpha = cv2.warpAffine(mask, transform, (width, height))[..., None] / 255
    texture = cv2.blur(rng.normal(0, 16, size), (15, 1))[..., None]
    if product == "cloth":
        y, x = np.mgrid[:height, :width] + rng.uniform(0, 50, (2, 1, 1))
        image = np.array([70, 100, 150]) * (1 + 0.25 * np.sin(x / 2) * np.sin(y / 2))[..., None] + texture
    else:
        metal = np.array([176, 180, 186] if product == "bracket" else [196, 160, 84]) + texture
        image = alpha * metal + (1 - alpha) * np.array([38, 46, 44])
    return (image * rng.normal(1, 0.02) + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8)


def draw_parts(product, count, seed=0, size=(SIDE, SIDE)):
    rng = np.random.default_rng([PRODUCTS.index(product), seed])
    return np.stack([draw_part(product, rng, size) for _ in range(count)])


def draw_small_parts(product, count, seed=0, max_offset=120):
    """Returns images of twice the side, each with its part up to `max_offset` pixels from the centre."""
    offsets = np.random.default_rng(seed).integers(-max_offset, max_offset + 1, (count, 2)) + SIDE // 2
    parts = draw_parts(product, count, seed, (2 * SIDE, 2 * SIDE))
    return np.stack([np.roll(part, offset, (0, 1)) for part, offset in zip(parts, offsets, strict=True)])


def add_crack(image, at=(0.35, 0.68), seed=0):
    """Returns a copy with a crack about 40 pixels long, centred at the fractions `at` of the width and the height."""
    jitter = np.random.default_rng(seed).normal(0, 3, (7, 2))
    points = np.array(at) * image.shape[1::-1] + np.linspace((-16, -12), (16, 12), 7) + jitter
    return cv2.polylines(image.copy(), [points.astype(np.int32)], False, (45, 40, 38), 2, cv2.LINE_AA)


def add_stain(image, at=(0.35, 0.45)):
    """Returns a copy with an elliptical stain, centred at the fractions `at` of the width and the height."""
    centre = np.rint(np.array(at) * image.shape[1::-1]).astype(int).tolist()
    return cv2.ellipse(image.copy(), centre, (16, 11), 30, 0, 360, (150, 70, 25), -1, cv2.LINE_AA)


def contains_point(box, at=(0.35, 0.68)):
    """Returns whether `box` contains the point `at`, within 0.03. The default is the centre of the default crack."""
    left, top, right, bottom = box
    return left - 0.03 <= at[0] <= right + 0.03 and top - 0.03 <= at[1] <= bottom + 0.03


def write_examples(output_directory):
    """Writes 24 brackets to `good`, and five more to `new`, of which 003.png is cracked."""
    new_images = draw_parts("bracket", 5, seed=1)
    new_images[3] = add_crack(new_images[3])
    for name, images in (("good", draw_parts("bracket", 24)), ("new", new_images)):
        (output_directory / name).mkdir(parents=True)
        for index, image in enumerate(images):
            Image.fromarray(image).save(output_directory / name / f"{index:03}.png")


if __name__ == "__main__":
    write_examples(Path(sys.argv[1]))
