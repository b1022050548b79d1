"""Phase correlation of structure tensor fields, which tells whether two show the same scene, and at what pose.

The spectra are whitened, so unrelated fields peak at about 0.1 whatever they show, even if both have long straight
edges. The rows in which cameras draw their clocks are left out, since every view of a camera shares those.
"""

from math import log
from typing import Any, Final, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.edges import EdgeMap
from typica_models.detection.camera.structure_tensor import COLUMN_COUNT, LOCAL_KERNEL, ROW_COUNT
from typica_models.detection.layout import Floats
from typica_models.images import Polygons
from typica_models.verdict import Movement

type Spectrum = NDArray[np.complex64]

_INNER_ROWS: Final = slice(ROW_COUNT // 8, ROW_COUNT - ROW_COUNT // 8)
_INNER_SHAPE: Final = _INNER_ROWS.stop - _INNER_ROWS.start, COLUMN_COUNT
_LOCAL_SHAPE: Final = 36, 60  # padded for shifts of up to 12 cells
_GLOBAL_SHAPE: Final = 2 * _INNER_SHAPE[0], 2 * _INNER_SHAPE[1]  # padded for any shift


class Peak(NamedTuple):
    correlation: float
    row_shift: int  # of the observed field, in cells
    column_shift: int


def compute_spectrum(orientation: NDArray[Any], ignore: Polygons) -> Spectrum:
    """Returns the input of `find_peak`."""
    return _whiten_field(_crop_field(orientation, ignore), _LOCAL_SHAPE)


def find_peak(reference: Spectrum, observed: Spectrum, max_shift_cells: int) -> Peak:
    """Returns the highest correlation among the shifts of up to `max_shift_cells` along each axis."""
    shifts = np.arange(-max_shift_cells, max_shift_cells + 1)
    correlations = _correlate_spectra(reference, observed)[np.ix_(shifts, shifts)]
    row, column = np.unravel_index(correlations.argmax(), correlations.shape)
    return Peak(float(correlations[row, column]), int(shifts[row]), int(shifts[column]))


def compute_inner_correlation(reference: EdgeMap, observed: EdgeMap) -> float:
    """Returns the correlation of the high-pass bands without the clock's rows, with no alignment or whitening."""
    first, second = reference.bands[0, _INNER_ROWS], observed.bands[0, _INNER_ROWS]
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def estimate_large_movement(reference: NDArray[Any], observed: NDArray[Any], ignore: Polygons) -> Movement | None:
    """Returns the pan and zoom between two orientation fields, or None if they overlap at none. Takes about 30 ms."""
    fields = _crop_field(reference, ignore), _crop_field(observed, ignore)
    spectra = [_whiten_field(field, _GLOBAL_SHAPE) for field in fields]
    step_count = round(log(CAMERA.max_zoom, CAMERA.zoom_step))
    best_correlation, movement = CAMERA.min_large_movement_correlation, None
    for zoom in (CAMERA.zoom_step ** np.arange(-step_count, step_count + 1)).tolist():
        # The field that shows less of the scene is reduced to the scale of the other.
        narrow, scale = (1, 1 / zoom) if zoom >= 1 else (0, zoom)
        reduced = np.asarray(
            cv2.resize(fields[narrow], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.float32
        )
        correlations = _correlate_spectra(_whiten_field(reduced, _GLOBAL_SHAPE), spectra[1 - narrow])
        if correlations.max() > best_correlation:
            best_correlation, shape = float(correlations.max()), np.array(_INNER_SHAPE)
            corner = (np.array(np.unravel_index(correlations.argmax(), _GLOBAL_SHAPE)) + shape) % _GLOBAL_SHAPE - shape
            centre = corner + (reduced.shape[:2] - shape) / 2  # of the narrow field, from the centre of the wide one
            shift_y, shift_x = (centre * (-zoom if narrow else 1) / (ROW_COUNT, COLUMN_COUNT) + 0.0).tolist()
            movement = Movement(round(shift_x, 3), round(shift_y, 3), 0, round(zoom, 2))
    return movement


def _crop_field(orientation: NDArray[Any], ignore: Polygons) -> Floats:
    return EdgeMap.from_orientation(orientation, ignore).bands[1, _INNER_ROWS]


def _whiten_field(field: Floats, padded_shape: tuple[int, int]) -> Spectrum:
    """Returns the spectrum of the high-pass band of `field`, divided by its local amplitude, with unit norm."""
    high_pass = np.asarray(field - cv2.blur(field, LOCAL_KERNEL), np.float32)
    spectrum = np.fft.fft2(high_pass.view(np.complex64)[..., 0], padded_shape)
    power = cv2.blur(np.abs(spectrum) ** 2, (3, 3))
    spectrum /= np.sqrt(power + CAMERA.whitening_floor * power.mean() + 1e-9)
    return np.asarray(spectrum / (np.linalg.norm(spectrum) + 1e-9), np.complex64)


def _correlate_spectra(reference: Spectrum, observed: Spectrum) -> Floats:
    """Returns the correlation at each shift of `observed`. Negative shifts wrap around."""
    return np.asarray(np.fft.ifft2(np.conj(reference) * observed, norm="forward").real)
