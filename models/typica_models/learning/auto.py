"""The default learner: a VAE conditioned on the environment, with generative replay of the other environments.

Each environment has a slot, which is its condition index in the decoder and in the latent mixture.
"""

import math
import zlib
from collections.abc import Iterator
from typing import TypedDict

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from typica_models.devices import to_device, to_unit_range
from typica_models.features.gradients import extract_gradient_features
from typica_models.features.structure import compute_structure_code
from typica_models.images import Pixels, Size
from typica_models.learning.latent_mixture import LatentMixture
from typica_models.learning.learner import Learner, subsample_evenly
from typica_models.learning.losses import (
    compute_cross_entropy,
    compute_cross_entropy_surrogate,
    compute_kl_from_prior,
    compute_posterior_difference,
)
from typica_models.learning.replay import ReplaySampler
from typica_models.learning.training import Adam, Speedups, run_training_loop
from typica_models.learning.vae import Architecture, Posterior
from typica_models.snapshots import DivergenceError, require_finite

LATENT_DIMENSION = 64  # trades reconstruction detail against the size of a vector index
STRUCTURE_WEIGHT = 32.0  # norm of an embedding's fixed part: trades similarity in shape against similarity in pixels
LUMA_TERM_COUNT = 400  # DCT terms: trades the encoder's input detail against the time of every batch
ENCODER_WIDTH = 384  # trades capacity for many environments against the same time
MAX_DECODER_WIDTH = 512  # trades capacity for many environments against training time
MAX_DECODER_WEIGHTS = 1 << 21  # narrows the decoder above 64×64, to keep snapshots small

STEPS_PER_SQRT_IMAGE = 12  # a full training job takes this × √images steps: trades loss against time
MIN_STEP_COUNT = 20  # fewer leave a new environment unrecognizable
MAX_BATCH_SIZE = 64  # real images per step, and as many replayed: trades gradient noise against time
MAX_BATCH_PIXELS = 128 * 1024  # larger images get smaller batches, which bounds the time of a step
MIN_BATCH_SIZE = 32  # below it, the optimizer's update dominates a step
LEARNING_RATE = 8e-3  # without replay: trades speed against a noisy fit
LEARNING_RATE_WITH_REPLAY = 2e-3  # trades speed on a new environment against forgetting of the old ones
WARM_UP_FRACTION = 0.1  # of a job: Adam's first steps have poor moment estimates, and would disturb old environments
ADAM_BETAS = (0.9, 0.99)  # a short average of squared gradients suits jobs of a few hundred steps
MAX_GRADIENT_NORM = 20.0  # lower slows the first steps; without clipping one outlier batch can make a job diverge
KL_WEIGHT = 0.05  # trades a smooth latent space against sharp reconstructions
ENCODER_DISTILLATION_WEIGHT = 12.0  # trades the stability of old embeddings against the encoder's plasticity
DECODER_DISTILLATION_WEIGHT = 12.0  # trades the sharpness of old reconstructions against that of new ones
SELF_REPLAY_WEIGHT = 0.1  # factor on both for a partly learned environment's own replay: stability against improvement
MAX_REPLAY_WEIGHT = 8.0  # each old environment weighs as much as the new one, until their total reaches this

MIXTURE_FIT_IMAGES = 4096  # that an environment's latent mixture is fitted to: trades precision against time
EVALUATION_IMAGES = 512  # on which a job's loss and residuals are measured
DIVERGENCE_RATIO = 1.5  # a job diverged if its loss exceeds this × both its initial loss and that of constant gray
CANDIDATE_COUNT = 3  # environments tried per reconstruction: trades errors against time


class SlotRecord(TypedDict):
    """The training data of one slot. The keys are stored in snapshots."""

    environment: int
    deleted: int  # count of images in earlier reservoirs
    held: int  # count of images in the latest reservoir
    fingerprint: int  # of that reservoir's first image, which does not change as it fills


def compute_step_count(image_count: int, effort: float) -> int:
    return max(MIN_STEP_COUNT, round(effort * STEPS_PER_SQRT_IMAGE * math.sqrt(image_count)))


