"""The few patches that are stored of an image that a user accepted as good or taught as a defect.

They are stored without their image's offset but before whitening, so that they still apply after their product's
memory bank has been rebuilt.
"""

from typing import Final

import numpy as np
import torch
from torch import Tensor

from typica_models.inspection.evidence import compute_patch_log_distances
from typica_models.inspection.memory_bank import MemoryBank
from typica_models.inspection.patches import PatchFeatures

MIN_STORED_PATCHES: Final = 8  # of an image, the most anomalous ones
MAX_UNSTORED_Z_SCORE: Final = 1.0  # under the bank's calibration: an accepted image then scores at most about 0.4
MAX_CODE: Final = 127  # of int8
MAX_STEP: Final = 1.0  # between codes. A patch's features have a norm of about 2, so a real step is far smaller


@torch.inference_mode()
def select_feedback_patches(bank: MemoryBank, image: PatchFeatures, *, is_defect: bool) -> bytes:
    """Return the encoded patches of `image` that feedback needs, most anomalous under `bank` first."""
    distances = bank.compute_evidence(image.add_batch_axis())[0].cpu().numpy()
    log_distances = compute_patch_log_distances(bank, distances).max(0)
    max_log_distance = bank.calibration.median + MAX_UNSTORED_Z_SCORE * bank.calibration.std
    anomalous_count = 0 if is_defect else int((log_distances > max_log_distance).sum())
    indices = np.argsort(-log_distances, kind="stable")[: max(MIN_STORED_PATCHES, anomalous_count)]
    patches = bank.whitening.remove_offsets(image.vectors)[indices.tolist()].cpu().numpy()
    rows = np.empty(len(patches), _get_row_dtype(patches.shape[1]))
    rows["step"] = np.maximum(np.abs(patches).max(1), 1e-6) / MAX_CODE
    rows["codes"] = np.rint(patches / rows["step"][:, None])
    return rows.tobytes()


def decode_patches(data: bytes, dimension: int) -> Tensor:
    """Return float32 (K, `dimension`). Raise ValueError unless `data` is from `select_feedback_patches`."""
    dtype = _get_row_dtype(dimension)
    if not data or len(data) % dtype.itemsize:
        raise ValueError(f"{len(data)} bytes are not patches of dimension {dimension}")
    rows = np.frombuffer(data, dtype)
    if not (np.abs(rows["step"]) <= MAX_STEP).all():
        raise ValueError("a patch has values that are out of range")
    return torch.from_numpy(rows["codes"] * rows["step"][:, None])


def _get_row_dtype(dimension: int) -> np.dtype[np.void]:
    return np.dtype([("step", "<f4"), ("codes", "i1", (dimension,))])
