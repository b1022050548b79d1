"""PCA whitening of one product's patch features."""

from collections.abc import Sequence
from typing import Final, NamedTuple, Self

import torch
from torch import Tensor

from typica_models.devices import get_matmul_dtype
from typica_models.neighbors.index import EXTRA_COLUMN_COUNT
from typica_models.parallel import map_in_parallel

# With more dimensions the noise of minor components masks defects; with fewer, fine defects are lost.
WHITENED_DIMENSION: Final = 256 - EXTRA_COLUMN_COUNT
COVARIANCE_TASK_COUNT: Final = 4  # parallel partial sums, each of which allocates a (D, D) matrix
VARIANCE_RIDGE: Final = 0.01  # of the mean variance, added to each: bounds the gain of components that never vary
MAX_OFFSET_RATIO: Final = 1.5  # of the largest offset that is removed from an image to the training images' median


class Whitening(NamedTuple):
    """Maps a patch to its K principal components at unit variance, followed by the norm of the residual.

    The residual is what reveals a defect that is unlike anything on a normal part.

    An image's offset is its mean patch less the product's. It comes from the lot, the light and the focus, and would
    add to every patch's distance, so it is removed first, up to `max_offset`. The excess stays, so a part that differs
    all over still fails.
    """

    mean: Tensor  # (D,)
    directions: Tensor  # (D, K), orthonormal columns
    scales: Tensor  # (K + 1,)
    max_offset: Tensor  # (): a norm; 0 in a bank that was stored without it

    @classmethod
    def fit(cls, images: Sequence[Tensor]) -> Self:
        """Fit to `images`, each a (P, D) tensor of patch features."""
        dtype, patch_count = get_matmul_dtype(images[0].device), sum(map(len, images))
        image_means = torch.stack([image.float().mean(0) for image in images]).nan_to_num()
        mean = image_means.mean(0)
        max_offset = MAX_OFFSET_RATIO * (image_means - mean).square().sum(1).sqrt().median()

        def compute_scatter(chunk: Sequence[Tensor]) -> Tensor:
            total = torch.zeros(len(mean), len(mean), device=mean.device)
            for image in chunk:  # the products' rounding errors average out in their sum
                centered = (_remove_offsets(image, mean, max_offset) - mean).to(dtype)
                total += centered.T @ centered
            return total

        chunks = [images[start::COVARIANCE_TASK_COUNT] for start in range(COVARIANCE_TASK_COUNT)]
        scatter = torch.stack(map_in_parallel(compute_scatter, chunks, mean.device)).sum(0)  # (D, D)
        variances, directions = torch.linalg.eigh(scatter / patch_count)
        component_count = min(WHITENED_DIMENSION - 1, len(mean) - 1)
        variances = variances.flip(0)[:component_count].clamp(min=0)
        directions = directions.flip(1)[:, :component_count]
        scales = (variances + VARIANCE_RIDGE * variances.mean() + 1e-7).rsqrt()
        return cls(mean, directions.bfloat16().contiguous(), torch.cat([scales, scales[-1:]]), max_offset)

    def remove_offsets(self, images: Tensor) -> Tensor:
        """Return `images` (..., P, D) as float32, each without its offset."""
        return _remove_offsets(images, self.mean, self.max_offset)

    def transform_patches(self, patches: Tensor) -> Tensor:
        """Map `patches` (P, D), from `remove_offsets`, to bfloat16 (P, K + 1)."""
        dtype = get_matmul_dtype(patches.device)
        centered = patches.float() - self.mean
        components = (centered.to(dtype) @ self.directions.to(dtype)).float()
        residual_norms = (centered.square().sum(1) - components.square().sum(1)).clamp(min=0).sqrt()
        return (torch.cat([components, residual_norms[:, None]], 1) * self.scales).bfloat16()

    def transform_image(self, image: Tensor) -> Tensor:
        """Map all patches of one `image` (P, D) to bfloat16 (P, K + 1)."""
        return self.transform_patches(self.remove_offsets(image))

    def transform_images(self, images: Sequence[Tensor]) -> list[Tensor]:
        """Apply `transform_image` to each of `images`, in the shared thread pool."""
        return map_in_parallel(self.transform_image, images, self.mean.device)


def _remove_offsets(images: Tensor, mean: Tensor, max_offset: Tensor) -> Tensor:
    patches = images.float()
    offsets = patches.mean(-2, keepdim=True) - mean
    norms = offsets.square().sum(-1, keepdim=True).sqrt()
    return patches - offsets * (max_offset / norms.clamp(min=1e-6)).clamp(max=1)
