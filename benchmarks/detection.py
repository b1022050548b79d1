"""Compares Typica and Alibi Detect on the same streams: false alarms, detection delay, and minimum sample size.

python -m benchmarks.detection --peer /path/to/alibi/bin/python
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks import datasets
from benchmarks.detection_trials import FALSE_ALARM_RATE, Array, evaluate_detector, iter_batches, run_peer
from typica_models.detection import Tracker, TrackerOptions, load_descriptor
from typica_models.images import Pixels

REFERENCE_IMAGE_COUNT = 512
NORMAL_IMAGE_COUNT = 1600
SHIFTED_IMAGE_COUNT = 512
DESCRIPTOR, TRACKER_OPTIONS = load_descriptor("builtin"), TrackerOptions(FALSE_ALARM_RATE)
COLUMNS = {"false_alarms": "False alarms, % of batches", "delay": "Delay, images", "sample_size": "Images needed"}

Results = dict[str, dict[str, dict[str, float | None]]]  # by detector, case and column


class TypicaDetector:
    """A `Detector` that takes raw images as its features."""

    def __init__(self, reference: Array) -> None:
        self.tracker, _ = Tracker().step(DESCRIPTOR.describe_images(reference), None, 0, TRACKER_OPTIONS)

    def detect_shift(self, features: Array) -> bool:
        return (self.tracker.judge_images(DESCRIPTOR.describe_images(features), TRACKER_OPTIONS).atypicality or 0) >= 1

    def iter_alarms(self, features: Array) -> Iterator[bool]:
        tracker = self.tracker
        for batch in iter_batches(features):
            tracker, verdict = tracker.step(DESCRIPTOR.describe_images(batch), None, 0, TRACKER_OPTIONS)
            yield verdict.state != "typical"


def create_case(dataset: datasets.Dataset, rng: np.random.Generator) -> dict[str, Pixels]:
    """Shifts in the manner of Rabanser, Günnemann and Lipton's "Failing Loudly"."""
    order = rng.permutation(len(dataset.images))
    images, labels = dataset.images[order], dataset.labels[order]
    reference, normal, remaining = np.split(images, [REFERENCE_IMAGE_COUNT, REFERENCE_IMAGE_COUNT + NORMAL_IMAGE_COUNT])
    clean, side = remaining[:SHIFTED_IMAGE_COUNT], images.shape[1]

    def transform_images(transform: Callable[[Pixels], Array]) -> Pixels:
        return np.stack([np.clip(transform(x), 0, 255).round().astype(np.uint8).reshape(x.shape) for x in clean])

    def apply_random_affine(image: Pixels) -> Array:
        matrix = cv2.getRotationMatrix2D((side / 2 - 0.5,) * 2, rng.uniform(-10, 10), rng.uniform(0.9, 1.1))
        matrix[:, 2] += rng.uniform(-0.05, 0.05, 2) * side
        return cv2.warpAffine(image, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE)

    occluded = clean.copy()
    occluded[:, 4:12, 4:12] = 128
    return {
        "reference": reference,
        "normal": normal,
        "noise": transform_images(lambda x: x + rng.normal(0, 10, x.shape)),
        "blur": transform_images(lambda x: cv2.GaussianBlur(x, (5, 5), 0.5)),
        "jolt": transform_images(apply_random_affine),
        "dim": transform_images(lambda x: x * 0.85),
        "flip": clean[:, ::-1],
        "smudge": occluded,
        "half the classes": remaining[labels[-len(remaining) :] < 5][:SHIFTED_IMAGE_COUNT],
        "a tenth noisy": transform_images(lambda x: x + rng.normal(0, 50, x.shape) * (rng.random() < 0.1)),
    }


def select_column(results: Results, column: str) -> dict[str, dict[str, float]]:
    scale = 100 if column == "false_alarms" else 1
    return {
        detector: {case: scale * value for case, metrics in cases.items() if (value := metrics[column]) is not None}
        for detector, cases in results.items()
    }


def print_tables(results: Results) -> None:
    for column, title in COLUMNS.items():
        table = select_column(results, column)
        digits, cases = int(column == "false_alarms"), list(table["Typica"])
        print(f"\n| {title} | {' | '.join(cases)} |\n|---|{'--:|' * len(cases)}")
        for detector, row in table.items():
            if row:
                print(f"| {detector} | {' | '.join(f'{row[case]:.{digits}f}' for case in cases)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="a Python with alibi-detect and torch; without it, Typica alone")
    parser.add_argument("--datasets", nargs="+", choices=datasets.DATASET_NAMES, default=datasets.DATASET_NAMES)
    datasets.add_data_option(parser)
    arguments = parser.parse_args()

    cases = {
        name: create_case(datasets.load_dataset(name, arguments.data), np.random.default_rng(0))
        for name in arguments.datasets
    }
    results: Results = {"Typica": {name: evaluate_detector(TypicaDetector, case) for name, case in cases.items()}}
    print_tables(results | (run_peer(arguments.peer, cases) if arguments.peer else {}))


if __name__ == "__main__":
    main()
