"""Conversions between RGB and luma or chroma. Grayscale images have zero chroma."""

from functools import cache

import torch
from torch import Tensor

RGB_TO_LUMA = torch.tensor([[0.299], [0.587], [0.114]])  # (3, 1): ITU-R 601, as in Pillow and OpenCV
RGB_TO_CHROMA = torch.tensor([[1.0, 0.5], [-1.0, 0.5], [0.0, -1.0]])  # (3, 2): red minus green, yellow minus blue


def to_luma(images: Tensor) -> Tensor:
    """Convert (N, H, W, C) to (N, H, W, 1)."""
    return images if images.shape[3] == 1 else images @ _get_luma_weights(images.device)


def convert_channels(images: Tensor, channel_count: int) -> Tensor:
    """Convert (N, H, W, C) to (N, H, W, channel_count), where `channel_count` is 1 or 3."""
    return to_luma(images) if channel_count == 1 else images.expand(-1, -1, -1, channel_count)


@cache
def _get_luma_weights(device: torch.device) -> Tensor:
    """Cached because a host-to-device copy synchronizes, which is not allowed while a CUDA graph is captured."""
    return RGB_TO_LUMA.to(device)
