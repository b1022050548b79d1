"""Metrics and helpers that the learning benchmarks share."""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.special import xlogy

from benchmarks.datasets import Dataset, add_data_option
from typica_models.images import Pixels
from typica_models.learning import Classification, Learner
from typica_models.neighbors.euclidean import find_k_nearest_others, find_nearest_indices

TASK_COUNT = 5  # of two consecutive classes each, in the split benchmarks
PROBE_WIDTH = 50  # CULT, section 5.2
PROBE_STEP_COUNT = 4000  # of 256 embeddings: enough for the probe to converge


class Retention(NamedTuple):
    """Equation 4 of the IRCL paper."""

    acc: float
    bwt: float

    def __str__(self) -> str:
        return f"ACC {self.acc:.2%}, BWT {self.bwt:+.2%}"


class CpuTimer:
    """Accumulates the CPU seconds spent inside `measure_block`."""

    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def measure_block(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds += time.process_time() - start


def create_parser(description: str | None, *, plots: bool = False) -> argparse.ArgumentParser:
    """Also limits torch to one thread, so that CPU time excludes threads that spin while waiting."""
    torch.set_num_threads(1)
    parser = argparse.ArgumentParser(description=description)
    add_data_option(parser)
    parser.add_argument("--seed", type=int, default=0)
    if plots:
        parser.add_argument("--plots", type=Path, help="a directory to save the plots in")
    return parser


def run_to_completion(training: Iterable[float]) -> None:
    for _ in training:
        pass


def compute_cross_entropy(reconstruction: NDArray[np.floating], pixels: Pixels) -> float:
    """In nats per image, summed over pixels and averaged over channels."""
    target, reconstruction = pixels / 255, reconstruction.astype(np.float64).clip(1e-6, 1 - 1e-6)
    return float(-(xlogy(target, reconstruction) + xlogy(1 - target, 1 - reconstruction)).sum((1, 2)).mean())


def compute_min_loss(pixels: Pixels) -> float:
    """Return the lower bound of the cross-entropy of any reconstruction of `pixels`."""
    return compute_cross_entropy(pixels / 255, pixels)


def compute_excess_loss(learner: Learner, pixels: Pixels) -> float:
    return compute_cross_entropy(learner.reconstruct_images(pixels), pixels) - compute_min_loss(pixels)


def compute_probe_accuracy(learner: Learner, dataset: Dataset) -> float:
    """Return the test accuracy of a small classifier trained on the embeddings of `dataset`."""
    torch.manual_seed(0)
    z, test_z = (torch.from_numpy(learner.embed(pixels)) for pixels in (dataset.images, dataset.test_images))
    z, test_z = ((vectors - z.mean(0)) / (z.std(0) + 1e-3) for vectors in (z, test_z))
    labels = torch.from_numpy(dataset.labels)
    network = torch.nn.Sequential(
        torch.nn.Linear(z.shape[1], PROBE_WIDTH), torch.nn.ReLU(), torch.nn.Linear(PROBE_WIDTH, int(labels.max()) + 1)
    )
    optimizer = torch.optim.Adam(network.parameters(), 3e-3, fused=True)
    for indices in torch.randint(len(z), (PROBE_STEP_COUNT, 256)):
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(network(z[indices]), labels[indices]))
        optimizer.step()
    return float(np.mean(network(test_z).argmax(1).numpy() == dataset.test_labels))


def compute_self_retrieval_rate(old_embeddings: NDArray[np.float32], new_embeddings: NDArray[np.float32]) -> float:
    """Return the fraction of images whose new embedding has their own old embedding as its nearest neighbour."""
    nearest = find_nearest_indices(torch.from_numpy(new_embeddings), torch.from_numpy(old_embeddings)).numpy()
    return float(np.mean(nearest == np.arange(len(new_embeddings))))


def compute_precision_at_5(vectors: NDArray[np.float32], labels: NDArray[np.int64]) -> float:
    """Return the mean fraction of a vector's five nearest neighbours that have its label."""
    neighbors = find_k_nearest_others(torch.from_numpy(vectors), 5).numpy()
    return float(np.mean(labels[neighbors] == labels[:, None]))


def split_into_tasks(dataset: Dataset, rng: np.random.Generator) -> list[Dataset]:
    """The tasks of a split benchmark, each shuffled."""
    tasks = []
    for task in range(TASK_COUNT):
        indices, test_mask = (
            rng.permutation(np.flatnonzero(dataset.labels // 2 == task)),
            dataset.test_labels // 2 == task,
        )
        tasks.append(
            Dataset(dataset.images[indices], dataset.labels[indices], *(part[test_mask] for part in dataset[2:]))
        )
    return tasks


def compute_accuracies(classify: Callable[[Pixels], Classification], tasks: list[Dataset]) -> list[float]:
    return [float(np.mean(classify(task.test_images).labels == task.test_labels.astype(str))) for task in tasks]


def compute_retention(initial_accuracies: list[float], final_accuracies: list[float]) -> Retention:
    """Takes each task's accuracy directly after training on it, and after training on the last task."""
    return Retention(
        float(np.mean(final_accuracies)), float(np.mean(np.subtract(final_accuracies, initial_accuracies)[:-1]))
    )
