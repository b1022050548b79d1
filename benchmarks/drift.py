"""Measures the detection of a rare unseen class beside Alibi Detect, and the time and memory of `typica compare`.

python -m benchmarks.drift detection EMBEDDINGS.npz [--peer /path/to/alibi/bin/python] [--seeds 3]
python -m benchmarks.drift cost [--counts 1000 10000] [--backbone NAME] [--data DIRECTORY]

EMBEDDINGS.npz holds `embeddings` and their class `labels`, with 840 images outside each class and 40 in it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import batched, product
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoModel
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from benchmarks.datasets import add_data_option, load_dataset
from typica_models.backbones import DEFAULT_BACKBONE
from typica_models.comparison import ImageSet, View, compare_sets
from typica_models.comparison.config import COMPARISON
from typica_models.features import FeatureSpace

REFERENCE_COUNT, CURRENT_COUNT = 440, 400
NOVEL_SHARES = (0, 0.05, 0.1)
PLAIN_IMAGE_COUNT, PLAIN_BATCH_SIZE = 192, 8  # of the loop that `typica compare` is timed against

type Indices = NDArray[np.intp]


def draw_trial(labels: Indices, seed: int, novel_label: int, novel_share: float) -> tuple[Indices, Indices]:
    """Returns the indices of a reference without `novel_label`, and of a current set with `novel_share` of it."""
    rng, novel_count = np.random.default_rng([seed, novel_label]), round(novel_share * CURRENT_COUNT)
    known, novel = (rng.permutation(np.flatnonzero(mask)) for mask in (labels != novel_label, labels == novel_label))
    current = np.concatenate([novel[:novel_count], known[REFERENCE_COUNT:][: CURRENT_COUNT - novel_count]])
    if len(current) < CURRENT_COUNT:
        sys.exit(f"there are too few images in class {novel_label}, or outside it")
    return known[:REFERENCE_COUNT], current


def detect_drift(reference: NDArray[np.float32], current: NDArray[np.float32]) -> bool:
    space = FeatureSpace("embeddings", "", reference.shape[1], "cosine")
    sets = (ImageSet(len(vectors), (View.from_all_images(space, vectors),)) for vectors in (reference, current))
    return compare_sets(*sets).drifted


def run_peer(
    python: Path, embeddings: NDArray[np.float32], trials: list[tuple[Indices, Indices]]
) -> dict[str, list[bool]]:
    references, currents = zip(*trials, strict=True)
    with tempfile.TemporaryDirectory() as directory:
        trials_path, results_path = Path(directory, "trials.npz"), Path(directory, "results.json")
        arrays = {"embeddings": embeddings, "references": references, "currents": currents}
        np.savez(trials_path, significance=COMPARISON.significance, **arrays)
        subprocess.run([python.absolute(), "-m", "benchmarks.drift_alibi_peer", trials_path, results_path], check=True)
        return json.loads(results_path.read_text())


def measure_detection(arguments: argparse.Namespace) -> None:
    with np.load(arguments.embeddings) as arrays:
        embeddings, labels = arrays["embeddings"].astype("f4"), np.unique(arrays["labels"], return_inverse=True)[1]
    cases = product(NOVEL_SHARES, range(arguments.seeds), range(labels.max() + 1))
    trials = [draw_trial(labels, seed, label, share) for share, seed, label in cases]
    verdicts = {"Typica": [detect_drift(embeddings[reference], embeddings[current]) for reference, current in trials]}
    verdicts |= run_peer(arguments.peer, embeddings, trials) if arguments.peer else {}
    print("| Share of the unseen class | " + " | ".join(f"{share:.0%}" for share in NOVEL_SHARES) + " |")
    print("|---|" + "--:|" * len(NOVEL_SHARES))
    for name, values in verdicts.items():
        rows = np.reshape(values, (len(NOVEL_SHARES), -1))
        print(f"| {name} | " + " | ".join(f"{row.sum()} of {len(row)}" for row in rows) + " |")


def time_command(command: list[str | Path]) -> tuple[float, float]:
    """Returns the seconds that `command` takes, and its peak memory in MiB."""
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        sys.exit("typica compare failed")
    return time.perf_counter() - start_time, usage.ru_maxrss / 1024


def measure_plain_loop(backbone: str, paths: list[Path]) -> float:
    """Returns the images per second of `backbone` in float32 on all cores, from files, without the time to load it."""
    processor = AutoImageProcessor.from_pretrained(backbone, backend="pil")
    model, start_time = AutoModel.from_pretrained(backbone, dtype=torch.float32), time.perf_counter()
    with torch.inference_mode():
        for batch in batched(paths, PLAIN_BATCH_SIZE, strict=False):
            model(**processor([Image.open(path).convert("RGB") for path in batch], return_tensors="pt"))
    return len(paths) / (time.perf_counter() - start_time)


def measure_cost(arguments: argparse.Namespace) -> None:
    images = np.random.default_rng(0).permutation(load_dataset(arguments.dataset, arguments.data)[0])
    print("| Images a side | First run | Peak memory | Cached run | Peak memory | A plain loop, projected |")
    print("|--:" * 6 + "|")
    for count in arguments.counts:
        if len(images) < 2 * count:
            sys.exit(f"{arguments.dataset} has {len(images):,} images, and {count:,} a side need {2 * count:,}")
        with tempfile.TemporaryDirectory() as root:
            directories = Path(root, "reference"), Path(root, "current")
            for directory, half in zip(directories, np.split(images[: 2 * count], 2), strict=True):
                directory.mkdir()
                for index, image in enumerate(half):
                    Image.fromarray(image.squeeze()).save(directory / f"{index}.png")
            options = ["--report", Path(root, "report.html"), "--cache-dir", Path(root, "cache")]
            options += ["--backbone", arguments.backbone]
            runs = [
                time_command([sys.executable, "-m", "typica_service", "compare", *directories, *options])
                for _ in range(2)
            ]
            cells = [f"{seconds:.0f} s | {memory:,.0f} MiB" for seconds, memory in runs] + [""]
            if arguments.backbone != "builtin":
                rate = measure_plain_loop(arguments.backbone, sorted(directories[0].iterdir())[:PLAIN_IMAGE_COUNT])
                cells[-1] = f"{2 * count / rate:.0f} s"
        print(f"| {count:,} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    detection = commands.add_parser("detection")
    detection.add_argument("embeddings", type=Path)
    detection.add_argument("--peer", type=Path, help="a Python with alibi-detect and torch; without it, Typica alone")
    detection.add_argument("--seeds", type=int, default=3)
    detection.set_defaults(run=measure_detection)
    cost = commands.add_parser("cost")
    cost.add_argument("--counts", type=int, nargs="+", default=[1000, 10_000], help="images in each directory")
    cost.add_argument("--dataset", default="fashion")
    cost.add_argument("--backbone", default=DEFAULT_BACKBONE)
    add_data_option(cost)
    cost.set_defaults(run=measure_cost)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
