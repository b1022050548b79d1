"""Section 5 of the CULT paper, and the CPU time that `auto` needs to reach the same reconstruction loss."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Generator, Tensor

from benchmarks.datasets import Dataset, load_dataset
from benchmarks.learning_metrics import (
    CpuTimer,
    compute_cross_entropy,
    compute_min_loss,
    compute_probe_accuracy,
    create_parser,
    run_to_completion,
)
from typica_models.devices import to_device, to_unit_range
from typica_models.images import Pixels
from typica_models.learning import AutoLearner, CultLearner, Learner, compute_reservoir_capacity
from typica_models.learning.cult import BATCH_SIZE
from typica_models.learning.layers import load_resized_state
from typica_models.learning.losses import compute_kl_from_prior
from typica_models.verdict import Switch

IMAGE_SIZE = (28, 28)
LAMBDA0, LAMBDA1 = 0.25, 1.4  # section 5.1
REFRESH_STEPS = 500  # section 5.3
IMAGES_PER_CALL = 1024
TITLES = {"fashion": "Fashion-MNIST", "mnist": "MNIST"}
PUBLISHED_LOSS = {"fashion": 263.7, "mnist": 133.0}  # Fashion then MNIST, from the author's notebook
EFFORTS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 1.0)  # for `auto`, tried in order until one reaches that loss


class FixedIntervalLearner(CultLearner):
    """Baseline without change detection: one environment, replayed from a copy refreshed every `REFRESH_STEPS`."""

    @override
    def _process_batch(self, images: Tensor, lambda0: float, lambda1: float, max_environments: int) -> list[Switch]:
        if self.step_count and self.step_count % REFRESH_STEPS == 0:
            load_resized_state(self.frozen, self.vae.state_dict())
        return super()._process_batch(images, lambda0, lambda1, max_environments)

    @override
    def _sample_replay_environments(self, generator: Generator) -> Tensor | None:
        return torch.zeros(BATCH_SIZE, dtype=torch.int64) if self.frozen.decoder.condition_count else None


@dataclass
class Experiment:
    name: str
    order: tuple[str, str]
    learner: CultLearner
    lambda1: float  # infinite for the baselines, so that no second environment opens
    cpu_timers: dict[str, CpuTimer] = field(default_factory=lambda: {name: CpuTimer() for name in TITLES})
    losses: list[dict[str, float]] = field(default_factory=list)  # on the test sets, after each epoch
    trace: list[tuple[float, float, float, float]] = field(default_factory=list)  # step, KL, reconstruction loss, α
    switches: list[Switch] = field(default_factory=list)


def compute_reconstruction_losses(learner: Learner, datasets: dict[str, Dataset]) -> dict[str, float]:
    return {
        name: compute_cross_entropy(learner.reconstruct_images(dataset.test_images), dataset.test_images)
        for name, dataset in datasets.items()
    }


@torch.no_grad()
def compute_trace_point(learner: CultLearner, batch: Pixels) -> tuple[float, float, float, float]:
    """Return the step count and the values of Figure 3's three curves, for a `batch` not yet trained on."""
    posterior = learner.vae.encode(to_unit_range(to_device(batch, "cpu")))
    z = posterior.sample_latents(Generator().manual_seed(learner.step_count))
    kl, alpha = compute_kl_from_prior(*posterior[:2]).mean(), compute_kl_from_prior(z.mean(0), z.var(0).log())
    return learner.step_count, float(kl), compute_cross_entropy(learner.reconstruct_images(batch), batch), float(alpha)


def run_experiment(
    experiment: Experiment, datasets: dict[str, Dataset], epoch_count: int, rng: np.random.Generator
) -> None:
    for name in experiment.order:
        for _ in range(epoch_count):
            images = rng.permutation(datasets[name].images)
            for start in range(0, len(images), IMAGES_PER_CALL):
                pixels = images[start : start + IMAGES_PER_CALL]
                if experiment.learner.step_count:
                    experiment.trace.append(compute_trace_point(experiment.learner, pixels[:BATCH_SIZE]))
                with experiment.cpu_timers[name].measure_block():
                    verdict = experiment.learner.observe(
                        pixels, lambda0=LAMBDA0, lambda1=experiment.lambda1, max_environments=100
                    )
                experiment.switches += verdict.switches
            experiment.losses.append(compute_reconstruction_losses(experiment.learner, datasets))


def print_results(experiment: Experiment, datasets: dict[str, Dataset]) -> None:
    switches = [(switch.kind, switch.environment, switch.start_position) for switch in experiment.switches]
    print(f"{experiment.name}: {switches}")
    for name, dataset in datasets.items():
        loss = experiment.losses[-1][name]
        print(
            f"  {name}: loss {loss:.1f}, {loss - compute_min_loss(dataset.test_images):.1f} above the floor,"
            f" probe {compute_probe_accuracy(experiment.learner, dataset):.3f},"
            f" {experiment.cpu_timers[name].seconds:.1f} CPU s"
        )