def compute_batch_size(size: Size) -> int:
    return min(MAX_BATCH_SIZE, max(MIN_BATCH_SIZE, MAX_BATCH_PIXELS // (size[0] * size[1])))


def compute_lr_factor(progress: float) -> float:
    """Return the learning-rate factor at `progress` in 0..1: a linear warm-up, then a linear decay to 0."""
    return min(progress / WARM_UP_FRACTION, (1 - progress) / (1 - WARM_UP_FRACTION))


class AutoLearner(Learner):
    method = "auto"
    saved_attributes = ("records", "job_count", "structure_weight")
    default_speedups = Speedups(cuda_graph=True)  # an eager step is bound by its kernel launches

    def __init__(self, size: Size, device: str = "cpu", seed: int = 0) -> None:
        decoder_width = min(MAX_DECODER_WIDTH, max(LATENT_DIMENSION, MAX_DECODER_WEIGHTS // (size[0] * size[1])))
        architecture = Architecture(
            LATENT_DIMENSION, ENCODER_WIDTH, decoder_width, F.silu, LUMA_TERM_COUNT, has_condition_scale=True
        )
        super().__init__(size, device, seed, architecture)
        self.latent_mixture = LatentMixture(LATENT_DIMENSION, self.vae.encoder.max_input_dimension).to(device)
        self.saved_modules["latent_mixture"] = self.latent_mixture
        self.records: list[SlotRecord] = []  # indexed by slot
        self.job_count = 0
        self.structure_weight = STRUCTURE_WEIGHT

    def learn(self, environment: int, pixels: Pixels, *, rehearse_self: bool, effort: float = 1.0) -> Iterator[float]:
        """Run one training job on `pixels`, the reservoir of `environment`, and yield the fraction completed.

        `rehearse_self` means that `environment` was partly learned from other images, since deleted. `effort` scales
        the step count. After a DivergenceError or an unfinished job, discard the learner and load its last snapshot.
        """
        self._validate_pixels(pixels)
        self.job_count += 1
        generator = self._create_generator("round", self.job_count)
        self.vae.ensure_channel_count(pixels.shape[3])
        slot = self._register_reservoir(int(environment), pixels, rehearse_self)
        record = self.records[slot]
        deleted_fraction = record["deleted"] / (record["deleted"] + record["held"])
        evaluation_pixels = subsample_evenly(pixels, EVALUATION_IMAGES)
        if self.job_count == 1:
            mean_image = to_unit_range(to_device(evaluation_pixels, self.device)).mean(0, keepdim=True)
            self.vae.initialize_from_mean(mean_image)
        initial_loss, _ = self._evaluate_slot(slot, evaluation_pixels)

        step_count = compute_step_count(len(pixels), effort)
        yield from self._train_slot(slot, to_device(pixels, self.device), deleted_fraction, step_count, generator)

        require_finite(self.vae.state_dict())
        loss, residual_rms = self._evaluate_slot(slot, evaluation_pixels)
        if not loss <= DIVERGENCE_RATIO * max(initial_loss, math.log(2) * self.size[0] * self.size[1]):
            raise DivergenceError(f"the loss went from {initial_loss:.0f} to {loss:.0f} nats per image")
        self._fit_latent_mixture(slot, pixels, deleted_fraction, residual_rms, generator)
        yield 1.0

    def _compute_embeddings(self, pixels: Pixels) -> Tensor:
        """Add the structure code, since the latents mostly encode brightness layout and little of a photo's content."""
        means = self._compute_posterior_means(pixels)
        if not self.structure_weight:
            return means
        feature_chunks = extract_gradient_features(pixels, self.device)
        codes = [compute_structure_code(features, LATENT_DIMENSION) for features in feature_chunks]
        return means + self.structure_weight * torch.cat(codes)

    def _register_reservoir(self, environment: int, pixels: Pixels, rehearse_self: bool) -> int:
        """Update the record of `environment` for the reservoir `pixels`, and return its slot, which may be new."""
        record = SlotRecord(environment=environment, deleted=0, held=len(pixels), fingerprint=_hash_first_image(pixels))
        slot = self._get_slot_by_environment().get(environment)
        if slot is None:
            self.records.append(record)
            return self.vae.add_condition(self._create_generator("slot", len(self.records)))
        if rehearse_self:
            previous = self.records[slot]
            is_new_reservoir = previous["fingerprint"] != record["fingerprint"] or previous["held"] > record["held"]
            record["deleted"] = previous["deleted"] + previous["held"] * is_new_reservoir
        self.records[slot] = record
        return slot

    def _train_slot(
        self, slot: int, reservoir: Tensor, deleted_fraction: float, step_count: int, generator: Generator
    ) -> Iterator[float]:
        vae, device = self.vae, self.device
        batch_size = compute_batch_size(self.size)
        other_slots = [other for other in range(len(self.records)) if other != slot]
        slot_weights = {other: min(1.0, MAX_REPLAY_WEIGHT / len(other_slots)) for other in other_slots}
        if deleted_fraction:
            slot_weights[slot] = deleted_fraction * SELF_REPLAY_WEIGHT
        sampler = ReplaySampler(vae, self.latent_mixture, slot_weights, generator) if slot_weights else None
        # Per-image weights. Before the distillation factors they sum to 1, so one clipping norm suits every job.
        total_weight = batch_size * (1 - deleted_fraction + sum(slot_weights.values()))
        real_weight, replay_weight = (1 - deleted_fraction) / total_weight, sum(slot_weights.values()) / total_weight
        image_weights = torch.tensor(
            [real_weight] * batch_size + [replay_weight * DECODER_DISTILLATION_WEIGHT] * batch_size, device=device
        )
        real_slots = torch.full((batch_size,), slot, device=device)

        def compute_loss() -> Tensor:
            rows = torch.randint(len(reservoir), (batch_size,), generator=generator, device=device)
            images = to_unit_range(reservoir[rows])
            if sampler is None:
                real = vae.encode(images)
                logits = vae.decoder(real.sample_latents(generator), real_slots)
                loss = compute_cross_entropy_surrogate(logits, images, real_weight)
            else:
                replay = sampler.sample_batch(batch_size)
                posterior = vae.encoder(torch.cat([vae.encoder.compute_inputs(images), replay.inputs]))
                real, replayed = (
                    posterior.select_rows(slice(batch_size)),
                    posterior.select_rows(slice(batch_size, None)),
                )
                z = torch.cat([real.sample_latents(generator), replay.z])  # (2 · batch_size, Z)
                logits = vae.decoder(z, torch.cat([real_slots, replay.slots]))
                targets = torch.cat([images.expand_as(replay.images), replay.images])
                loss = compute_cross_entropy_surrogate(logits, targets, image_weights)
                drift = compute_posterior_difference(replayed, replay.posterior).square().sum()
                loss = loss + replay_weight * ENCODER_DISTILLATION_WEIGHT * drift
            return loss + real_weight * KL_WEIGHT * compute_kl_from_prior(real.mean, real.log_variance).sum()

        learning_rate = LEARNING_RATE_WITH_REPLAY if sampler else LEARNING_RATE
        return run_training_loop(
            compute_loss,
            [Adam(vae.parameters(), learning_rate, betas=ADAM_BETAS, max_gradient_norm=MAX_GRADIENT_NORM)],
            generator,
            step_count=step_count,
            batch_size=3 * batch_size if sampler else batch_size,  # the frozen model's pass costs about one more batch
            lr_schedule=compute_lr_factor,
            speedups=self.speedups,
        )

    @torch.no_grad()
    def _evaluate_slot(self, slot: int, pixels: Pixels) -> tuple[float, Tensor]:
        """Return the mean cross-entropy, and the RMS residual (input_dimension,) of the encoder's inputs."""
        losses, residuals = [], []
        for images in self._iterate_chunks(pixels):
            inputs = self.vae.encoder.compute_inputs(images)
            slots = torch.full((len(images),), slot, device=self.device)
            logits = self.vae.decoder(self.vae.encoder(inputs).mean, slots)
            losses.append(compute_cross_entropy(logits, images))
            residuals.append(inputs - self.vae.encoder.compute_inputs(logits.sigmoid()))
        return float(torch.cat(losses).mean()), torch.cat(residuals).square().mean(0).sqrt()

    def _fit_latent_mixture(
        self, slot: int, pixels: Pixels, deleted_fraction: float, residual_rms: Tensor, generator: Generator
    ) -> None:
        """Fit to the latents of `pixels`, with samples of the previous mixture in place of the deleted images."""
        mixture = self.latent_mixture
        z = self._compute_posterior_means(subsample_evenly(pixels, round(MIXTURE_FIT_IMAGES * (1 - deleted_fraction))))
        if deleted_fraction:
            sample_count = min(MIXTURE_FIT_IMAGES, round(len(z) * deleted_fraction / (1 - deleted_fraction)))
            z = torch.cat([z, mixture.sample_latents(slot, sample_count, generator)])
            residual_rms = residual_rms.lerp(mixture.residual_rms[slot, : len(residual_rms)], deleted_fraction)
        mixture.fit(slot, z, residual_rms, generator)

    def _get_slot_by_environment(self) -> dict[int, int]:
        return {record["environment"]: slot for slot, record in enumerate(self.records)}

    def _find_candidate_conditions(self, images: Tensor, posterior: Posterior) -> Tensor:
        log_densities = self.latent_mixture.compute_log_density(posterior.mean)
        return log_densities.topk(min(CANDIDATE_COUNT, log_densities.shape[1])).indices

    def _sample_latents(self, environment: int, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        slot = self._get_slot_by_environment()[environment]
        z = self.latent_mixture.sample_latents(slot, count, generator)
        return z, torch.full((count,), slot, device=self.device)


def _hash_first_image(pixels: Pixels) -> int:
    """Hash only the first channel, which is unchanged when a grayscale reservoir is converted to RGB."""
    return zlib.crc32(pixels[0, :, :, 0].tobytes())
