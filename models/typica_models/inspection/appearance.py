"""The evidence that complements a memory bank's: a product's layout and colors. It needs no pass of the backbone."""

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from typica_models.images import Size
from typica_models.inspection.calibration import (
    OUTLIER_Z_SCORE,
    Float64Array,
    ScoreCalibration,
    align_augmented_distances,
    compute_image_log_distance,
)
from typica_models.inspection.color_model import COLOR_DIMENSION, CORESET_SIZE, ColorModel, describe_colors
from typica_models.inspection.layout_model import (
    FACTOR_COUNT,
    MAX_ZONE_COUNT,
    LayoutModel,
    Zones,
    compute_pooling_weights,
    compute_zone_grid,
    pool_zones,
)
from typica_models.inspection.patches import CELLS_PER_PATCH_SIDE, PatchFeatures
from typica_models.inspection.screening import Screening

MIN_APPEARANCE_IMAGES: Final = 16  # normal ones; with fewer, neither model can be calibrated
MIN_FOLD_IMAGES: Final = 8
BLACK_LEVEL: Final = 8.0  # of 255, added to a brightness, so that the gain of a nearly black image stays bounded
MAX_APPEARANCE_BYTES: Final = 420_000  # of the result of `to_tensors`


class _CalibrationConfig(NamedTuple):
    prior_std: float  # of the log distances, toward which the estimate is shrunk
    min_std: float  # of the log distances: about as much as they change between two fits
    small_sample_count: int  # a std from N images is multiplied by 1 + this / N


# For the layout and the colors. A few images cannot show how heavy the tail of the extreme colors is.
CALIBRATION_CONFIGS: Final = (_CalibrationConfig(0.12, 0.08, 0), _CalibrationConfig(0.25, 0.15, 12))


class _Description(NamedTuple):
    zones: Zones
    colors: Tensor  # from `describe_colors`
    zone_indices: Tensor  # (P,): the zone of each patch


