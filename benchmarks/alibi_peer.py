"""Runs Alibi Detect for the detection benchmarks, in a separate virtual environment.

python -m benchmarks.alibi_peer [--alarms] RESULTS.json CASE.npz...
"""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from alibi_detect.cd import KSDrift, MMDDrift, MMDDriftOnline
from torch import nn
from transformers import AutoModel

from benchmarks.detection_trials import BATCH_SIZE, FALSE_ALARM_RATE, Array, evaluate_detector, iter_batches

RESNET_INPUT_SIZE = 64
PERMUTATION_COUNT = 100
BOOTSTRAP_COUNT = 5000


def preprocess_images(images: Array, input_size: int) -> torch.Tensor:
    tensor = torch.from_numpy(images).permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / 255
    return nn.functional.interpolate(tensor, (input_size, input_size), mode="bilinear", antialias=True)


def create_extractor(network: Callable[[torch.Tensor], torch.Tensor], input_size: int) -> Callable[[Array], Array]:
    @torch.inference_mode()
    def extract_features(images: Array) -> Array:
        chunks = [
            network(preprocess_images(images[start : start + 64], input_size)) for start in range(0, len(images), 64)
        ]
        return torch.cat(chunks).flatten(1).numpy()

    return extract_features


def create_untrained_extractor() -> Callable[[Array], Array]:
    """Three strided convolutions and 32 outputs, the usual set-up for 32×32 images."""
    torch.manual_seed(0)
    widths = (3, 64, 128, 512)
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Conv2d(a, b, 4, 2), nn.ReLU())]
    return create_extractor(nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 32)).eval(), 32)


def create_resnet_extractor() -> Callable[[Array], Array]:
    model = AutoModel.from_pretrained("microsoft/resnet-18", use_safetensors=True).eval()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    return create_extractor(lambda x: model((x - mean) / std).pooler_output, RESNET_INPUT_SIZE)


class OfflineDetector:
    def __init__(self, test: Callable[..., KSDrift | MMDDrift], reference: Array) -> None:
        self.test = test(reference, p_val=FALSE_ALARM_RATE)

    def detect_shift(self, features: Array) -> bool:
        return bool(self.test.predict(features)["data"]["is_drift"])

    def iter_alarms(self, features: Array) -> Iterator[bool]:
        return map(self.detect_shift, iter_batches(features))


class OnlineDetector:
    """Has the same expected run length between false alarms as the other detectors. Resets after each alarm."""

    def __init__(self, reference: Array) -> None:
        self.test = MMDDriftOnline(
            reference,
            BATCH_SIZE / FALSE_ALARM_RATE,
            BATCH_SIZE,
            backend="pytorch",
            n_bootstraps=BOOTSTRAP_COUNT,
            device="cpu",
            verbose=False,
        )

    def detect_shift(self, features: Array) -> None:
        return None

    def iter_alarms(self, features: Array) -> Iterator[bool]:
        self.test.reset_state()
        for batch in iter_batches(features):
            alarm = any(self.test.predict(row)["data"]["is_drift"] for row in batch)
            if alarm:
                self.test.reset_state()
            yield alarm


DETECTOR_FACTORIES = {
    "MMD": partial(
        OfflineDetector, partial(MMDDrift, backend="pytorch", n_permutations=PERMUTATION_COUNT, device="cpu")
    ),
    "KS": partial(OfflineDetector, KSDrift),
    "Online MMD": OnlineDetector,
}


def count_alarms(
    create_detector: Callable[[Array], OfflineDetector | OnlineDetector], case: dict[str, Array]
) -> dict[str, int]:
    """Return the number of batches that raise an alarm, for each array of `case` except the reference."""
    detector = create_detector(case["reference"])
    return {name: sum(detector.iter_alarms(features)) for name, features in case.items() if name != "reference"}


def main() -> None:
    evaluate = count_alarms if sys.argv[1] == "--alarms" else evaluate_detector
    output_path, *case_paths = map(Path, sys.argv[1 + (evaluate is count_alarms) :])
    results: dict[str, dict[str, object]] = {}
    for extractor_name, extract_features in (
        ("untrained encoder", create_untrained_extractor()),
        ("ResNet-18", create_resnet_extractor()),
    ):
        for path in case_paths:
            with np.load(path) as arrays:
                case = {name: extract_features(images) for name, images in arrays.items()}
            for test_name, create_detector in DETECTOR_FACTORIES.items():
                torch.manual_seed(0)
                np.random.seed(0)
                metrics = results.setdefault(f"{test_name}, {extractor_name}", {})[path.stem] = evaluate(
                    create_detector, case
                )
                print(f"{test_name}, {extractor_name}, {path.stem}: {metrics}", file=sys.stderr, flush=True)
    output_path.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
