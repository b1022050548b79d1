"""The input size and pixel normalization that a model expects."""

from pathlib import Path
from typing import Final, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.models.vit.image_processing_pil_vit import ViTImageProcessorPil

from typica_models.backbones.names import BackboneError
from typica_models.backbones.resampling import resample_image
from typica_models.images import Frames, Pixels, Size, stack_frames

DEFAULT_SIZE: Final = (224, 224)
IMAGENET_STATISTICS: Final = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
# The first four colors determine an affine map, and the last one verifies it.
PROBE_COLORS: Final = ((0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (40, 120, 200))


class Preprocessing(NamedTuple):
    """Images are resized whole and never cropped, so that a change at the border is detected too."""

    size: Size
    matrix: Tensor  # (3, 3): the model's input is `rgb @ matrix + offset`, for `rgb` in 0..255
    offset: Tensor  # (3,)
    is_bicubic: bool = True

    def resize_frames(self, frames: Frames) -> Pixels:
        resampled = [resample_image(frame, self.size) for frame in frames] if self.is_bicubic else frames
        return stack_frames(resampled, self.size)

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Convert uint8 (N, H, W, 1 or 3) to float32 (N, 3, H, W)."""
        rgb = pixels.expand(-1, -1, -1, 3).float()
        return (rgb @ self.matrix.to(pixels.device) + self.offset.to(pixels.device)).permute(0, 3, 1, 2)


def has_processor_config(directory: Path) -> bool:
    return any(directory.glob("*processor_config.json"))


def load_preprocessing(directory: Path, config: PreTrainedConfig) -> Preprocessing:
    """Infer the preprocessing by running the model's processor on solid colors, which covers its flags and defaults."""
    if not has_processor_config(directory):
        side = getattr(config, "image_size", DEFAULT_SIZE)
        return build_standardization((side, side) if isinstance(side, int) else (side[0], side[1]), IMAGENET_STATISTICS)
    if config.model_type.startswith("dinov3_"):  # its own processor needs torchvision, and ViT's has the same options
        processor = ViTImageProcessorPil.from_pretrained(directory)
    else:
        processor = AutoImageProcessor.from_pretrained(directory, backend="pil", trust_remote_code=False)
    probes = [Image.new("RGB", DEFAULT_SIZE, color) for color in PROBE_COLORS]
    outputs = np.asarray(processor(images=probes, return_tensors="np")["pixel_values"], np.float32)
    if outputs.ndim != 4 or outputs.shape[1] != 3:
        raise BackboneError(f"its processor returns shape {outputs.shape}, not (N, 3, H, W)")
    center_pixels = torch.tensor(outputs[:, :, outputs.shape[2] // 2, outputs.shape[3] // 2])  # (5, 3)
    matrix, offset = (center_pixels[1:4] - center_pixels[0]) / 255, center_pixels[0]
    if not torch.allclose(torch.tensor(PROBE_COLORS[4]).float() @ matrix + offset, center_pixels[4], atol=1e-3):
        raise BackboneError("its processor does not apply an affine map to pixel values")
    return Preprocessing((outputs.shape[2], outputs.shape[3]), matrix, offset)


def build_standardization(size: Size, statistics: dict[str, tuple[float, float, float]]) -> Preprocessing:
    """Return the preprocessing that standardizes by `statistics["image_mean"]` and `statistics["image_std"]`."""
    mean, std = (torch.tensor(statistics[key]).expand(3) for key in ("image_mean", "image_std"))
    return Preprocessing(size, torch.diag(1 / (255 * std)), -mean / std)
