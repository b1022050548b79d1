"""Finds a part on a plain background, and crops images to it, so that no patches are spent on the background."""

import math
from collections.abc import Sequence
from typing import Final, NamedTuple, Self

import cv2
import numpy as np

from typica_models.backbones.resampling import resample_image
from typica_models.images import Pixels, Polygons, compute_visibility_mask, resize_image
from typica_models.inspection.patches import compute_grid_size, resize_to_patch_grid

type Box = tuple[float, float, float, float]  # left, top, right, bottom, as fractions of the image's sides

WHOLE_IMAGE: Final[Box] = (0.0, 0.0, 1.0, 1.0)
THUMBNAIL_SIDE: Final = 128  # in pixels, of a square with the area at which an image is segmented
FOREGROUND_FRACTION: Final = 0.5  # of Otsu's threshold, so that a part's faint areas are foreground too
MIN_CONTRAST: Final = 8.0  # in levels of 255, between foreground and background
MAX_BORDER_FOREGROUND: Final = 0.1  # fraction of the border; above it the image is a texture or a scene
MIN_COMPONENT_FRACTION: Final = 0.1  # of the largest component's area; a smaller one is dirt on the background
MIN_LOCATED_FRACTION: Final = 0.9  # of the training images, in which the part must be found and fit the window
MAX_AREA_RATIO: Final = 1.5  # between a part's area and the median; stains on a texture vary more than parts do
MARGIN: Final = 0.12  # on each side of a part, as a fraction of the geometric mean of its sides
MAX_WINDOW_AREA: Final = 0.6  # of the image; a larger window gains too little to risk a wrong segmentation
RESOLUTION_FRACTION: Final = 0.9  # of the stream's resolution, at which a window is inspected
MAX_ZOOM: Final = 2.0  # relative to the whole image: frames are decoded at twice the resolution
MAX_PART_AREA: Final = 0.42  # of the image, for a part's box: with its margin, a larger one exceeds `MAX_WINDOW_AREA`
MAX_WINDOW_COUNT: Final = 3  # that one image is inspected in
MIN_FRACTION: Final = 1e-5  # of the image: under one pixel of a thumbnail
SIDE_TOLERANCE: Final = 0.1  # relative, within which two windows are interchangeable
COLOR_TOLERANCE: Final = 40.0  # in levels of 255, within which a part resembles a window's


class PartLocation(NamedTuple):
    box: Box
    area: float  # of the foreground, as a fraction of the image
    color: tuple[float, float, float]  # the foreground's mean


class PartWindow(NamedTuple):
    """A window of constant size, as fractions of the image's sides, that is centered on each image's part."""

    width: float
    height: float
    area: float  # as in `PartLocation`: the median of the training images
    color: tuple[float, float, float]

    @classmethod
    def fit(cls, images: Sequence[Pixels], ignore: Polygons) -> Self | None:
        """Return None unless nearly all `images` show a part of one size that leaves much of the background."""
        if not (locations := [location for image in images if (location := locate_part(image, ignore))]):
            return None
        area = float(np.median([location.area for location in locations]))
        locations = [location for location in locations if 1 / MAX_AREA_RATIO < location.area / area < MAX_AREA_RATIO]
        if len(locations) < MIN_LOCATED_FRACTION * len(images):
            return None
        boxes, image_sides = np.array([location.box for location in locations]), np.array(images[0].shape[1::-1])
        part_sides = np.quantile(boxes[:, 2:] - boxes[:, :2], MIN_LOCATED_FRACTION, 0) * image_sides
        width, height = ((part_sides + 2 * MARGIN * math.sqrt(part_sides.prod())) / image_sides).clip(max=1).tolist()
        red, green, blue = np.median([location.color for location in locations], 0).tolist()
        return cls(width, height, area, (red, green, blue)) if width * height <= MAX_WINDOW_AREA else None

    def to_values(self) -> list[float]:
        return [self.width, self.height, self.area, *self.color]

    @classmethod
    def from_values(cls, values: Sequence[float]) -> Self:
        width, height, area, red, green, blue = values
        if not all(MIN_FRACTION <= fraction <= 1 for fraction in (width, height, area)):
            raise ValueError(f"a window's width, height and area must be in {MIN_FRACTION}..1, and are {values[:3]}")
        return cls(width, height, area, (red, green, blue))

    def is_similar(self, other: PartWindow) -> bool:
        side_ratios = np.divide((self.width, self.height), (other.width, other.height))
        return bool(np.abs(side_ratios - 1).max() <= SIDE_TOLERANCE)

    def compute_mismatch(self, location: PartLocation) -> float:
        """Return how much `location` differs from this product's parts: under 1 if it could be one of them."""
        area_mismatch = abs(math.log(location.area / self.area)) / math.log(MAX_AREA_RATIO)
        return max(area_mismatch, math.dist(location.color, self.color) / COLOR_TOLERANCE)

    def compute_box(self, location: PartLocation | None) -> Box:
        """Return the area to inspect, which may extend past the image. Without a part, it is the whole image.

        It grows to hold all of the foreground, so that a second part or a foreign object is inspected too.
        """
        if location is None:
            return WHOLE_IMAGE
        left, top, right, bottom = location.box
        x, y = (left + right) / 2, (top + bottom) / 2
        scale = max(1, (right - left) / self.width, (bottom - top) / self.height)
        half_width, half_height = min(1, scale * self.width) / 2, min(1, scale * self.height) / 2
        return x - half_width, y - half_height, x + half_width, y + half_height


