"""Measures the forgetting of `method: auto`, its classifier and embeddings, and the size and speed of its models."""

import argparse
import math
import time
import timeit
from functools import partial

import numpy as np

from benchmarks.datasets import DATASET_NAMES, load_dataset
from benchmarks.learning_metrics import (
    CpuTimer,
    compute_accuracies,
    compute_excess_loss,
    compute_precision_at_5,
    compute_probe_accuracy,
    compute_retention,
    compute_self_retrieval_rate,
    create_parser,
    run_to_completion,
    split_into_tasks,
)
from typica_models.images import Pixels
from typica_models.learning import AutoLearner, ClassSums, CultLearner, IrclLearner, compute_reservoir_capacity

IMAGE_SIZE = (28, 28)
EARLY_JOBS = ((256, 0.1), (2048, 0.25), (8192, 0.25))  # image count and effort of jobs while a reservoir fills
QUERY_COUNT = 2000  # looked up among all of a test set's old embeddings
SEARCH_IMAGE_COUNT, SEARCH_TRAINING_COUNT = 3000, 8192
CALIBRATION_BINS = 10


def train_incrementally(learner: AutoLearner, environment: int, pixels: Pixels) -> None:
    reservoir = pixels[: compute_reservoir_capacity(learner.size, pixels.shape[3])]
    for count, effort in (*(job for job in EARLY_JOBS if job[0] < len(reservoir)), (len(reservoir), 1.0)):
        run_to_completion(learner.learn(environment, reservoir[:count], rehearse_self=False, effort=effort))


def measure_forgetting(arguments: argparse.Namespace) -> None:
    """Print the loss, probe accuracy and self-retrieval rate after training on Fashion-MNIST, then MNIST."""
    rng, learner = np.random.default_rng(arguments.seed), AutoLearner(IMAGE_SIZE, seed=arguments.seed)
    cpu_timer = CpuTimer()
    fashion, mnist = load_dataset("fashion", arguments.data), load_dataset("mnist", arguments.data)
    with cpu_timer.measure_block():
        train_incrementally(learner, 0, rng.permutation(fashion.images))
    old_embeddings = learner.embed(fashion.test_images)
    with cpu_timer.measure_block():
        train_incrementally(learner, 1, rng.permutation(mnist.images))
    for name, dataset in (("fashion", fashion), ("mnist", mnist)):
        loss = compute_excess_loss(learner, dataset.test_images)
        print(f"{name}: {loss:.1f} nats above the floor, probe {compute_probe_accuracy(learner, dataset):.3f}")
    retrieval_rate = compute_self_retrieval_rate(old_embeddings, learner.embed(fashion.test_images[:QUERY_COUNT]))
    print(f"old embeddings still found: {retrieval_rate:.1%}; training took {cpu_timer.seconds:.0f} CPU s")


def measure_lifelong_learning(arguments: argparse.Namespace) -> None:
    """Ten environments: pairs of classes, from Fashion-MNIST and MNIST in turn."""
    rng, learner = np.random.default_rng(arguments.seed), AutoLearner(IMAGE_SIZE, seed=arguments.seed)
    pairs = zip(
        *(split_into_tasks(load_dataset(name, arguments.data), rng) for name in ("fashion", "mnist")), strict=True
    )
    tasks = [task for pair in pairs for task in pair]
    initial_scores, embeddings_by_task, cpu_seconds = [], [], []
    for environment, task in enumerate(tasks):
        with (cpu_timer := CpuTimer()).measure_block():
            train_incrementally(learner, environment, task.images)
        initial_scores.append(compute_excess_loss(learner, task.test_images))
        embeddings_by_task.append(learner.embed(task.test_images))
        cpu_seconds.append(cpu_timer.seconds)
    final_scores = [compute_excess_loss(learner, task.test_images) for task in tasks]
    retrieval_rates = [
        compute_self_retrieval_rate(old_embeddings, learner.embed(task.test_images))
        for old_embeddings, task in zip(embeddings_by_task, tasks, strict=True)
    ]
    for environment, row in enumerate(zip(initial_scores, final_scores, retrieval_rates, cpu_seconds, strict=True)):
        print("{}: {:.1f} then {:.1f} nats above the floor, {:.1%} still found, {:.0f} CPU s".format(environment, *row))
    loss_growth = sum(final_scores[:-1]) / sum(initial_scores[:-1]) - 1
    print(f"excess loss grew {loss_growth:.1%}; at worst {min(retrieval_rates):.1%} still found")