class AppearanceModel(NamedTuple):
    brightness: Tensor  # (zone rows, zone columns): the training images' mean, from which an image's gain is estimated
    layout: LayoutModel
    color: ColorModel
    calibrations: tuple[ScoreCalibration, ...]  # of the layout and the colors

    @classmethod
    def fit(
        cls,
        images: Sequence[PatchFeatures],
        whitened_images: Sequence[Tensor],
        screening: Screening,
        folds: Sequence[NDArray[np.intp]],
        is_augmented: NDArray[np.bool_],
    ) -> Self:
        """Fit to the images that `screening` passed, and calibrate by cross-validation on `folds` of all `images`."""
        zone_grid = compute_zone_grid(_get_patch_grid(images[0]))
        brightness = _compute_mean_brightness([images[index] for index in screening.normal_indices], zone_grid)
        descriptions = [
            _describe_images(image.add_batch_axis(), whitened[None], brightness)
            for image, whitened in zip(images, whitened_images, strict=True)
        ]

        def fit_models(indices: Sequence[int]) -> AppearanceModel:
            zones = Zones(*map(torch.cat, zip(*(descriptions[index].zones for index in indices), strict=True)))
            color = ColorModel.fit([descriptions[index].colors[0] for index in indices])
            return cls(brightness, LayoutModel.fit(zones), color, ())

        log_distances = np.empty((len(CALIBRATION_CONFIGS), len(images)))
        for fold in folds:
            model = fit_models(screening.exclude_fold(fold, MIN_FOLD_IMAGES).normal_indices)
            distances = [model._compute_distances(descriptions[index])[0].cpu().numpy() for index in fold]
            log_distances[:, fold] = np.transpose([list(map(compute_image_log_distance, rows)) for rows in distances])
        aligned = [align_augmented_distances(row, is_augmented) for row in log_distances]
        calibrations = tuple(map(_fit_calibration, aligned, CALIBRATION_CONFIGS, strict=True))
        # Screening sees patches only, so it passes a logical defect.
        limits = np.array([[median + OUTLIER_Z_SCORE * std] for median, std in calibrations])
        is_outlier = (log_distances >= limits).any(0)
        inliers = [index for index in screening.normal_indices if not is_outlier[index]]
        model = fit_models(inliers if len(inliers) >= MIN_FOLD_IMAGES else screening.normal_indices)
        return cls.from_tensors(model._replace(calibrations=calibrations).to_tensors())  # rounded as when it is stored

    def compute_distances(self, features: PatchFeatures, whitened_patches: Tensor) -> Tensor:
        """Return (N, 2, P) squared distances, by layout and by color, for a batch and its `whitened_patches`."""
        return self._compute_distances(_describe_images(features, whitened_patches, self.brightness))

    def _compute_distances(self, description: _Description) -> Tensor:
        layout_distances = self.layout.compute_distances(description.zones)[:, description.zone_indices]
        return torch.stack([layout_distances, self.color.compute_distances(description.colors)], 1)

    def to_tensors(self) -> dict[str, Tensor]:
        layout = self.layout._replace(
            coefficients=self.layout.coefficients.bfloat16(),
            residual_whitening=self.layout.residual_whitening.bfloat16(),
        )
        return {
            "brightness": self.brightness,
            "calibrations": torch.tensor(self.calibrations),
            **{f"layout.{name}": tensor for name, tensor in layout._asdict().items()},
            **{f"color.{name}": tensor for name, tensor in self.color._asdict().items()},
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(
            tensors["brightness"],
            LayoutModel(*(tensors[f"layout.{name}"].float() for name in LayoutModel._fields)),
            ColorModel(*(tensors[f"color.{name}"] for name in ColorModel._fields)),
            tuple(ScoreCalibration(*row) for row in tensors["calibrations"].tolist()),
        )


def get_expected_layouts(
    tensors: Mapping[str, Tensor], dimension: int
) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    """Return the shape and dtype that each of an imported model's `tensors` must have, for patches of `dimension`."""
    (row_count, column_count), (color_count,) = tensors["brightness"].shape, tensors["color.floors"].shape
    zone_count = row_count * column_count
    if not (0 < zone_count <= MAX_ZONE_COUNT and 0 < color_count <= CORESET_SIZE):
        raise ValueError(f"the appearance model has {zone_count} zones and {color_count} colors")
    if not (tensors["calibrations"][..., -1] > 0).all() or (tensors["brightness"] < 0).any():
        raise ValueError("the appearance model has a std or a brightness that is out of range")
    factor_count = min(FACTOR_COUNT, 3 * zone_count)
    return {
        "brightness": ((row_count, column_count), torch.float32),
        "calibrations": ((len(CALIBRATION_CONFIGS), 2), torch.float32),
        "layout.color_means": ((zone_count, 3), torch.float32),
        "layout.color_directions": ((factor_count, 3 * zone_count), torch.float32),
        "layout.factor_scales": ((factor_count,), torch.float32),
        "layout.coefficients": ((1 + factor_count, zone_count, dimension - 1), torch.bfloat16),
        "layout.residual_whitening": ((dimension - 1, dimension - 1), torch.bfloat16),
        "layout.zone_weights": ((zone_count,), torch.float32),
        "color.vectors": ((color_count, COLOR_DIMENSION), torch.float32),
        "color.floors": ((color_count,), torch.float32),
    }


def _fit_calibration(log_distances: Float64Array, config: _CalibrationConfig) -> ScoreCalibration:
    median, std = ScoreCalibration.fit(log_distances, config.prior_std)
    return ScoreCalibration(median, max(std, config.min_std) * (1 + config.small_sample_count / len(log_distances)))


def _get_patch_grid(features: PatchFeatures) -> Size:
    return features.mask.shape[0], features.mask.shape[1]


def _get_weights(features: PatchFeatures, zone_grid: Size) -> Tensor:
    """Return the pooling weights (Z, P) of the patches that are not ignored."""
    weights = compute_pooling_weights(_get_patch_grid(features), zone_grid)
    return torch.tensor(weights[:, features.mask.ravel()], device=features.vectors.device)


def _get_patch_colors(features: PatchFeatures) -> tuple[Tensor, Tensor]:
    """Return the colors (N, P, 3) of a batch's patches that are not ignored, and their indices (P,) in the grid."""
    assert features.colors is not None
    indices = torch.tensor(np.flatnonzero(features.mask), device=features.vectors.device)
    return functional.avg_pool2d(features.colors, CELLS_PER_PATCH_SIDE).flatten(2).mT[:, indices], indices


def _compute_mean_brightness(images: Sequence[PatchFeatures], zone_grid: Size) -> Tensor:
    sums, coverages = [], []
    for image in images:
        weights = _get_weights(image, zone_grid)
        sums.append(weights @ _get_patch_colors(image.add_batch_axis())[0][0, :, 0])
        coverages.append(weights.sum(1))
    return (torch.stack(sums).sum(0) / torch.stack(coverages).sum(0).clamp(min=1e-6)).view(zone_grid)


def _describe_images(features: PatchFeatures, whitened_patches: Tensor, brightness: Tensor) -> _Description:
    """Colors are divided by each image's gain, so that exposure does not matter, whichever patches are ignored."""
    assert features.colors is not None
    weights = _get_weights(features, (brightness.shape[0], brightness.shape[1]))
    patch_colors, visible_indices = _get_patch_colors(features)
    zone_indices = weights.argmax(0)
    expected_level = (brightness.flatten() @ weights).sum() / weights.sum()
    levels = (patch_colors[..., 0] @ weights.sum(0)) / weights.sum()
    scales = (expected_level + BLACK_LEVEL) / (levels + BLACK_LEVEL) / (brightness.mean() + BLACK_LEVEL)
    zones = pool_zones(whitened_patches[..., :-1], patch_colors * scales[:, None, None], weights)
    colors = describe_colors(features.colors * scales[:, None, None, None], visible_indices)
    return _Description(zones, colors, zone_indices)