class PartView(NamedTuple):
    """The input of the backbone for one image."""

    pixels: Pixels  # a whole number of patches
    ignore: Polygons  # in the coordinates of `pixels`
    box: Box = WHOLE_IMAGE  # that `pixels` show of the image


def locate_part(image: Pixels, ignore: Polygons = ()) -> PartLocation | None:
    """Segment `image` by the distance from its border's color. Return None if the border is not plain or all is."""
    scale = min(1, THUMBNAIL_SIDE / math.sqrt(image.shape[0] * image.shape[1]))
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    thumbnail = resize_image(image, (height, width))
    colors = np.broadcast_to(thumbnail, (height, width, 3)).astype(np.float32)
    is_visible = compute_visibility_mask(ignore, (height, width))
    is_interior = cv2.erode(is_visible.astype(np.uint8), np.ones((5, 5), np.uint8), borderValue=(0,))
    if not (is_border := is_visible & (is_interior == 0)).any():
        return None
    distances = np.abs(colors - np.median(colors[is_border], 0)).max(2).astype(np.uint8) * is_visible
    otsu_threshold, _ = cv2.threshold(distances, 0, 1, cv2.THRESH_OTSU)
    is_foreground = distances > max(MIN_CONTRAST, FOREGROUND_FRACTION * otsu_threshold)
    if is_foreground[is_border].mean() > MAX_BORDER_FOREGROUND:
        return None
    without_lines = cv2.morphologyEx(is_foreground.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(without_lines)
    if label_count == 1:
        return None
    areas = statistics[1:, cv2.CC_STAT_AREA]
    is_part = np.append(False, areas >= MIN_COMPONENT_FRACTION * areas.max())[labels.astype(np.intp)]
    x, y, box_width, box_height = cv2.boundingRect(is_part.astype(np.uint8))
    red, green, blue = colors[is_part].mean(0).tolist()
    box = x / width, y / height, (x + box_width) / width, (y + box_height) / height
    return PartLocation(box, float(is_part.mean()), (red, green, blue))


def rank_windows(image: Pixels, windows: Sequence[PartWindow | None], ignore: Polygons) -> list[PartWindow | None]:
    """Return those of `windows` that are worth a pass of the backbone for `image`, most likely first.

    None stands for the products that are inspected whole. It follows the windows that match the image's part.
    """
    whole: list[PartWindow | None] = [None] if None in windows else []
    if (location := locate_part(image, ignore)) is None:
        return whole or list(windows[:1])
    ranked = sorted(filter(None, windows), key=lambda window: window.compute_mismatch(location))[:MAX_WINDOW_COUNT]
    match_count = sum(window.compute_mismatch(location) < 1 for window in ranked)
    return [*ranked[:match_count], *whole, *ranked[match_count : match_count + 1]]


def may_be_cropped(image: Pixels) -> bool:
    """Return whether `image` shows a part that is small enough for its product to have a window."""
    location = locate_part(image)
    return location is not None and math.prod(np.subtract(location.box[2:], location.box[:2])) <= MAX_PART_AREA


def create_view(image: Pixels, window: PartWindow | None, resolution: int, ignore: Polygons) -> PartView:
    """Crop `image` to `window` around its part, and resize it. If `window` is None, the whole image is resized."""
    if window is None:
        return PartView(resize_to_patch_grid(image, resolution), ignore)
    height, width = image.shape[:2]
    box = window.compute_box(locate_part(image, ignore))
    left, top = round(box[0] * width), round(box[1] * height)
    right, bottom = left + max(1, round((box[2] - box[0]) * width)), top + max(1, round((box[3] - box[1]) * height))
    crop = image.take(range(top, bottom), 0, mode="clip").take(range(left, right), 1, mode="clip")
    fraction = min(RESOLUTION_FRACTION, MAX_ZOOM * math.sqrt(window.width * window.height))
    size = compute_grid_size(window.height * height / (window.width * width), fraction * resolution)
    crop_ignore = tuple(
        tuple(((x * width - left) / (right - left), (y * height - top) / (bottom - top)) for x, y in polygon)
        for polygon in ignore
    )
    return PartView(
        resample_image(crop, size), crop_ignore, (left / width, top / height, right / width, bottom / height)
    )
