"""Training steps per second of `auto` under each speed-up, against the same loop in eager float32."""

import time

import numpy as np
import torch

from benchmarks.datasets import Dataset, load_dataset
from benchmarks.learning_metrics import compute_excess_loss, create_parser, run_to_completion
from typica_models.devices import select_device
from typica_models.learning import AutoLearner, compute_reservoir_capacity
from typica_models.learning.auto import compute_step_count
from typica_models.learning.training import Speedups

IMAGE_SIZE = (28, 28)
WARM_UP_EFFORT = 0.02  # of an untimed training job, in which libraries load their kernels


def list_supported_speedups(device: str) -> dict[str, Speedups]:
    choices = {"eager float32": Speedups()}
    if device == "cpu":
        return choices | {"bf16": Speedups(bf16=True)}
    choices["CUDA graph"] = Speedups(cuda_graph=True)
    if torch.cuda.is_bf16_supported(including_emulation=False):
        choices |= {"bf16": Speedups(bf16=True), "bf16 and CUDA graph": Speedups(bf16=True, cuda_graph=True)}
    return choices


def time_training_job(
    snapshot: bytes, device: str, speedups: Speedups, new_dataset: Dataset, effort: float
) -> tuple[AutoLearner, float]:
    """Return the learner and its steps per second in one job with replay. The job's end synchronizes the device."""
    learner, reservoir = (
        AutoLearner.from_bytes(snapshot, device),
        new_dataset.images[: compute_reservoir_capacity(IMAGE_SIZE, 1)],
    )
    learner.speedups = speedups
    start_time = time.perf_counter()
    run_to_completion(learner.learn(1, reservoir, rehearse_self=False, effort=effort))
    return learner, compute_step_count(len(reservoir), effort) / (time.perf_counter() - start_time)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--effort", type=float, default=1.0)
    arguments = parser.parse_args()
    try:
        device = select_device(arguments.device)
    except ValueError as error:
        raise SystemExit(str(error)) from error
    old_dataset, new_dataset = load_dataset("fashion", arguments.data), load_dataset("mnist", arguments.data)
    initial_learner = AutoLearner(IMAGE_SIZE, device, arguments.seed)
    run_to_completion(
        initial_learner.learn(
            0,
            old_dataset.images[: compute_reservoir_capacity(IMAGE_SIZE, 1)],
            rehearse_self=False,
            effort=arguments.effort,
        )
    )
    snapshot, rates = initial_learner.to_bytes(), []
    print("CPU" if device == "cpu" else torch.cuda.get_device_name(device))
    for name, speedups in list_supported_speedups(device).items():
        time_training_job(snapshot, device, speedups, new_dataset, WARM_UP_EFFORT * arguments.effort)
        learner, rate = time_training_job(snapshot, device, speedups, new_dataset, arguments.effort)
        rates.append(rate)
        losses = np.round(
            [compute_excess_loss(learner, dataset.test_images) for dataset in (old_dataset, new_dataset)], 1
        )
        print(f"{name}: {rate:,.0f} steps/s, {rate / rates[0]:.2f}×; {losses} nats above the floor")


if __name__ == "__main__":
    main()
