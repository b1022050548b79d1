"""The evaluation protocol for every detector. Depends only on numpy, so that a peer's environment can import it."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FALSE_ALARM_RATE = 0.01  # per batch; every detector is configured with it
BATCH_SIZE = 16
SAMPLE_SIZES = (4, 8, 16, 32, 64, 128, 256)
MAX_IMAGE_COUNT = 512  # also the result for a shift that was not detected
QUERY_COUNT = 10  # per size, of which 90% must raise an alarm


class Detector(Protocol):
    """Constructed from the features of the reference images."""

    def iter_alarms(self, features: Array) -> Iterator[bool]:
        """Yield whether each batch of `features` raises an alarm, starting from the reference state."""

    def detect_shift(self, features: Array) -> bool | None:
        """Return whether `features` raise an alarm as one sample, or None if the detector is online only."""


def iter_batches(features: Array) -> Iterator[Array]:
    return (features[start : start + BATCH_SIZE] for start in range(0, len(features) - BATCH_SIZE + 1, BATCH_SIZE))


def run_peer(python: Path, cases: Mapping[str, Mapping[str, Array]], *options: str) -> dict[str, dict[str, Any]]:
    """Run `alibi_peer` with the interpreter `python`, and return its results by detector and case."""
    with tempfile.TemporaryDirectory() as directory:
        output_path, paths = Path(directory) / "peer.json", [Path(directory) / f"{name}.npz" for name in cases]
        for path, case in zip(paths, cases.values(), strict=True):
            np.savez(path, allow_pickle=False, **case)
        command: list[str | Path] = [python.absolute(), "-m", "benchmarks.alibi_peer", *options, output_path, *paths]
        subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)
        return dict(json.loads(output_path.read_text()))


def measure_delay(detector: Detector, shifted: Array) -> int:
    return next(
        (BATCH_SIZE * count for count, alarm in enumerate(detector.iter_alarms(shifted[:MAX_IMAGE_COUNT]), 1) if alarm),
        MAX_IMAGE_COUNT,
    )


def find_min_sample_size(detector: Detector, shifted: Array, rng: np.random.Generator) -> int:
    def is_detected(size: int) -> bool:
        miss_count = 0
        for _ in range(QUERY_COUNT):
            miss_count += not detector.detect_shift(shifted[rng.choice(len(shifted), size, replace=False)])
            if miss_count > QUERY_COUNT // 10:
                return False
        return True

    return next(filter(is_detected, SAMPLE_SIZES), MAX_IMAGE_COUNT)


def evaluate_detector(create_detector: Callable[[Array], Detector], case: dict[str, Array]) -> dict[str, float | None]:
    """Return the false-alarm rate, and the geometric means over the shifts of the delay and minimum sample size.

    `case` holds the features of `reference`, of `normal` and of each shift.
    """
    rng = np.random.default_rng(0)
    detector = create_detector(case["reference"])
    shifts = [features for name, features in case.items() if name not in ("reference", "normal")]
    delays = [measure_delay(detector, shifted) for shifted in shifts]
    supports_queries = detector.detect_shift(case["normal"][:BATCH_SIZE]) is not None
    sample_sizes = [find_min_sample_size(detector, shifted, rng) for shifted in shifts if supports_queries]
    return {
        "false_alarms": float(np.mean(list(detector.iter_alarms(case["normal"])))),
        "delay": float(np.exp(np.log(delays).mean())) if delays else None,
        "sample_size": float(np.exp(np.log(sample_sizes).mean())) if sample_sizes else None,
    }
