"""What is retained of each environment after its images are deleted: a density of its latents, and residual sizes."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from typica_models.learning.layers import pad_in_place
from typica_models.neighbors.euclidean import find_nearest_indices

MAX_CLUSTERS = 16  # per environment: more give more faithful samples, and come closer to memorizing single images
IMAGES_PER_CLUSTER = 32  # a small environment gets fewer clusters, for the same reason
K_MEANS_ITERATIONS = 8  # more hardly move the means
COVARIANCE_RIDGE = 1e-3  # trades coverage around an environment of very few images against blur in its samples


class LatentMixture(nn.Module):
    """A Gaussian mixture with a tied covariance for each slot. It samples replay latents and infers environments."""

    cluster_weights: Tensor  # (slots, MAX_CLUSTERS); zero for unused clusters
    cluster_means: Tensor  # (slots, MAX_CLUSTERS, Z)
    cholesky_factors: Tensor  # (slots, Z, Z), lower triangular, of the covariance
    residual_rms: Tensor  # (slots, input_dimension): of the encoder's inputs, between images and their reconstructions

    def __init__(self, latent_dimension: int, input_dimension: int) -> None:
        super().__init__()
        self.register_buffer("cluster_weights", torch.zeros(0, MAX_CLUSTERS))
        self.register_buffer("cluster_means", torch.zeros(0, MAX_CLUSTERS, latent_dimension))
        self.register_buffer("cholesky_factors", torch.zeros(0, latent_dimension, latent_dimension))
        self.register_buffer("residual_rms", torch.zeros(0, input_dimension))

    def fit(self, slot: int, z: Tensor, residual_rms: Tensor, generator: Generator) -> None:
        """Fit the mixture of `slot` to the latents `z` (N, Z) by k-means, and store its `residual_rms`."""
        for buffer in self.buffers():
            pad_in_place(buffer, (max(len(buffer), slot + 1), *buffer.shape[1:]))
        cluster_count = min(MAX_CLUSTERS, max(1, len(z) // IMAGES_PER_CLUSTER))
        means = z[torch.randperm(len(z), generator=generator, device=z.device)[:cluster_count]]
        for _ in range(K_MEANS_ITERATIONS):
            assignments = F.one_hot(find_nearest_indices(z, means), cluster_count).float()  # (N, cluster_count)
            means = assignments.T @ z / assignments.sum(0).clamp(min=1)[:, None]
        offsets = (z - assignments @ means).double()
        covariance = offsets.T @ offsets / len(z) + COVARIANCE_RIDGE * torch.eye(z.shape[1], device=z.device)
        self.cluster_weights[slot] = F.pad(assignments.mean(0), (0, MAX_CLUSTERS - cluster_count))
        self.cluster_means[slot, :cluster_count] = means
        self.cholesky_factors[slot] = torch.linalg.cholesky(covariance)
        self.residual_rms[slot, : len(residual_rms)] = residual_rms

    def sample_latents(self, slot: int, count: int, generator: Generator) -> Tensor:
        """Return (count, Z) samples of the mixture of `slot`."""
        weights, factor = self.cluster_weights[slot], self.cholesky_factors[slot]
        clusters = torch.multinomial(weights, max(1, count), replacement=True, generator=generator)[:count]
        noise = torch.randn(count, len(factor), generator=generator, device=factor.device)
        return self.cluster_means[slot, clusters] + noise @ factor.T

    def compute_log_density(self, z: Tensor) -> Tensor:
        """Return (N, slots) log densities of `z` (N, Z), up to a constant."""
        columns = []
        for weights, means, factor in zip(self.cluster_weights, self.cluster_means, self.cholesky_factors, strict=True):
            whitened = torch.linalg.solve_triangular(factor, torch.cat([z, means]).T, upper=False).T
            distances = torch.cdist(whitened[: len(z)], whitened[len(z) :])  # (N, MAX_CLUSTERS), Mahalanobis
            columns.append((weights.log() - distances.square() / 2).logsumexp(1) - factor.diagonal().log().sum())
        return torch.stack(columns, 1)
