"""Changes of content alone: CIFAR-10 as five pairs of classes, each visited twice.

python -m benchmarks.detection_backbone builtin microsoft/resnet-18 facebook/dinov2-small
"""

import argparse
from collections import Counter

import numpy as np

from benchmarks import datasets
from typica_models.detection import FeatureBatch, Tracker, TrackerOptions, load_descriptor
from typica_models.detection.layout import Floats

PAIR_COUNT = 5
BATCH_SIZE = 32
BLANK_FRAMES = np.zeros((BATCH_SIZE, 32, 32, 3), np.uint8)  # placeholder: only camera models read frames


def evaluate_assignments(features_by_pair: list[Floats], rng: np.random.Generator) -> tuple[int, float]:
    """Return the environment count, and the fraction of batches assigned to their pair's. No image is sent twice."""
    halves = [np.array_split(rng.permutation(features), 2) for features in features_by_pair]
    tracker, assignments = Tracker(), []
    for visit in (0, 1):
        for pair in rng.permutation(PAIR_COUNT):
            rows = halves[pair][visit]
            for start in range(0, len(rows), BATCH_SIZE):
                batch = rows[start : start + BATCH_SIZE]
                tracker, verdict = tracker.step(FeatureBatch(batch, BLANK_FRAMES), None, 0, TrackerOptions())
                assignments.append((pair, verdict.environment))
    environment_by_pair: dict[int, int] = {}
    for (pair, environment), _ in Counter(assignments).most_common():
        if pair not in environment_by_pair and environment not in environment_by_pair.values():
            environment_by_pair[pair] = environment
    accuracy = np.mean([environment_by_pair.get(pair) == environment for pair, environment in assignments])
    return 1 + max(environment for _, environment in assignments), float(accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbones", nargs="+")
    parser.add_argument("--visit", type=int, default=480, help="images per visit")
    parser.add_argument("--seeds", type=int, default=5)
    datasets.add_data_option(parser)
    arguments = parser.parse_args()
    images, labels, *_ = datasets.load_dataset("cifar", arguments.data)
    print("| Descriptor | Environments, by seed | Batches right, worst seed |\n|---|---|---|")
    for name in arguments.backbones:
        descriptor = load_descriptor(name)
        features_by_pair = [
            descriptor.describe_images(images[labels // 2 == pair][: 2 * arguments.visit]).rows
            for pair in range(PAIR_COUNT)
        ]
        results = [
            evaluate_assignments(features_by_pair, np.random.default_rng(seed)) for seed in range(arguments.seeds)
        ]
        environment_counts, accuracies = zip(*results, strict=True)
        print(f"| `{name}` | {', '.join(map(str, environment_counts))} | {min(accuracies):.0%} |", flush=True)


if __name__ == "__main__":
    main()
