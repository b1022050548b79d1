"""The memory bank of one product's normal patches."""

from typing import Final, Self

import torch
from torch import Tensor

from typica_models.inspection.appearance import MAX_APPEARANCE_BYTES, AppearanceModel, get_expected_layouts
from typica_models.inspection.calibration import Float64Array, ScoreCalibration
from typica_models.inspection.part_window import PartWindow
from typica_models.inspection.patches import PatchFeatures
from typica_models.inspection.whitening import Whitening
from typica_models.neighbors.index import NearestNeighborIndex
from typica_models.snapshots import deserialize_snapshot, serialize_snapshot

MAX_SNAPSHOT_BYTES: Final = 4_000_000
OVERHEAD_BYTES: Final = 40_000  # for the mean, the scales, the calibration distances and the header
MAX_CALIBRATION_COUNT: Final = 1024  # the latest images whose log distances are kept
MAX_TENSOR_VALUE: Final = 1e9  # in an imported bank: far above any real one, and too small for distances to overflow
APPROVED_PATCH_WEIGHT: Final = 2  # on squared distances to an approved patch, so that it matches only close copies
# Of the log distances. Under it the threshold is so close to the median that a reflection on a good part exceeds it.
MIN_SURFACE_STD: Final = 0.06
OPTIONAL_LAYOUTS: Final = {"window": ((6,), torch.float64), "max_offset": ((), torch.float32)}


class MemoryBank:
    """Immutable and thread-safe.

    The squared distance to `patches[i]` is clamped to at least `floors[i]`, that patch's own distance to other training
    images. So a defect that entered the bank from one image scores as high as it would have without it.
    """

    def __init__(
        self,
        whitening: Whitening,
        patches: Tensor,
        floors: Tensor,
        log_distances: Float64Array,
        appearance: AppearanceModel | None = None,
        window: PartWindow | None = None,
    ) -> None:
        self.appearance = appearance  # None for a bank of few images, or one that was stored without it
        self.window = window  # to which images are cropped; None if they are inspected whole
        self.whitening = whitening
        self.patches = patches  # (K, whitened dimension)
        self.floors = floors.bfloat16()  # (K,); 0 for the patches of images that a user approved
        self.log_distances = log_distances[-MAX_CALIBRATION_COUNT:]  # of the training images, each held out
        median, std = ScoreCalibration.fit(self.log_distances)
        # A bank of an earlier release has no appearance model, and must score as it did.
        self.calibration = ScoreCalibration(median, max(std, MIN_SURFACE_STD) if appearance else std)
        self._index = NearestNeighborIndex(patches, torch.where(self.floors == 0, APPROVED_PATCH_WEIGHT, 1))
        self._min_floor = torch.where(self.floors == 0, torch.inf, self.floors).min()

    def replace_patches(self, patches: Tensor, floors: Tensor, log_distances: Float64Array) -> MemoryBank:
        return MemoryBank(self.whitening, patches, floors, log_distances, self.appearance, self.window)

    def compute_distances(self, whitened_patches: Tensor) -> Tensor:
        """Return (P,) on the device: the squared distance from each of `whitened_patches` to the bank."""
        return self._index.find_nearest_distances(whitened_patches, self.floors)

    def compute_evidence(self, features: PatchFeatures) -> Tensor:
        """Return (N, kinds, P) squared distances of a batch: to the bank, then by layout and color if they apply."""
        whitened = self.whitening.transform_patches(self.whitening.remove_offsets(features.vectors).flatten(0, 1))
        distances = self.compute_distances(whitened).view(len(features.vectors), 1, features.vectors.shape[1])
        if self.appearance is None or features.colors is None or not features.mask.any():
            return distances
        appearance_distances = self.appearance.compute_distances(
            features, torch.unflatten(whitened, 0, (len(distances), -1))
        )
        # Only an approved patch can be nearer than every floor, and a user has overruled all evidence against it.
        return torch.cat([distances, appearance_distances * (distances >= self._min_floor)], 1)

    def to_bytes(self) -> bytes:
        mean, directions, scales, max_offset = self.whitening
        tensors = {"bank": self.patches, "floors": self.floors, "levels": torch.tensor(self.log_distances)}
        tensors |= {"mean": mean, "directions": directions, "scales": scales, "max_offset": max_offset}
        if self.appearance:
            tensors |= self.appearance.to_tensors()
        if self.window:
            tensors["window"] = torch.tensor(self.window.to_values(), dtype=torch.float64)
        return serialize_snapshot("patches", {}, tensors)

    @classmethod
    def from_bytes(cls, blob: bytes, device: str = "cpu") -> Self:
        _, stored = deserialize_snapshot("patches", blob)
        tensors = {name: tensor.to(device) for name, tensor in ({"max_offset": torch.zeros(())} | stored).items()}
        return cls(
            Whitening(*(tensors[name] for name in Whitening._fields)),
            tensors["bank"],
            tensors["floors"],
            stored["levels"].numpy(),
            AppearanceModel.from_tensors(tensors) if "brightness" in stored else None,
            PartWindow.from_values(stored["window"].tolist()) if "window" in stored else None,
        )


def validate_bank_snapshot(blob: bytes, patch_dimension: int) -> None:
    """Raise ValueError unless `blob` is a memory bank that can score patches of `patch_dimension`."""
    if len(blob) > MAX_SNAPSHOT_BYTES:
        raise ValueError(f"the memory bank has {len(blob):,} bytes, and the limit is {MAX_SNAPSHOT_BYTES:,}")
    try:
        _, tensors = deserialize_snapshot("patches", blob)
        (patch_count, column_count), (image_count,) = tensors["bank"].shape, tensors["levels"].shape
        expected_layouts = get_expected_layouts(tensors, column_count) if "brightness" in tensors else {}
    except (IndexError, KeyError, TypeError) as error:
        raise ValueError(f"not a memory bank: {error!r}") from error
    expected_layouts |= {
        "bank": ((patch_count, column_count), torch.bfloat16),
        "floors": ((patch_count,), torch.bfloat16),
        "levels": ((image_count,), torch.float64),
        "mean": ((patch_dimension,), torch.float32),
        "directions": ((patch_dimension, column_count - 1), torch.bfloat16),
        "scales": ((column_count,), torch.float32),
    }
    expected_layouts |= {name: layout for name, layout in OPTIONAL_LAYOUTS.items() if name in tensors}
    layouts = {name: (tuple(tensor.shape), tensor.dtype) for name, tensor in tensors.items()}
    if layouts != expected_layouts or min(patch_count, column_count, image_count) < 2:
        raise ValueError(f"the memory bank's tensors do not have the shapes for patches of dimension {patch_dimension}")
    if not all((tensor.abs() <= MAX_TENSOR_VALUE).all() for tensor in tensors.values()):
        raise ValueError("the memory bank has values that are not finite, or out of range")
    if "window" in tensors:
        PartWindow.from_values(tensors["window"].tolist())


def compute_bank_capacity(whitening: Whitening) -> int:
    """Return the largest patch count that keeps a bank with `whitening` within `MAX_SNAPSHOT_BYTES`."""
    bytes_per_patch = 2 * (len(whitening.scales) + 1)  # a vector and its floor, in bfloat16
    return (MAX_SNAPSHOT_BYTES - OVERHEAD_BYTES - MAX_APPEARANCE_BYTES - whitening.directions.nbytes) // bytes_per_patch
