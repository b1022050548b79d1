"""CULT: Continual Unsupervised Learning with Typicality-Based Environment Detection, as published.

Section and algorithm numbers are the paper's. docs/papers.md lists what it leaves unspecified, and each departure.
"""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from typica_models.devices import to_device, to_unit_range
from typica_models.images import Pixels, Size
from typica_models.learning.layers import GrowableLinear, load_resized_state, pad_in_place
from typica_models.learning.learner import Learner
from typica_models.learning.losses import (
    compute_cross_entropy_surrogate,
    compute_kl_from_prior,
    compute_posterior_difference,
)
from typica_models.learning.training import Adam, run_optimizer_step
from typica_models.learning.vae import Architecture, Posterior
from typica_models.verdict import Judgement, Predictions, State, Switch, Verdict

# From section 5.1, and from the author's code where the paper gives no value. The head is the environment network.
ARCHITECTURE = Architecture(latent_dimension=16, encoder_width=50, decoder_width=50)
BATCH_SIZE = 64
LEARNING_RATE = 1e-3
HEAD_LEARNING_RATE = 1e-4
HEAD_DROPOUT = 0.5
HEAD_WEIGHT_DECAY = 0.1
HEAD_REPLAY_WEIGHT = 2.0

MIN_SETTLING_STEPS = 50  # after a switch α may dip before it spikes: more steps risk missing the next switch
MIN_VOTE_FRACTION = 0.75  # of a batch, to infer its environment: less lets an uncertain head oscillate between two
KL_AVERAGING_STEPS = 50  # window of an environment's log KL statistics: trades stability against lag behind training
THRESHOLD_Z_SCORE = 3.29  # at which the anomaly score is 1: one normal image in a thousand exceeds it
STD_EPSILON = 1e-3  # keeps the scores of identical images finite


class StreamState(nn.Module):
    """The learner's tensors that are not weights."""

    pending_images: Tensor  # uint8 (fewer than BATCH_SIZE, H, W, C): observed, but not yet trained on
    log_kl_statistics: Tensor  # (environments, 3): step count, then the mean and variance of an image's log KL

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.register_buffer("pending_images", torch.zeros(0, *size, 1, dtype=torch.uint8))
        self.register_buffer("log_kl_statistics", torch.zeros(0, 3))

    def take_full_batches(self, pixels: Tensor) -> Tensor:
        """Append `pixels` to the pending images, and remove and return (batch count, BATCH_SIZE, H, W, C) of them."""
        if len(self.pending_images):
            channel_count = max(self.pending_images.shape[3], pixels.shape[3])
            pixels = torch.cat([part.expand(-1, -1, -1, channel_count) for part in (self.pending_images, pixels)])
        batch_count = len(pixels) // BATCH_SIZE
        self.pending_images = pixels[batch_count * BATCH_SIZE :].clone()
        return torch.unflatten(pixels[: batch_count * BATCH_SIZE], 0, (batch_count, BATCH_SIZE))

    def update_statistics(self, environment: int, posterior: Posterior) -> None:
        row, log_kl = self.log_kl_statistics[environment], _compute_log_kl(posterior)
        row[0] += 1
        row[1:].lerp_(torch.stack([log_kl.mean(), log_kl.var()]), 1 / row[0].clamp(max=KL_AVERAGING_STEPS))

    def compute_z_scores(self, environments: Tensor, posterior: Posterior) -> Tensor:
        """Return (N,) absolute z-scores of the log KL. An image can be too likely to be typical (section 3)."""
        step_counts, mean, variance = self.log_kl_statistics[environments].unbind(1)
        return (_compute_log_kl(posterior) - mean).abs() / (variance.sqrt() + STD_EPSILON) * (step_counts > 0)


