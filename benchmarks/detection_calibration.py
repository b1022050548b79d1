"""Measures the calibration of `false_alarm_rate`: the observed rate on unshifted queries, divided by the set rate.

python -m benchmarks.detection_calibration
"""

import argparse

import numpy as np

from benchmarks import datasets
from typica_models.detection import FeatureBatch, Tracker, TrackerOptions, load_descriptor

REFERENCE_COUNTS = (32, 256, 4096)
QUERY_SIZES = (1, 2, 16, 64, 256)
FALSE_ALARM_RATES = (0.05, 0.01, 0.001)
POOL_SIZE = 12000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=4, help="per data set and row")
    parser.add_argument("--queries", type=int, default=500, help="per stream and size")
    datasets.add_data_option(parser)
    arguments = parser.parse_args()
    descriptor, rng = load_descriptor("builtin"), np.random.default_rng(0)
    pools = [datasets.load_dataset(name, arguments.data).images[:POOL_SIZE] for name in datasets.DATASET_NAMES]
    print(
        f"| Images seen | Rate asked for | {' | '.join(map(str, QUERY_SIZES))} |\n|--:|--:|{'--:|' * len(QUERY_SIZES)}"
    )
    for reference_count in REFERENCE_COUNTS:
        atypicality: dict[int, list[float]] = {size: [] for size in QUERY_SIZES}
        for pool in pools * arguments.streams:
            reference, held_out = np.split(rng.permutation(pool), [reference_count])
            tracker, _ = Tracker().step(
                descriptor.describe_images(reference), None, 0, TrackerOptions(max_environments=1)
            )
            rows = descriptor.describe_images(held_out).rows
            for size, scores in atypicality.items():
                for query in rng.integers(len(held_out), size=(arguments.queries, size)):
                    scores.append(
                        tracker.judge_images(FeatureBatch(rows[query], held_out[query]), TrackerOptions()).atypicality
                        or 0
                    )
        for rate in FALSE_ALARM_RATES:
            threshold = np.sqrt(np.log(rate) / np.log(0.001))  # the rate only rescales atypicality
            ratios = (np.mean(np.array(scores) >= threshold) / rate for scores in atypicality.values())
            print(f"| {reference_count:,} | {rate} | {' | '.join(f'{ratio:.1f}' for ratio in ratios)} |", flush=True)


if __name__ == "__main__":
    main()
