"""Times Alibi Detect in process, in its own environment: python alibi_peer.py IMAGES.npy

Each detector is tried in every configuration. Then each line of input, a detector name and a duration in seconds,
is answered with the images per second of its fastest configuration.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from alibi_detect.cd import KSDrift, MMDDriftOnline
from alibi_detect.cd.pytorch import preprocess_drift
from threadpoolctl import threadpool_limits
from torch import nn

REFERENCE_IMAGE_COUNT = 1000
BATCH_SIZE = 64
TRIAL_COUNT, TRIAL_SECONDS = 3, 0.25
THREAD_COUNTS = sorted({1, os.cpu_count() or 1})
MEMORY_FORMATS = (torch.channels_last, torch.contiguous_format)


def measure_throughput(call: Callable[[int], object], images_per_call: int, duration_seconds: float) -> float:
    call(0)
    start_time, call_count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start_time) < duration_seconds:
        call(call_count)
        call_count += 1
    return call_count * images_per_call / elapsed


def select_fastest_configuration(
    name: str, call: Callable[[int], object], images_per_call: int
) -> Callable[[float], float]:
    def measure_configuration(configuration: tuple[int, int, torch.memory_format], duration_seconds: float) -> float:
        torch_thread_count, blas_thread_count, memory_format = configuration
        threadpool_limits(blas_thread_count, "blas")
        torch.set_num_threads(torch_thread_count)
        encoder.to(memory_format=memory_format)
        return measure_throughput(call, images_per_call, duration_seconds)

    configurations = list(product(THREAD_COUNTS, THREAD_COUNTS, MEMORY_FORMATS))
    rates = np.median(
        [
            [measure_configuration(configuration, TRIAL_SECONDS) for configuration in configurations]
            for _ in range(TRIAL_COUNT)
        ],
        0,
    )
    for (torch_thread_count, blas_thread_count, memory_format), throughput in zip(configurations, rates, strict=True):
        threads = f"{torch_thread_count} torch and {blas_thread_count} BLAS threads"
        print(f"{name}: {threads}, {memory_format}: {throughput:,.0f}/s", file=sys.stderr)
    return partial(measure_configuration, configurations[rates.argmax()])


torch.manual_seed(0)
images = np.load(sys.argv[1]).transpose(0, 3, 1, 2) / np.float32(255)
reference, test_images = images[:REFERENCE_IMAGE_COUNT], images[REFERENCE_IMAGE_COUNT:]
layers = [layer for a, b in ((3, 64), (64, 128), (128, 512)) for layer in (nn.Conv2d(a, b, 4, 2), nn.ReLU())]
encoder = nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 32)).eval()
encode = partial(preprocess_drift, model=encoder, device="cpu")
ks = KSDrift(reference, preprocess_fn=encode)
online = MMDDriftOnline(reference, 150, 20, backend="pytorch", preprocess_fn=encode, device="cpu", verbose=False)
detectors = {
    "ks": select_fastest_configuration(
        "KS",
        lambda i: ks.predict(test_images[i % (len(test_images) // BATCH_SIZE) * BATCH_SIZE :][:BATCH_SIZE]),
        BATCH_SIZE,
    ),
    "online_mmd": select_fastest_configuration(
        "Online MMD", lambda i: online.predict(test_images[i % len(test_images)]), 1
    ),
}
print("ready", flush=True)
for line in sys.stdin:
    name, duration_seconds = line.split()
    print(detectors[name](float(duration_seconds)), flush=True)
