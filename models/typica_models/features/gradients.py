"""Histograms of oriented gradients and a color thumbnail. Stored models depend on their exact values."""

import math
from collections.abc import Iterator
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from typica_models.devices import split_into_chunks, to_device, to_unit_range
from typica_models.features.color import RGB_TO_CHROMA, to_luma
from typica_models.features.space import FeatureSpace
from typica_models.images import Pixels, stack_frames

IMAGE_SIDE = 28  # in pixels, that images are resized to: trades detail against time
ORIENTATION_COUNT = 8  # bins of signed gradient direction; must be a power of two
GRADIENT_CELLS = 7  # per side of the pooling grid: trades localization against tolerance of small shifts
POOLING_SIGMA = 0.5  # standard deviation of a cell's Gaussian window, in cells
COLOR_CELLS = 4  # per side of the thumbnail, which separates images that have the same edges
COLOR_WEIGHT = 0.1  # of the thumbnail, relative to the gradients
NORM_OFFSET = 0.05  # added to the gradients' norm, so that sensor noise in a blank image is not amplified
CPU_BATCH_SIZE = 64  # small enough for temporaries to stay in the CPU cache, large enough to amortize overhead

GRADIENT_SPACE = FeatureSpace("gradients", "1", ORIENTATION_COUNT * GRADIENT_CELLS**2 + 3 * COLOR_CELLS**2, "euclidean")


def extract_gradient_features(pixels: Pixels, device: str) -> Iterator[Tensor]:
    """Yield (chunk size, GRADIENT_SPACE.dimension) vectors of about unit norm, for images of any size."""
    for chunk in split_into_chunks(stack_frames(pixels, (IMAGE_SIDE, IMAGE_SIDE))):
        batches = torch.split(to_device(chunk, device), CPU_BATCH_SIZE if device == "cpu" else len(chunk))
        yield torch.cat(
            [
                torch.cat([_compute_gradient_histograms(images), _compute_thumbnails(images)], 1)
                for images in map(to_unit_range, batches)
            ]
        )


def _compute_gradient_histograms(images: Tensor) -> Tensor:
    """Map (N, H, W, C) in 0..1 to (N, ORIENTATION_COUNT·GRADIENT_CELLS²), ordered by orientation, column, row."""
    gray = to_luma(images)[..., 0].permute(1, 2, 0).contiguous()  # (H, W, N): the batch axis vectorizes well
    dy, dx = _compute_central_differences(gray), _compute_central_differences(gray.transpose(0, 1)).transpose(0, 1)
    # Each gradient's magnitude is interpolated linearly between the two nearest orientation bins.
    bin_position = torch.atan2(dy, dx).mul_(ORIENTATION_COUNT / math.tau)[:, :, None]  # (H, W, 1, N)
    magnitude, lower_bin = dy.square().addcmul_(dx, dx).sqrt_()[:, :, None], bin_position.floor()
    upper_weight, bin_index = bin_position.sub_(lower_bin).mul_(magnitude), lower_bin.long()
    maps = gray.new_zeros(IMAGE_SIDE, IMAGE_SIDE, ORIENTATION_COUNT, len(images))
    maps.scatter_(2, bin_index.bitwise_and_(ORIENTATION_COUNT - 1), magnitude.sub_(upper_weight))
    maps.scatter_(2, bin_index.add_(1).bitwise_and_(ORIENTATION_COUNT - 1), upper_weight)
    histograms = _pool_cells(maps, GRADIENT_CELLS).sqrt_()
    return histograms.div_(histograms.norm(dim=1, keepdim=True) + NORM_OFFSET)


def _compute_thumbnails(images: Tensor) -> Tensor:
    """Map (N, H, W, C) in 0..1 to (N, 3·COLOR_CELLS²): each cell's brightness, then each cell's two chroma values."""
    pooled = _pool_cells(images.permute(1, 2, 3, 0), COLOR_CELLS)
    cells = pooled.view(len(images), images.shape[3], -1).mT.expand(-1, -1, 3)  # (N, COLOR_CELLS², 3)
    return COLOR_WEIGHT * torch.cat([cells.mean(2) - 0.5, (cells @ RGB_TO_CHROMA.to(images.device)).flatten(1)], 1)


def _compute_central_differences(gray: Tensor) -> Tensor:
    """Differentiate `gray` along its first axis, with replicate padding at both ends."""
    differences = torch.empty_like(gray)
    torch.sub(gray[2:], gray[:-2], out=differences[1:-1])
    torch.sub(gray[1 :: IMAGE_SIDE - 2], gray[:: IMAGE_SIDE - 2], out=differences[:: IMAGE_SIDE - 1])
    return differences


def _pool_cells(maps: Tensor, cell_count: int) -> Tensor:
    """Pool (H, W, P, N) to (N, P·cell_count²) with Gaussian windows."""
    weights = _build_pooling_weights(cell_count, maps.device)
    rows = (weights @ maps.reshape(IMAGE_SIDE, -1)).view(cell_count, IMAGE_SIDE, -1)
    return (weights @ rows).view(cell_count, cell_count, *maps.shape[2:]).permute(3, 2, 1, 0).flatten(1).contiguous()


@cache
def _build_pooling_weights(cell_count: int, device: torch.device) -> Tensor:
    """Return (cell_count, IMAGE_SIDE): the weight of each pixel in each cell, along one axis."""
    positions = (torch.arange(IMAGE_SIDE, device=device) + 0.5) * cell_count / IMAGE_SIDE
    offsets = positions - (torch.arange(cell_count, device=device)[:, None] + 0.5)
    return F.normalize(torch.exp(-((offsets / POOLING_SIGMA) ** 2) / 2), p=1, dim=1)
