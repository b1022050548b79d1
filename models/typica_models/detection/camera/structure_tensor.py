"""The position and orientation of an image's edges, which a change of light preserves and a camera fault does not."""

from collections.abc import Sequence
from typing import Any, Final, Self

import cv2
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from typica_models.detection.camera.config import CAMERA
from typica_models.detection.layout import Floats
from typica_models.images import Pixels, Size, resize_image

# These define the stored fields.
ROW_COUNT: Final = 32
COLUMN_COUNT: Final = 48
CELL_PIXELS: Final = 4  # per side
TILE_SHAPE: Final = (4, 6)
LOCAL_KERNEL: Final = (5, 5)  # cells in a local mean
_INT8_SCALE: Final = 63


class StructureTensorField(Struct, frozen=True, eq=False, array_like=True):
    """The order of the fields is stored."""

    orientation: NDArray[Any]  # (ROW_COUNT, COLUMN_COUNT, 2): the doubled angle as a vector, less half the local mean
    focus: Floats  # TILE_SHAPE: log ratio of fine detail to coarse
    frame_size: Size

    @classmethod
    def from_frame(cls, frame: Pixels) -> Self:
        grey = np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.shape[2] == 3 else frame, np.uint8)
        size = CELL_PIXELS * ROW_COUNT, CELL_PIXELS * COLUMN_COUNT
        image = resize_image(np.atleast_3d(grey), size)[..., 0].astype(np.float32)
        dx, dy = _compute_gradients(image)
        xx, yy, xy = (_pool_by_area(product) for product in (dx * dx, dy * dy, dx * dy))
        noise_floor = (CAMERA.gradient_noise * image.mean()) ** 2 / 16 + CAMERA.min_gradient_energy
        orientation = np.dstack([xx - yy, 2 * xy]) / (xx + yy + noise_floor)[..., None]
        quantized = np.rint(_INT8_SCALE * (orientation - cv2.blur(orientation, LOCAL_KERNEL) / 2)).astype(np.int8)

        fine_energy = cv2.Laplacian(cv2.GaussianBlur(image, (0, 0), CAMERA.fine_blur_pixels), cv2.CV_32F) ** 2
        dx, dy = _compute_gradients(cv2.GaussianBlur(image, (0, 0), CAMERA.coarse_blur_pixels))
        fine, coarse = _pool_by_area(fine_energy, TILE_SHAPE), _pool_by_area(dx * dx + dy * dy, TILE_SHAPE)
        focus_floor = noise_floor / CAMERA.focus_floor_divisor
        return cls(quantized, np.log((fine + focus_floor) / (coarse + focus_floor)) / 2, frame.shape[:2])

    @classmethod
    def compute_mean(cls, fields: Sequence[Self]) -> Self:
        if len(fields) == 1:
            return fields[0]
        orientation = np.array([field.orientation for field in fields], np.float32).mean(0)
        return cls(orientation, np.mean([field.focus for field in fields], 0), fields[-1].frame_size)


def _compute_gradients(image: NDArray[Any]) -> list[NDArray[Any]]:
    return [cv2.Sobel(image, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1))]


def _pool_by_area(values: NDArray[Any], shape: tuple[int, int] = (ROW_COUNT, COLUMN_COUNT)) -> Floats:
    return np.asarray(cv2.resize(values, shape[::-1], interpolation=cv2.INTER_AREA), np.float32)