class TimeToTarget(NamedTuple):
    """CPU seconds to reach `PUBLISHED_LOSS`."""

    auto_seconds: float
    cult_seconds: float
    has_cult_reached_target: bool  # if not, its seconds are a lower bound


def measure_time_to_target(experiment: Experiment, datasets: dict[str, Dataset], seed: int) -> TimeToTarget:
    """Train `auto` in the order of `experiment`, at the lowest effort that reaches both published losses."""

    def meets_target(losses: dict[str, float]) -> bool:
        return all(losses[name] <= target_loss for name, target_loss in PUBLISHED_LOSS.items())

    first_task_seconds, second_task_seconds = (experiment.cpu_timers[name].seconds for name in experiment.order)
    second_task_losses = experiment.losses[len(experiment.losses) // 2 :]
    epoch_count = next((epoch for epoch, losses in enumerate(second_task_losses, 1) if meets_target(losses)), None)
    max_epoch_count = len(second_task_losses)
    cult_seconds = first_task_seconds + second_task_seconds * (epoch_count or max_epoch_count) / max_epoch_count
    for effort in EFFORTS:
        rng, learner, timer = np.random.default_rng(seed), AutoLearner(IMAGE_SIZE, seed=seed), CpuTimer()
        for environment, name in enumerate(experiment.order):
            reservoir = rng.permutation(datasets[name].images)[: compute_reservoir_capacity(IMAGE_SIZE, 1)]
            with timer.measure_block():
                run_to_completion(learner.learn(environment, reservoir, rehearse_self=False, effort=effort))
        if meets_target(compute_reconstruction_losses(learner, datasets)):
            return TimeToTarget(timer.seconds, cult_seconds, epoch_count is not None)
    return TimeToTarget(math.inf, cult_seconds, epoch_count is not None)


def plot_losses(experiments: list[Experiment], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 2), TITLES.items(), strict=True):
        for experiment in experiments:
            axes.plot(
                range(1, len(experiment.losses) + 1),
                [losses[name] for losses in experiment.losses],
                label=experiment.name,
            )
        axes.axvline(len(experiments[0].losses) / 2, color="grey", linestyle=":")
        axes.set(title=title, xlabel="epoch", ylabel="test cross-entropy (nats)")
        axes.locator_params(axis="x", integer=True)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(experiments), frameon=False)
    figure.savefig(path, dpi=110)


def plot_switch(experiment: Experiment, path: Path) -> None:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    step_indices, *curves = np.array(experiment.trace).T
    titles = ("KL per image (nats)", "reconstruction loss (nats)", "atypicality α")
    for axes, title, curve in zip(figure.subplots(1, 3), titles, curves, strict=True):
        axes.axvline(experiment.learner.step_count / 2, color="grey", linestyle=":")
        axes.plot(step_indices, curve, linewidth=0.6)
        axes.set(title=title, xlabel="step")
    for name, threshold in (("λ0", LAMBDA0), ("λ1", LAMBDA1)):
        axes.axhline(threshold, color="tab:red", linewidth=0.8)
        axes.annotate(name, (1.01, threshold), xycoords=("axes fraction", "data"), color="tab:red", va="center")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = create_parser(__doc__, plots=True)
    parser.add_argument("--epochs", type=int, default=10, help="on each data set")
    arguments = parser.parse_args()
    datasets = {name: load_dataset(name, arguments.data) for name in TITLES}
    forward, backward, seed = ("fashion", "mnist"), ("mnist", "fashion"), arguments.seed
    experiments = [
        Experiment("CULT, Fashion first", forward, CultLearner(IMAGE_SIZE, seed=seed), LAMBDA1),
        Experiment("CULT, MNIST first", backward, CultLearner(IMAGE_SIZE, seed=seed), LAMBDA1),
        Experiment("fixed-interval replay", forward, FixedIntervalLearner(IMAGE_SIZE, seed=seed), math.inf),
        Experiment("no replay", forward, CultLearner(IMAGE_SIZE, seed=seed), math.inf),
    ]
    for experiment in experiments:
        run_experiment(experiment, datasets, arguments.epochs, np.random.default_rng(seed))
        print_results(experiment, datasets)
    if arguments.plots:
        arguments.plots.mkdir(parents=True, exist_ok=True)
        plot_losses(experiments, arguments.plots / "cult-losses.png")
        plot_switch(experiments[0], arguments.plots / "cult-switch.png")


if __name__ == "__main__":
    main()
