"""End-to-end times of commands, including startup, and in-process training time."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from benchmarks import cult, datasets
from benchmarks.speed.context import BenchmarkContext, Row
from tests.feeds import Feed
from tests.processes import TYPICA, Server
from typica_models.learning import CultLearner

VIDEO_REPEATS = 4


def measure_send_command(context: BenchmarkContext) -> Iterator[Row]:
    paths, feed = [str(context.video)] * VIDEO_REPEATS, Feed(context.server.http, "video")
    decode_program = "import av, sys\nfor path in sys.argv[1:]:\n for _ in av.open(path).decode(video=0): pass"
    decode_seconds = _time_command([sys.executable, "-c", decode_program, *paths])
    send_seconds = _time_command([*TYPICA, "send", *paths, "--url", context.server.url, "--stream", feed.name])
    frame_count = feed.get("/status")["image_count"]
    context.erase_streams([feed])
    yield Row(
        "`typica send` on a video, to a new stream",
        frame_count / send_seconds,
        "PyAV's decode alone",
        frame_count / decode_seconds,
    )


def measure_startup(_: BenchmarkContext) -> Iterator[Row]:
    def time_server_start() -> float:
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            with Server(directory):
                return time.perf_counter() - start_time

    import_seconds = np.median([_time_command([sys.executable, "-c", "import torch"]) for _ in range(3)])
    yield Row(
        "Start to ready",
        np.median([time_server_start() for _ in range(3)]),
        '`python -c "import torch"`',
        import_seconds,
        "s",
    )


def measure_training(context: BenchmarkContext) -> Iterator[Row]:
    """Fashion-MNIST, then MNIST, on one thread."""
    torch.set_num_threads(1)
    datasets_by_name = {name: datasets.load_dataset(name, context.data_directory) for name in ("fashion", "mnist")}
    experiment = cult.Experiment("cult", ("fashion", "mnist"), CultLearner(cult.IMAGE_SIZE), cult.LAMBDA1)
    cult.run_experiment(experiment, datasets_by_name, 10, np.random.default_rng(0))
    result = cult.measure_time_to_target(experiment, datasets_by_name, 0)
    baseline = "`method: cult`" + ("" if result.has_cult_reached_target else ", which ends just short of it")
    yield Row("Training to the CULT paper's final loss", result.auto_seconds, baseline, result.cult_seconds, "s")


def _time_command(command: Sequence[str]) -> float:
    start_time = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time
