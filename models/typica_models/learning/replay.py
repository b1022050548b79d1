"""Generative replay for `auto`: a frozen copy of the VAE generates targets from earlier environments."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from typica_models.learning.latent_mixture import LatentMixture
from typica_models.learning.vae import Posterior, Vae

LATENT_POOL_SIZE = 32_768  # latents sampled in advance per training job: fewer save memory, but would be memorized


class ReplayBatch(NamedTuple):
    """Sampled latents, and the frozen model's outputs for them."""

    z: Tensor  # (N, Z)
    slots: Tensor  # (N,)
    images: Tensor  # (N, H, W, C), decoded from `z`
    inputs: Tensor  # (N, input_dimension): the encoder's inputs for `images`, with noise
    posterior: Posterior  # of `inputs`


class ReplaySampler:
    def __init__(
        self, vae: Vae, mixture: LatentMixture, slot_weights: Mapping[int, float], generator: Generator
    ) -> None:
        """Each slot is sampled in proportion to its entry in `slot_weights`."""
        self.frozen, self.generator = copy.deepcopy(vae), generator
        total_weight = sum(slot_weights.values())
        counts = {
            slot: max(1, round(LATENT_POOL_SIZE * weight / total_weight)) for slot, weight in slot_weights.items()
        }
        self.z = torch.cat([mixture.sample_latents(slot, count, generator) for slot, count in counts.items()])
        self.slots = torch.cat([torch.full((count,), slot, device=self.z.device) for slot, count in counts.items()])
        self.noise_std = mixture.residual_rms[:, : vae.encoder.input_dimension]

    @torch.no_grad()
    def sample_batch(self, batch_size: int) -> ReplayBatch:
        rows = torch.randint(len(self.z), (batch_size,), generator=self.generator, device=self.z.device)
        z, slots = self.z[rows], self.slots[rows]
        images = self.frozen.decoder(z, slots).sigmoid_()
        # Generated images lack the detail of real ones. Without noise to stand for it, real embeddings would drift.
        inputs = self.frozen.encoder.compute_inputs(images)
        inputs = inputs + self.noise_std[slots] * torch.randn(inputs.shape, generator=self.generator, device=z.device)
        return ReplayBatch(z, slots, images, inputs, self.frozen.encoder(inputs))