class CultLearner(Learner):
    method = "cult"
    saved_attributes = ("environment", "is_learning", "is_armed", "alpha", "step_count", "last_switch_step")
    latent_kl_sample_size = None  # α decides the environment here, so it uses every image

    def __init__(self, size: Size, device: str = "cpu", seed: int = 0) -> None:
        super().__init__(size, device, seed, ARCHITECTURE)
        self.frozen = copy.deepcopy(self.vae)
        self.head = GrowableLinear(ARCHITECTURE.encoder_width, 0, Generator()).to(device)
        self.stream_state = StreamState(self.size).to(device)
        self.optimizers = [
            Adam(self.vae.parameters(), LEARNING_RATE),
            Adam(self.head.parameters(), HEAD_LEARNING_RATE, weight_decay=HEAD_WEIGHT_DECAY),
        ]
        self.saved_modules.update(
            {
                "frozen": self.frozen,
                "head": self.head,
                "stream_state": self.stream_state,
                "adam": nn.ModuleList(self.optimizers),
            }
        )
        self.environment = 0
        self.is_learning = True
        self.is_armed = False  # whether α has settled since the last switch, and so may open an environment
        self.alpha: float | None = None  # of the latest step
        self.step_count = 0
        self.last_switch_step = 0

    def observe(self, pixels: Pixels, *, lambda0: float, lambda1: float, max_environments: int) -> Verdict:
        """Run Algorithm 1 and one training step per `BATCH_SIZE` images, however they are split between calls."""
        self._validate_pixels(pixels)
        switches = [] if self.vae.decoder.condition_count else [self._open_environment("the first images")]
        for batch in self.stream_state.take_full_batches(to_device(pixels, self.device)):
            switches += self._process_batch(to_unit_range(batch), lambda0, lambda1, max_environments)
        atypicality = None if self.alpha is None else self.alpha / lambda1
        state: State = "typical"
        reason = ""
        if switches:
            state = switches[-1].kind
        elif atypicality is not None and atypicality > 1:
            state = "atypical"
            cause = f"the limit is {max_environments} environments" if self.is_armed else "it has not settled yet"
            reason = f"α is above λ1, and no environment opens because {cause}"
        predictions = self._predict_environments(pixels)
        return Verdict(self.environment, state, atypicality, predictions, tuple(switches), detail=reason)

    def evaluate_batch(self, pixels: Pixels, *, lambda1: float) -> Judgement:
        """Score `pixels` without changing any state. α is undefined for one image, so its anomaly score is used."""
        self._require_trained()
        predictions, alpha = self._predict_environments(pixels), self.estimate_latent_kl(pixels)
        atypicality = float(predictions.score[0]) if alpha is None else alpha / lambda1
        majority_environment = int(np.bincount(predictions.environment).argmax())
        return Judgement(majority_environment if atypicality <= 1 else None, atypicality, predictions)

    def _process_batch(self, images: Tensor, lambda0: float, lambda1: float, max_environments: int) -> list[Switch]:
        generator = self._create_generator("step", self.step_count)
        for vae in (self.vae, self.frozen):
            vae.ensure_channel_count(images.shape[3])
        with torch.no_grad():
            posterior = self.vae.encode(images)
            z = posterior.sample_latents(generator)
            self.alpha = alpha = float(compute_kl_from_prior(z.mean(0), z.var(0).log()))  # section 4.3
            votes = self.head(posterior.hidden).argmax(1).bincount()
            inferred = int(votes.argmax()) if votes.max() >= MIN_VOTE_FRACTION * BATCH_SIZE else None

        switches, is_unassigned = [], alpha > lambda1 and self.is_armed
        if is_unassigned and self.vae.decoder.condition_count < max_environments:
            switches.append(self._open_environment(f"α rose to {alpha:.2f}, above λ1 = {lambda1:g}"))
            is_unassigned = False
        elif inferred == self.environment:
            if alpha < lambda0 and self.step_count - self.last_switch_step >= MIN_SETTLING_STEPS:
                self.is_learning, self.is_armed = False, True
        elif inferred is not None and not (self.is_learning or is_unassigned):
            self._switch_environment(inferred)
            position = self.step_count * BATCH_SIZE
            switches.append(Switch("returned", inferred, position, detail="the environment network recognised it"))

        if not is_unassigned:  # training on images of no environment would degrade the current one
            self.stream_state.update_statistics(self.environment, posterior)
            run_optimizer_step(lambda: self._compute_loss(images, generator), self.optimizers)
        self.step_count += 1
        return switches

    def _open_environment(self, reason: str) -> Switch:
        self._switch_environment(self.vae.decoder.condition_count)
        generator = self._create_generator("environment", self.environment)
        self.vae.add_condition(generator)
        self.head.add_random_output(generator)
        pad_in_place(self.stream_state.log_kl_statistics, (self.environment + 1, 3))
        self.is_learning = True
        return Switch("opened", self.environment, self.step_count * BATCH_SIZE, detail=reason)

    def _switch_environment(self, environment: int) -> None:
        """Refresh the frozen copy (section 4.4). A return does so too, or the previous environment had no replay."""
        load_resized_state(self.frozen, self.vae.state_dict())
        self.environment, self.last_switch_step, self.is_armed = environment, self.step_count, False

    def _compute_loss(self, images: Tensor, generator: Generator) -> Tensor:
        conditions = torch.full((BATCH_SIZE,), self.environment, device=self.device)
        posterior = self.vae.encode(images)
        logits = self.vae.decoder(posterior.sample_latents(generator), conditions)
        # Section 4.2, with each image's KL squared as in the author's code: λ0 and λ1 were chosen under that loss.
        loss = compute_cross_entropy_surrogate(logits, images, 1 / BATCH_SIZE)
        loss = loss + compute_kl_from_prior(posterior.mean, posterior.log_variance).square().mean()
        loss = loss + self._compute_head_loss(posterior, conditions, generator)
        replay_conditions = self._sample_replay_environments(generator)
        if replay_conditions is None:
            return loss

        with torch.no_grad():
            z = torch.randn(BATCH_SIZE, self.vae.latent_dimension, generator=generator, device=self.device)
            generated = self.frozen.decoder(z, replay_conditions).sigmoid_()
            frozen_posterior = self.frozen.encode(generated)
            frozen_images = self.frozen.decoder(frozen_posterior.mean, replay_conditions).sigmoid_()
        # Section 4.4: on the generated images, the encoder and the decoder are each distilled from their frozen copy.
        replay_posterior = self.vae.encode(generated)
        loss = loss + torch.mean(compute_posterior_difference(replay_posterior, frozen_posterior).norm(dim=1))
        replay_logits = self.vae.decoder(replay_posterior.mean, replay_conditions)
        loss = loss + compute_cross_entropy_surrogate(replay_logits, frozen_images, 1 / BATCH_SIZE)
        return loss + HEAD_REPLAY_WEIGHT * self._compute_head_loss(replay_posterior, replay_conditions, generator)

    def _sample_replay_environments(self, generator: Generator) -> Tensor | None:
        """Return (BATCH_SIZE,) of the frozen model's environments other than the current one, if it has any."""
        frozen_count = self.frozen.decoder.condition_count
        other_count = frozen_count - (self.environment < frozen_count)
        if not other_count:
            return None
        indices = torch.randint(other_count, (BATCH_SIZE,), generator=generator, device=self.device)
        return indices + (indices >= self.environment)

    def _compute_head_loss(self, posterior: Posterior, environments: Tensor, generator: Generator) -> Tensor:
        """Return the environment network's cross-entropy, under dropout (section 4.5)."""
        keep_mask = torch.rand(posterior.hidden.shape, generator=generator, device=self.device) >= HEAD_DROPOUT
        return F.cross_entropy(self.head(posterior.hidden * keep_mask / (1 - HEAD_DROPOUT)), environments)

    @torch.no_grad()
    def _predict_environments(self, pixels: Pixels) -> Predictions:
        chunks = []
        for images in self._iterate_chunks(pixels):
            posterior = self.vae.encode(images)
            probabilities, environments = self.head(posterior.hidden).softmax(1).max(1)
            z_scores = self.stream_state.compute_z_scores(environments, posterior)
            percentiles = torch.erf(z_scores / math.sqrt(2))
            chunks.append((environments, probabilities, z_scores / THRESHOLD_Z_SCORE, percentiles))
        return Predictions(*(torch.cat(column).cpu().numpy() for column in zip(*chunks, strict=True)))

    def _find_candidate_conditions(self, images: Tensor, posterior: Posterior) -> Tensor:
        return self.head(posterior.hidden).argmax(1, keepdim=True)

    def _sample_latents(self, environment: int, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        if not 0 <= environment < self.vae.decoder.condition_count:
            raise KeyError(environment)
        z = torch.randn(count, self.vae.latent_dimension, generator=generator, device=self.device)
        return z, torch.full((count,), environment, device=self.device)


def _compute_log_kl(posterior: Posterior) -> Tensor:
    return compute_kl_from_prior(posterior.mean, posterior.log_variance).clamp(min=1e-6).log()
