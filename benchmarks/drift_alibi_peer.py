"""Runs Alibi Detect for `benchmarks.drift`, in a separate virtual environment.

python -m benchmarks.drift_alibi_peer TRIALS.npz RESULTS.json
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from alibi_detect.cd import KSDrift, MMDDrift

PERMUTATION_COUNT = 200  # the smallest p-value above 0 is then half of the significance level
DETECTOR_FACTORIES = {
    "Alibi Detect KS": KSDrift,
    "Alibi Detect MMD": partial(MMDDrift, backend="pytorch", n_permutations=PERMUTATION_COUNT, device="cpu"),
}


def main() -> None:
    torch.manual_seed(0)
    with np.load(sys.argv[1]) as trials:
        embeddings, significance = trials["embeddings"], float(trials["significance"])
        pairs = list(zip(trials["references"], trials["currents"], strict=True))
    verdicts = {
        name: [
            bool(
                create_detector(embeddings[reference], p_val=significance).predict(embeddings[current])["data"][
                    "is_drift"
                ]
            )
            for reference, current in pairs
        ]
        for name, create_detector in DETECTOR_FACTORIES.items()
    }
    Path(sys.argv[2]).write_text(json.dumps(verdicts))


if __name__ == "__main__":
    main()
