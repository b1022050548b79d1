"""Extraction of one feature vector per image patch."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, groupby
from typing import TYPE_CHECKING, Final, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from typica_models.backbones.resampling import resample_image
from typica_models.features import FeatureSpace
from typica_models.images import Pixels, Polygons, Size, compute_visibility_mask, stack_frames
from typica_models.parallel import map_in_parallel

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone

PATCH_SIDE: Final = 14  # in pixels
CELLS_PER_PATCH_SIDE: Final = 2  # colors are averaged over cells
# Fractions of the encoder's depth. Earlier layers encode texture and later ones shape; the last three add nothing.
LAYER_DEPTHS: Final = (5 / 12, 7 / 12, 9 / 12)


class PatchFeatures(NamedTuple):
    vectors: Tensor  # bfloat16: (unmasked patches, D) for one image, or (N, unmasked patches, D) for a batch
    mask: NDArray[np.bool_]  # (rows, columns): false where a patch overlaps an ignored region
    # (3, height, width) in cells, or (N, 3, height, width): brightness, red - green and yellow - blue, in levels of 255
    colors: Tensor | None = None

    def select_images(self, index: int | slice | Tensor) -> PatchFeatures:
        """Index the first axis of a batch."""
        return PatchFeatures(self.vectors[index], self.mask, None if self.colors is None else self.colors[index])

    def add_batch_axis(self) -> PatchFeatures:
        return PatchFeatures(self.vectors[None], self.mask, None if self.colors is None else self.colors[None])

    def copy_images(self) -> list[PatchFeatures]:
        """Split a batch into images that share no memory, so that keeping one does not keep the batch."""
        return [
            PatchFeatures(vectors.clone(), self.mask, None if self.colors is None else self.colors[index].clone())
            for index, vectors in enumerate(self.vectors)
        ]


def get_patch_space(backbone: Backbone) -> FeatureSpace:
    return FeatureSpace("patches", backbone.version, len(LAYER_DEPTHS) * backbone.dimension, "euclidean")


def compute_grid_size(aspect_ratio: float, resolution: float) -> Size:
    """Return a size of whole patches and about `resolution`² pixels, whose height / width is near `aspect_ratio`."""
    patch_count = max(1, (resolution / PATCH_SIDE) ** 2)
    row_count = min(max(1, round(math.sqrt(patch_count * aspect_ratio))), round(patch_count))
    column_count = min(max(1, round(math.sqrt(patch_count / aspect_ratio))), round(patch_count))
    return row_count * PATCH_SIDE, column_count * PATCH_SIDE


def resize_to_patch_grid(image: Pixels, resolution: int) -> Pixels:
    return resample_image(image, compute_grid_size(image.shape[0] / image.shape[1], resolution))


def split_into_batches(backbone: Backbone, images: Sequence[Pixels]) -> Iterator[Sequence[Pixels]]:
    """Split `images`, in order, into runs of equal size that each fit one forward pass."""
    for size, run in groupby(images, lambda image: image.shape[:2]):
        yield from batched(run, backbone.get_batch_size(size), strict=False)


@torch.inference_mode()
def extract_patch_features(backbone: Backbone, images: Sequence[Pixels], ignore: Polygons) -> PatchFeatures:
    """Return the features of one batch of equal-sized `images` from `resize_to_patch_grid`, in the calling thread."""
    height, width = images[0].shape[:2]
    grid_shape = height // PATCH_SIDE, PATCH_SIDE, width // PATCH_SIDE, PATCH_SIDE
    mask = np.asarray(compute_visibility_mask(ignore, (height, width)).reshape(grid_shape).all((1, 3)))
    pixels = stack_frames(images, (height, width))
    tokens = backbone.compute_patch_tokens(pixels, LAYER_DEPTHS, mask)
    normalized = functional.layer_norm(tokens, tokens.shape[-1:]) / math.sqrt(tokens.shape[-1])
    return PatchFeatures(
        normalized.flatten(2).nan_to_num().to(torch.bfloat16), mask, compute_cell_colors(pixels, backbone.device)
    )


def compute_cell_colors(pixels: Pixels, device: str) -> Tensor:
    """Return `PatchFeatures.colors` for `pixels` (N, H, W, 1 or 3)."""
    planes = torch.tensor(pixels, device=device).permute(0, 3, 1, 2).float()
    red, green, blue = functional.avg_pool2d(planes, PATCH_SIDE // CELLS_PER_PATCH_SIDE).expand(-1, 3, -1, -1).unbind(1)
    return torch.stack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue], 1)


def map_patch_features[Result](
    backbone: Backbone, images: Sequence[Pixels], ignore: Polygons, function: Callable[[PatchFeatures], Result]
) -> list[Result]:
    """Extract each image's features in the shared thread pool, and apply `function` to them in the same thread."""

    @torch.inference_mode()
    def process_batch(batch: Sequence[Pixels]) -> list[Result]:
        features = extract_patch_features(backbone, batch, ignore)
        return [function(features.select_images(index)) for index in range(len(batch))]

    batch_results = map_in_parallel(process_batch, split_into_batches(backbone, images), backbone.device)
    return [result for results in batch_results for result in results]
