"""Estimation of a camera's shift, rotation and zoom by FFT correlation."""

from collections.abc import Iterator, Sequence
from math import cos, hypot, radians, sin
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.edges import EdgeMap
from typica_models.detection.camera.structure_tensor import COLUMN_COUNT, ROW_COUNT, StructureTensorField
from typica_models.detection.layout import Floats
from typica_models.images import Polygons, Size
from typica_models.verdict import Movement

_PADDED_SHAPE: Final = ROW_COUNT * 3 // 2, COLUMN_COUNT * 4 // 3  # so that shifts up to a third do not wrap around


def estimate_movement(reference: EdgeMap, observed: EdgeMap, frame_size: Size) -> Movement | None:
    """Returns the pose that fits clearly better than no movement, if any. Fog cannot produce such a fit."""
    required_correlation = CAMERA.pose_gain_ratio * reference.compute_correlation(observed)
    if required_correlation > CAMERA.max_pose_correlation:
        return None
    template, target = reference.bands[0], observed.bands[0]
    aspect_ratio = frame_size[1] / frame_size[0]
    templates = np.stack([_warp_field(template, degrees, zoom, aspect_ratio) for degrees, zoom in CAMERA.poses])
    target_spectrum = np.fft.fft2(target.view(np.complex64)[..., 0], _PADDED_SHAPE)
    spectra = np.conj(np.fft.fft2(templates, _PADDED_SHAPE)) * target_spectrum
    correlations = np.fft.ifft2(spectra).real / (np.linalg.norm(template) * np.linalg.norm(target) + 1e-9)
    if correlations.max() < max(CAMERA.min_pose_correlation, required_correlation):
        return None

    # A parabola through the peak and its neighbours gives the shift to a fraction of a cell.
    pose_index, *peak = np.unravel_index(correlations.argmax(), correlations.shape)
    patch = np.roll(correlations[pose_index], 1 - np.array(peak), (0, 1))[:3, :3]
    offsets = [(high - low) / (4 * top - 2 * low - 2 * high) for low, top, high in (patch[:, 1], patch[1])]
    half_shape = np.array(_PADDED_SHAPE) // 2
    shift_y, shift_x = ((peak + half_shape) % _PADDED_SHAPE - half_shape + offsets).tolist()
    return Movement(round(shift_x / COLUMN_COUNT, 3), round(shift_y / ROW_COUNT, 3), *CAMERA.poses[pose_index])


def align_leave_one_out(
    fields: Sequence[StructureTensorField], ignore: Polygons
) -> Iterator[tuple[EdgeMap, EdgeMap, Movement | None]]:
    """Yields, for each of `fields`: the sum of the others, the field aligned to that sum, and its movement."""
    orientations = np.array([field.orientation for field in fields], np.float32)
    sums_of_others = orientations.sum(0) - orientations * (len(fields) > 1)
    for sum_of_others, orientation in zip(sums_of_others, orientations, strict=True):
        others, edges = EdgeMap.from_orientation(sum_of_others, ignore), EdgeMap.from_orientation(orientation, ignore)
        movement = estimate_movement(others, edges, fields[0].frame_size)
        yield others, edges.undo_shift(movement), movement


def compute_displacement(movement: Movement | None) -> float:
    """Returns how far `movement` carries the image's border, as a fraction of its side."""
    if movement is None:
        return 0.0
    return hypot(movement.x, movement.y, radians(movement.degrees) / 2, (movement.zoom - 1) / 2)


def _warp_field(orientation: Floats, degrees: float, zoom: float, aspect_ratio: float) -> NDArray[np.complex64]:
    """Returns the field of the image rotated clockwise by `degrees` and scaled by `zoom` about its centre."""
    angle, cell_aspect = radians(degrees), aspect_ratio * ROW_COUNT / COLUMN_COUNT
    linear = zoom * np.array([[cos(angle), -sin(angle) / cell_aspect], [sin(angle) * cell_aspect, cos(angle)]])
    centre = np.array([COLUMN_COUNT - 1, ROW_COUNT - 1]) / 2
    warped = cv2.warpAffine(orientation, np.c_[linear, centre - linear @ centre], (COLUMN_COUNT, ROW_COUNT))
    return np.asarray(warped.view(np.complex64)[..., 0] * np.complex64(np.exp(2j * angle)))
