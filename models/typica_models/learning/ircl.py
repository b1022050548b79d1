"""IRCL: Learning Invariant Representation for Continual Learning, as published.

Equation numbers are the paper's. docs/papers.md lists what it leaves unspecified, and each departure.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from typica_models.devices import to_device, to_unit_range
from typica_models.features.gradients import extract_gradient_features
from typica_models.images import Pixels, Size
from typica_models.learning.classification import Classification
from typica_models.learning.layers import GrowableLinear, load_resized_state
from typica_models.learning.learner import GENERATION_BATCH_SIZE, Learner, compute_reservoir_capacity, generate_images
from typica_models.learning.losses import compute_kl_from_prior, compute_squared_error
from typica_models.learning.open_set import ClassMoments
from typica_models.learning.training import Adam, run_training_loop
from typica_models.learning.vae import Architecture, Posterior
from typica_models.snapshots import require_finite

# From the paper's "Experimental Setup", and from the authors' code where the paper gives no value.
ARCHITECTURE = Architecture(latent_dimension=32, encoder_width=300, decoder_width=300, has_batch_norm=True)
SPECIFIC_WIDTH = 20
CLASSIFIER_WIDTH = 40
BATCH_SIZE = 128
EPOCHS = 10  # the paper's value for its harder data set
LEARNING_RATE = 1e-2
CLASSIFIER_LEARNING_RATE = 2e-4  # the code's value; with the paper's 1e-3 the newest task overwrites the others
REPLAY_PER_CLASS = 2500  # 5,000 for each task of two classes

WARM_UP_STEPS = 20  # for a new Adam's moment estimates: more protect the model from tiny calls, which then learn less
DECAY_FRACTION = 0.2  # of a call, over which the learning rates fall to 0: trades progress for a stabler final model
BATCHES_PER_YIELD = 16  # of generated images: trades fairness between streams against overhead
TASK_GAP_PER_CLASS = 32  # images without a new label, per class of the current task, before one starts another task
MIN_NEW_CLASS_IMAGES = 4096  # a smaller set with a new class is repeated up to this, or it would get too few steps
MIN_KNOWN_CLASS_IMAGES = 16  # the same without one: fills a batch together with replay, without overfitting one image
OPEN_SET_MARGIN = 0.5  # used for every image, since this classifier is confident on out-of-distribution images too


class IrclClassifier(nn.Module):
    """The paper's specific module, and its classifier on that module's output and z."""

    __call__: Callable[[IrclClassifier, Tensor, Tensor], Tensor]

    def __init__(self, input_dimension: int, latent_dimension: int, generator: Generator) -> None:
        super().__init__()
        self.specific = GrowableLinear(input_dimension, SPECIFIC_WIDTH, generator)
        self.hidden = GrowableLinear(SPECIFIC_WIDTH + latent_dimension, CLASSIFIER_WIDTH, generator)
        self.head = GrowableLinear(CLASSIFIER_WIDTH, 0, generator)

    def forward(self, inputs: Tensor, z: Tensor) -> Tensor:
        """Map the encoder's `inputs` (N, input_dimension) and `z` (N, Z) to logits (N, class count)."""
        return self.head(self.hidden(torch.cat([self.specific(inputs).relu(), z], 1)).relu())

    def grow_layers(self, input_dimension: int, class_count: int, generator: Generator) -> None:
        self.specific.add_zero_features(input_count=input_dimension - len(self.specific.weight))
        while len(self.head.bias) < class_count:
            self.head.add_random_output(generator)


