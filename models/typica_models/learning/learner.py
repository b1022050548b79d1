"""The base class of the three methods: inference with a conditional VAE, and serialization."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor, nn

from typica_models.devices import split_into_chunks, to_device, to_unit_range
from typica_models.features import FeatureSpace
from typica_models.features.color import convert_channels
from typica_models.images import Pixels, Size
from typica_models.learning.layers import load_resized_state
from typica_models.learning.losses import compute_cross_entropy
from typica_models.learning.migrations import upgrade_learner_snapshot
from typica_models.learning.stored_names import get_stored_name
from typica_models.learning.training import Speedups
from typica_models.learning.vae import Architecture, Decoder, Posterior, Vae
from typica_models.snapshots import deserialize_snapshot, serialize_snapshot

GENERATION_BATCH_SIZE = 256  # bounds the memory of `generate_images`
MAX_RESERVOIR_IMAGES = 32_768  # more hardly lower the loss that one training job reaches
MAX_RESERVOIR_BYTES = 64_000_000  # of storage per environment, until it is learned


class Learner(ABC):
    """Images are uint8 (N, H, W, C) at the learner's `size`. C may be 1 or 3, and may differ between calls.

    Inference changes no state, so any number of threads may run it on a learner that is not training.
    """

    method: ClassVar[str]
    saved_attributes: ClassVar[tuple[str, ...]]  # JSON values that a snapshot holds besides `saved_modules`
    default_speedups: ClassVar[Speedups] = Speedups()
    latent_kl_sample_size: ClassVar[int | None] = 16  # images per batch, or None for all: trades noise against latency

    def __init__(self, size: Size, device: str, seed: int, architecture: Architecture) -> None:
        self.size, self.device, self.seed = (int(size[0]), int(size[1])), device, seed
        self.vae = Vae(self.size, architecture, self._create_generator("weights", device="cpu")).to(device)
        self.saved_modules = nn.ModuleDict({"vae": self.vae})
        self.speedups = self.default_speedups

    def to_bytes(self) -> bytes:
        """Serialize the whole state, for any device. Raises DivergenceError if a tensor is not finite."""
        values = {get_stored_name(name): getattr(self, name) for name in ("size", "seed", *self.saved_attributes)}
        tensors = {get_stored_name(key): tensor for key, tensor in self.saved_modules.state_dict().items()}
        return serialize_snapshot(self.method, values, tensors)

    @classmethod
    def create_untrained(cls, size: Size, device: str, seed: int) -> Self:
        """Call the subclass's constructor, which chooses the architecture."""
        arguments: dict[str, Any] = {"size": size, "device": device, "seed": seed}
        return cls(**arguments)

    @classmethod
    def from_bytes(cls, blob: bytes, device: str = "cpu") -> Self:
        values, tensors = deserialize_snapshot(cls.method, blob)
        upgrade_learner_snapshot(cls.method, values, tensors)
        learner = cls.create_untrained(values["size"], device, values["seed"])
        for name in cls.saved_attributes:
            setattr(learner, name, values[get_stored_name(name)])
        modules = learner.saved_modules
        load_resized_state(modules, {key: tensors[get_stored_name(key)] for key in modules.state_dict()})
        return learner

    def get_embedding_space(self, model_version: int) -> FeatureSpace:
        """Return the space of `embed`, given the `model_version` under which this learner was published."""
        return FeatureSpace(self.method, str(model_version), self.vae.latent_dimension, "euclidean")

    @torch.inference_mode()
    def embed(self, pixels: Pixels) -> NDArray[np.float32]:
        """Return (N, Z) embeddings, to be compared by Euclidean distance."""
        return self._compute_embeddings(pixels).cpu().numpy()

    @torch.inference_mode()
    def estimate_latent_kl(self, pixels: Pixels) -> float | None:
        """Return CULT's α (section 4.3) from the expected moments of sampled latents, or None for a single image."""
        if len(pixels) < 2:
            return None
        sample = subsample_evenly(pixels, self.latent_kl_sample_size or len(pixels))
        posteriors = [self.vae.encode(images)[:2] for images in self._iterate_chunks(sample)]
        means, log_variances = (torch.cat(chunks).cpu().numpy() for chunks in zip(*posteriors, strict=True))
        variance_of_means = means.var(0, ddof=1)
        variance = variance_of_means + np.exp(log_variances).mean(0)
        alpha = (means.mean(0) ** 2 + variance - np.log(variance) - 1).sum() / 2
        # Twice the bias that the noise in the sample's mean and variance adds, beyond that of the whole batch.
        bias = variance_of_means.sum() * (1 / len(sample) - 1 / len(pixels))
        bias += ((variance_of_means / variance) ** 2).sum() * (1 / (len(sample) - 1) - 1 / (len(pixels) - 1))
        return max(0.0, float(alpha - bias / 2))

    @torch.no_grad()
    def reconstruct_images(self, pixels: Pixels) -> NDArray[np.float32]:
        """Return reconstructions in 0..1 with the shape of `pixels`, each under its inferred environment or class."""
        self._require_trained()
        reconstructions, start = np.empty(pixels.shape, np.float32), 0
        for images in self._iterate_chunks(pixels):
            decoded = convert_channels(self._decode_best_candidate(images).sigmoid(), images.shape[3])
            reconstructions[start : start + len(images)] = decoded.clamp(0, 1).cpu().numpy()
            start += len(images)
        return reconstructions

    @torch.no_grad()
    def sample(self, environment: int, count: int) -> Pixels:
        """Generate `count` images, the same at every call. Raises KeyError if `environment` was never learned."""
        z, conditions = self._sample_latents(environment, count, self._create_generator("sample", environment))
        return generate_images(self.vae.decoder, z, conditions).cpu().numpy()

    @abstractmethod
    def _find_candidate_conditions(self, images: Tensor, posterior: Posterior) -> Tensor:
        """Return (N, K): the conditions that each of `images` may belong to."""

    @abstractmethod
    def _sample_latents(self, environment: int, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """Return latents (count, Z) and conditions (count,) that decode to images of `environment`."""

    def _compute_embeddings(self, pixels: Pixels) -> Tensor:
        return self._compute_posterior_means(pixels)

    @torch.no_grad()
    def _compute_posterior_means(self, pixels: Pixels) -> Tensor:
        return torch.cat([self.vae.encode(images).mean for images in self._iterate_chunks(pixels)])

    def _decode_best_candidate(self, images: Tensor) -> Tensor:
        """Return each image's logits under the candidate condition with the lowest cross-entropy."""
        posterior = self.vae.encode(images)
        candidates = self._find_candidate_conditions(images, posterior)
        candidate_logits = [self.vae.decoder(posterior.mean, conditions) for conditions in candidates.T]
        if len(candidate_logits) == 1:
            return candidate_logits[0]
        best = torch.stack([compute_cross_entropy(logits, images) for logits in candidate_logits]).argmin(0)
        return torch.stack(candidate_logits)[best, torch.arange(len(images), device=self.device)]

    def _create_generator(self, *key: object, device: str | None = None) -> Generator:
        """Return a generator seeded by `self.seed` and `key`, so that a snapshot needs no generator state."""
        digest = hashlib.blake2b(" ".join(map(str, (self.seed, *key))).encode(), digest_size=7).digest()
        return Generator(device or self.device).manual_seed(int.from_bytes(digest))

    def _validate_pixels(self, pixels: Pixels) -> None:
        if pixels.dtype != np.uint8 or pixels.shape[1:] not in ((*self.size, 1), (*self.size, 3)) or not len(pixels):
            height, width = self.size
            raise ValueError(f"expected uint8 (N≥1, {height}, {width}, 1 or 3), got {pixels.dtype} {pixels.shape}")

    def _iterate_chunks(self, pixels: Pixels) -> Iterator[Tensor]:
        """Validate `pixels`, and return their chunks on the device, in 0..1."""
        self._validate_pixels(pixels)
        return (to_unit_range(to_device(chunk, self.device)) for chunk in split_into_chunks(pixels))

    def _require_trained(self) -> None:
        if not self.vae.decoder.condition_count:
            raise LookupError("the model has not been trained yet")


def compute_reservoir_capacity(size: Size, channel_count: int) -> int:
    """Return how many images of one environment to retain until it is learned."""
    return max(1, min(MAX_RESERVOIR_IMAGES, MAX_RESERVOIR_BYTES // (size[0] * size[1] * channel_count)))


def subsample_evenly(pixels: Pixels, max_count: int) -> Pixels:
    """Return at most `max_count` evenly spaced images, and at least one."""
    return pixels[:: math.ceil(len(pixels) / max(1, max_count))]


@torch.no_grad()
def generate_images(decoder: Decoder, z: Tensor, conditions: Tensor) -> Tensor:
    """Decode `z` (N, Z) under `conditions` (N,) to uint8 (N, H, W, C)."""
    batches = zip(torch.split(z, GENERATION_BATCH_SIZE), torch.split(conditions, GENERATION_BATCH_SIZE), strict=True)
    return torch.cat([decoder(*batch).sigmoid().mul_(255).round_().byte() for batch in batches])
