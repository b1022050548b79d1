"""Loss terms. Each is per image, in nats where it has a unit.

Pixel terms take (N, H, W, C) tensors. They are summed over pixels and averaged over channels, so that a grayscale image
has the same weight as its RGB copy.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from typica_models.learning.vae import Posterior


def compute_cross_entropy(logits: Tensor, images: Tensor) -> Tensor:
    shape = (*logits.shape[:3], max(logits.shape[3], images.shape[3]))
    logits, images = logits.expand(shape), images.expand(shape)
    return F.binary_cross_entropy_with_logits(logits, images, reduction="none").sum((1, 2)).mean(1)


def compute_cross_entropy_surrogate(logits: Tensor, images: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Return a scalar with the gradient of `(weights * compute_cross_entropy(...)).sum()`, but not its value.

    Training needs only the gradient, which involves no logarithm and so takes a quarter of the time.
    """
    scale = weights.view(-1, 1, 1, 1) if isinstance(weights, Tensor) else weights
    gradient = logits.detach().sigmoid().sub_(images).mul_(scale / logits.shape[3])
    return torch.dot(logits.flatten(), gradient.flatten())


def compute_squared_error(logits: Tensor, images: Tensor) -> Tensor:
    return (logits.sigmoid() - images).square().flatten(1).sum(1) / logits.shape[3]


def compute_kl_from_prior(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Return KL(N(mean, variance) ‖ N(0, I)), summed over the last axis."""
    return (mean.square() + log_variance.exp() - log_variance - 1).sum(-1) / 2


def compute_posterior_difference(posterior: Posterior, reference: Posterior) -> Tensor:
    """Return (N, 2Z) vectors whose norms are the 2-Wasserstein distances between `posterior` and `reference`."""
    std_difference = (posterior.log_variance / 2).exp() - (reference.log_variance / 2).exp()
    return torch.cat([posterior.mean - reference.mean, std_difference], 1)