def measure_classification(arguments: argparse.Namespace) -> None:
    """The closed-form classifier on five tasks of two classes."""
    for name in DATASET_NAMES:
        dataset = load_dataset(name, arguments.data)
        tasks, sums = split_into_tasks(dataset, np.random.default_rng(arguments.seed)), ClassSums()
        initial_scores, cpu_timer = [], CpuTimer()
        for task in tasks:
            with cpu_timer.measure_block():
                sums.add_images(task.images, task.labels.astype(str).tolist())
                classifier = sums.solve_classifier()
            initial_scores += compute_accuracies(classifier.classify, [task])
        classification = classifier.classify(dataset.test_images)
        probabilities = classification.probabilities.max(1)
        confidence_errors = probabilities - (classification.labels == dataset.test_labels.astype(str))
        bin_errors = np.bincount((probabilities * CALIBRATION_BINS).astype(int), confidence_errors)
        calibration_error = np.abs(bin_errors).sum() / len(confidence_errors)
        retention = compute_retention(initial_scores, compute_accuracies(classifier.classify, tasks))
        print(
            f"split {name}, {len(dataset.images):,} images: {retention},"
            f" calibration error {calibration_error:.3f}, {cpu_timer.seconds:.0f} CPU s"
        )
        samples = {
            other_name: load_dataset(other_name, arguments.data).test_images[:QUERY_COUNT]
            for other_name in DATASET_NAMES
        }
        known_fractions = {
            other_name: classifier.classify(pixels).known.mean() for other_name, pixels in samples.items()
        }
        print(
            "  known: "
            + ", ".join(f"{fraction:.1%} of {other_name}" for other_name, fraction in known_fractions.items())
        )
    print(f"sums {len(sums.to_bytes()) / 1e6:.1f} MB, classifier {len(classifier.to_bytes()) / 1e6:.2f} MB")


def measure_search(arguments: argparse.Namespace) -> None:
    """Print the precision at 5 of a nearest-neighbour search in each feature space."""
    for name in DATASET_NAMES:
        dataset = load_dataset(name, arguments.data)
        pixels, labels = dataset.test_images[:SEARCH_IMAGE_COUNT], dataset.test_labels[:SEARCH_IMAGE_COUNT]
        learner = AutoLearner(pixels.shape[1:3], seed=arguments.seed)
        run_to_completion(learner.learn(0, dataset.images[:SEARCH_TRAINING_COUNT], rehearse_self=False))
        spaces = {"pixels": pixels.reshape(len(pixels), -1) / np.float32(255), "embeddings": learner.embed(pixels)}
        learner.structure_weight = 0.0
        spaces["latents alone"] = learner.embed(pixels)
        print(
            f"{name}: " + ", ".join(f"{space} {compute_precision_at_5(z, labels):.3f}" for space, z in spaces.items())
        )


def measure_footprint(arguments: argparse.Namespace) -> None:
    """Snapshot sizes, and the CPU time of α, which is computed for every batch."""
    rng = np.random.default_rng(arguments.seed)
    for shape in ((28, 28, 1), (32, 32, 3), (64, 64, 3), (128, 128, 3)):
        pixels = rng.integers(256, size=(64, *shape), dtype=np.uint8)
        auto, cult, ircl = AutoLearner(shape[:2]), CultLearner(shape[:2]), IrclLearner(shape[:2])
        run_to_completion(auto.learn(0, pixels, rehearse_self=False, effort=0.1))
        cult.observe(pixels, lambda0=0.25, lambda1=math.inf, max_environments=1)
        ircl.epochs = 1
        run_to_completion(ircl.learn(pixels, ["noise"] * len(pixels)))
        sizes = ", ".join(f"{learner.method} {len(learner.to_bytes()) / 1e6:.1f} MB" for learner in (auto, cult, ircl))
        timer = timeit.Timer(partial(auto.estimate_latent_kl, pixels), timer=time.process_time)
        print(f"{shape}: {sizes}; α of 64 images under auto {np.median(timer.repeat(200, 1)) * 1e3:.2f} CPU ms")


def main() -> None:
    benchmarks = {
        "forgetting": measure_forgetting,
        "lifelong": measure_lifelong_learning,
        "classes": measure_classification,
        "search": measure_search,
        "footprint": measure_footprint,
    }
    parser = create_parser(__doc__)
    parser.add_argument("run", choices=benchmarks)
    arguments = parser.parse_args()
    benchmarks[arguments.run](arguments)


if __name__ == "__main__":
    main()
