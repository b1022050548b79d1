"""The IRCL paper's experiments: split MNIST and split Fashion-MNIST, its two bounds, and its ablation without z."""

from collections.abc import Iterator
from pathlib import Path
from typing import override

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Generator, Tensor

from benchmarks.datasets import Dataset, load_dataset
from benchmarks.learning_metrics import (
    Retention,
    compute_accuracies,
    compute_retention,
    create_parser,
    run_to_completion,
    split_into_tasks,
)
from typica_models.devices import to_device, to_unit_range
from typica_models.images import Pixels
from typica_models.learning import Classification, IrclLearner
from typica_models.learning.ircl import CLASSIFIER_LEARNING_RATE, IrclClassifier
from typica_models.learning.training import Adam

IMAGE_SIZE = (28, 28)
EPOCHS = {"mnist": 5, "fashion": 10}  # the paper's
TITLES = {"mnist": "split MNIST", "fashion": "split Fashion-MNIST"}
REPLAY_SIZES = (50, 500, 5000)  # per earlier task; the last is the paper's
VARIANTS = ("with z", "without z")


class AblationLearner(IrclLearner):
    """IRCL with a second classifier without the input z. Neither affects the cVAE, so one run trains both."""

    def __init__(self, seed: int, epochs: int, replay_per_task: int) -> None:
        super().__init__(IMAGE_SIZE, seed=seed)
        self.epochs, self.replay_per_class = epochs, replay_per_task // 2
        self.classifier_without_z = IrclClassifier(
            self.vae.encoder.input_dimension, 0, self._create_generator("without z")
        )
        self.adam_without_z = Adam(self.classifier_without_z.parameters(), CLASSIFIER_LEARNING_RATE)

    @torch.no_grad()
    def classify_without_z(self, pixels: Pixels) -> Classification:
        inputs = self.vae.encoder.compute_inputs(to_unit_range(to_device(pixels, "cpu")))
        probabilities = self.classifier_without_z(inputs, inputs[:, :0]).softmax(1).numpy()
        return Classification(self.classes, probabilities, np.ones(len(pixels), bool))

    @override
    def _create_optimizers(self) -> list[Adam]:
        self.classifier_without_z.grow_layers(
            self.vae.encoder.input_dimension, len(self.classes), self._create_generator("without z", self.session_count)
        )
        return [*super()._create_optimizers(), self.adam_without_z]

    @override
    def _compute_classification_loss(self, inputs: Tensor, z: Tensor, targets: Tensor) -> Tensor:
        ablation_loss = F.cross_entropy(self.classifier_without_z(inputs, z[:, :0]), targets)
        return super()._compute_classification_loss(inputs, z, targets) + ablation_loss


class RealReplayLearner(AblationLearner):
    """The upper bound, IRCL_real: as many real images of earlier classes as there would be generated ones."""

    dataset: Dataset

    @override
    def _generate_replay_batches(
        self, real_counts: Tensor, old_class_count: int, generator: Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for condition, label in enumerate(self.classes[:old_class_count]):
            images = self.dataset.images[self.dataset.labels == int(label)][: self.replay_per_class]
            yield to_device(images, "cpu"), torch.full((len(images),), condition)


def evaluate_learner(learner: AblationLearner, tasks: list[Dataset]) -> dict[str, Retention]:
    classifiers = {VARIANTS[0]: learner.classify, VARIANTS[1]: learner.classify_without_z}
    initial_accuracies: dict[str, list[float]] = {variant: [] for variant in VARIANTS}
    for task in tasks:
        run_to_completion(learner.learn(task.images, task.labels.astype(str).tolist()))
        for variant, classify in classifiers.items():
            initial_accuracies[variant] += compute_accuracies(classify, [task])
    return {
        variant: compute_retention(initial_accuracies[variant], compute_accuracies(classifiers[variant], tasks))
        for variant in VARIANTS
    }


def plot_ablation(results: dict[str, dict[int, dict[str, Retention]]], path: Path) -> None:
    figure = Figure(figsize=(9, 5), layout="constrained")
    grid = figure.subplots(2, len(results), sharex=True, squeeze=False)
    for column, (name, by_size) in zip(grid.T, results.items(), strict=True):
        for row, (axes, metric_name) in enumerate(zip(column, ("ACC", "BWT"), strict=True)):
            for variant in VARIANTS:
                values = [100 * result[variant][row] for result in by_size.values()]
                axes.semilogx(list(by_size), values, marker="o", label=variant)
            axes.set_ylabel(f"{metric_name} (%)")
            axes.set_xticks(list(by_size), list(map(str, by_size)))
        column[0].set_title(TITLES[name])
        column[1].set_xlabel("generated images per earlier task")
    grid[0, 0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = create_parser(__doc__, plots=True)
    parser.add_argument("--epochs", type=int, help="per task; default: the paper's 5 on MNIST and 10 on Fashion-MNIST")
    parser.add_argument("--headline", action="store_true", help="only the method itself: no bounds, no other sizes")
    arguments = parser.parse_args()
    results: dict[str, dict[int, dict[str, Retention]]] = {}
    for name, title in TITLES.items():
        dataset, epochs = load_dataset(name, arguments.data), arguments.epochs or EPOCHS[name]
        tasks, results[name] = split_into_tasks(dataset, np.random.default_rng(arguments.seed)), {}
        print(f"{title}, {epochs} epochs")
        for replay_size in REPLAY_SIZES[-1:] if arguments.headline else REPLAY_SIZES:
            result = results[name][replay_size] = evaluate_learner(
                AblationLearner(arguments.seed, epochs, replay_size), tasks
            )
            print(f"  {replay_size} generated: " + "; ".join(f"{variant} {result[variant]}" for variant in VARIANTS))
        if not arguments.headline:
            real_replay_learner = RealReplayLearner(arguments.seed, epochs, REPLAY_SIZES[-1])
            real_replay_learner.dataset = dataset
            for bound, learner in (
                ("real replay", real_replay_learner),
                ("fine-tuning", AblationLearner(arguments.seed, epochs, 0)),
            ):
                print(f"  {bound}: {evaluate_learner(learner, tasks)[VARIANTS[0]]}")
    if arguments.plots:
        arguments.plots.mkdir(parents=True, exist_ok=True)
        plot_ablation(results, arguments.plots / "ircl-ablation.png")


if __name__ == "__main__":
    main()