class IrclLearner(Learner):
    method = "ircl"
    saved_attributes = ("classes", "images_since_new_label", "session_count", "epochs", "replay_per_class")

    def __init__(self, size: Size, device: str = "cpu", seed: int = 0) -> None:
        super().__init__(size, device, seed, ARCHITECTURE)
        self.frozen = copy.deepcopy(self.vae.decoder)  # the decoder at the start of the current task
        generator = self._create_generator("recogniser", device="cpu")
        input_dimension = self.vae.encoder.input_dimension
        self.classifier = IrclClassifier(input_dimension, self.vae.latent_dimension, generator).to(device)
        self.adam = Adam(self.classifier.parameters(), CLASSIFIER_LEARNING_RATE)
        self.moments = ClassMoments().to(device)
        self.saved_modules.update(
            {"frozen": self.frozen, "classifier": self.classifier, "adam": self.adam, "moments": self.moments}
        )
        self.classes: list[str] = []  # indexed by condition
        self.images_since_new_label = 0
        self.session_count = 0  # a session trains on one call's images of one task
        self.epochs = EPOCHS
        self.replay_per_class = REPLAY_PER_CLASS

    def learn(self, pixels: Pixels, labels: Sequence[str]) -> Iterator[float]:
        """Train on images in their order of arrival, and yield the fraction completed. A task may span several calls.

        After a DivergenceError or an unfinished call, discard the learner and load its last snapshot.
        """
        self._validate_pixels(pixels)
        if len(labels) != len(pixels):
            raise ValueError(f"{len(labels)} labels for {len(pixels)} images")
        self.vae.ensure_channel_count(pixels.shape[3])
        task_starts = self._find_task_starts(labels)
        for start, stop in pairwise(sorted({0, *task_starts, len(labels)})):
            if start in task_starts:
                load_resized_state(self.frozen, self.vae.decoder.state_dict())
            for progress in self._train_session(pixels[start:stop], labels[start:stop]):
                yield (start + progress * (stop - start)) / len(labels)
        require_finite(self.saved_modules.state_dict())
        yield 1.0

    @torch.no_grad()
    def classify(self, pixels: Pixels) -> Classification:
        """Classify `pixels` among all the labels seen so far."""
        self._require_trained()
        chunks = self._iterate_chunks(pixels)
        logits = torch.cat([self._compute_logits(images, self.vae.encode(images)) for images in chunks])
        features = torch.cat(list(extract_gradient_features(pixels, self.device)))
        is_known = self.moments.find_inliers(features, logits, OPEN_SET_MARGIN)
        return Classification(self.classes, logits.softmax(1).cpu().numpy(), is_known.numpy())

    def _find_task_starts(self, labels: Sequence[str]) -> set[int]:
        """Return the indices of new `labels` after a gap: a shuffled task introduces its classes close together."""
        seen_labels, task_starts = set(self.classes), set()
        task_class_count = len(seen_labels) - self.frozen.condition_count
        for index, label in enumerate(labels):
            self.images_since_new_label += 1
            if label not in seen_labels:
                if self.images_since_new_label > TASK_GAP_PER_CLASS * task_class_count:
                    task_starts.add(index)
                    task_class_count = 0
                seen_labels.add(label)
                task_class_count, self.images_since_new_label = task_class_count + 1, 0
        return task_starts

    def _train_session(self, pixels: Pixels, labels: Sequence[str]) -> Iterator[float]:
        """Train for `self.epochs` on images of one task, mixed with generated images of the classes seen before."""
        self.session_count += 1
        generator, old_class_count = self._create_generator("session", self.session_count), len(self.classes)
        self._add_classes(labels, generator)

        conditions = {label: condition for condition, label in enumerate(self.classes)}
        min_image_count = MIN_NEW_CLASS_IMAGES if len(self.classes) > old_class_count else MIN_KNOWN_CLASS_IMAGES
        repeat_count = math.ceil(min_image_count / len(labels))
        real_targets = torch.tensor([conditions[str(label)] for label in labels] * repeat_count, device=self.device)
        start = 0
        for features in extract_gradient_features(pixels, self.device):
            self.moments.add_vectors(features, real_targets[start : start + len(features)], len(self.classes))
            start += len(features)
        batches = [(to_device(pixels, self.device).repeat(repeat_count, 1, 1, 1), real_targets)]
        real_counts = real_targets.bincount(minlength=old_class_count)
        for batch in self._generate_replay_batches(real_counts, old_class_count, generator):
            batches.append(batch)
            if len(batches) % BATCHES_PER_YIELD == 0:
                yield 0.0
        images = torch.cat([batch[0].expand(-1, -1, -1, self.vae.decoder.channel_count) for batch in batches])
        yield from self._run_epochs(images, torch.cat([targets for _, targets in batches]), generator)

    def _add_classes(self, labels: Sequence[str], generator: Generator) -> None:
        self.classes = list(dict.fromkeys([*self.classes, *map(str, labels)]))
        while self.vae.decoder.condition_count < len(self.classes):
            self.vae.add_condition(generator)
        self.classifier.grow_layers(self.vae.encoder.input_dimension, len(self.classes), generator)

    def _run_epochs(self, images: Tensor, targets: Tensor, generator: Generator) -> Iterator[float]:
        step_count = math.ceil(self.epochs * len(images) / BATCH_SIZE)
        permutation_count = math.ceil(step_count * BATCH_SIZE / len(images))
        order = torch.cat(
            [torch.randperm(len(images), generator=generator, device=self.device) for _ in range(permutation_count)]
        )
        batch_positions = torch.arange(-BATCH_SIZE, 0, device=self.device)  # on the device, for CUDA graphs

        def compute_batch_loss() -> Tensor:
            rows = order[batch_positions.add_(BATCH_SIZE)]
            return self._compute_loss(to_unit_range(images[rows]), targets[rows], generator)

        def compute_lr_factor(progress: float) -> float:
            return min(1.0, progress * step_count / WARM_UP_STEPS, (1 - progress) / DECAY_FRACTION)

        return run_training_loop(
            compute_batch_loss,
            self._create_optimizers(),
            generator,
            step_count=step_count,
            batch_size=BATCH_SIZE,
            lr_schedule=compute_lr_factor,
            speedups=self.speedups,
        )

    def _create_optimizers(self) -> list[Adam]:
        """The VAE's optimizer is new in each session, since its moments would more than double a snapshot's size."""
        return [Adam(self.vae.parameters(), LEARNING_RATE), self.adam]

    def _generate_replay_batches(
        self, real_counts: Tensor, old_class_count: int, generator: Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield images and conditions that fill each old class to a quota, which is at most `real_counts.max()`."""
        class_capacity = compute_reservoir_capacity(self.size, self.vae.decoder.channel_count) // max(
            1, old_class_count
        )
        quota = min(self.replay_per_class, int(real_counts.max()), max(1, class_capacity))
        conditions = torch.repeat_interleave((quota - real_counts[:old_class_count]).clamp(min=0))
        is_earlier_task = conditions < self.frozen.condition_count
        for decoder, mask in ((self.frozen, is_earlier_task), (self.vae.decoder, ~is_earlier_task)):
            selected = conditions[mask]
            for start in range(0, len(selected), GENERATION_BATCH_SIZE):
                batch = selected[start : start + GENERATION_BATCH_SIZE]
                z = torch.randn(len(batch), self.vae.latent_dimension, generator=generator, device=self.device)
                yield generate_images(decoder, z, batch), batch

    def _compute_loss(self, images: Tensor, targets: Tensor, generator: Generator) -> Tensor:
        inputs = self.vae.encoder.compute_inputs(images)
        posterior = self.vae.encoder(inputs)
        z = posterior.sample_latents(generator)
        reconstruction_loss = compute_squared_error(self.vae.decoder(z, targets), images)
        vae_loss = reconstruction_loss + compute_kl_from_prior(posterior.mean, posterior.log_variance)  # equation 1
        # Equation 3 trains the two models separately, so z is detached.
        return vae_loss.mean() + self._compute_classification_loss(inputs, z.detach(), targets)

    def _compute_classification_loss(self, inputs: Tensor, z: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(self.classifier(inputs, z), targets)  # equation 2

    def _compute_logits(self, images: Tensor, posterior: Posterior) -> Tensor:
        return self.classifier(self.vae.encoder.compute_inputs(images), posterior.mean)

    def _find_candidate_conditions(self, images: Tensor, posterior: Posterior) -> Tensor:
        return self._compute_logits(images, posterior).argmax(1, keepdim=True)

    def _sample_latents(self, environment: int, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """The conditions are classes, not environments, so the samples of any `environment` cycle through them."""
        if not self.classes:
            raise KeyError(environment)
        z = torch.randn(count, self.vae.latent_dimension, generator=generator, device=self.device)
        return z, torch.arange(count, device=self.device) % len(self.classes)
