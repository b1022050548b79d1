"""State that the benchmark groups share. Each fixture is created on first use, so a single group runs quickly."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import datasets
from benchmarks.speed.load_generator import run_http_load, serialize_request
from tests.feeds import Feed, build_request
from tests.processes import Server
from typica_models.images import Pixels
from typica_models.learning import compute_reservoir_capacity

BATCH_SIZE = 64
REPETITION_COUNT = 9
REFERENCE_LABEL = "The first row"

type Measurement = Callable[[float], float]
"""Runs for the given number of seconds, and returns the measured value."""


class Row(NamedTuple):
    workload: str
    value: float
    baseline: str
    baseline_value: float
    unit: str = "images/s"


@dataclass
class BenchmarkContext:
    server: Server
    temporary_directory: Path
    data_directory: Path | None
    video: Path | None
    peer_python: str | None
    duration_seconds: float
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @cached_property
    def images(self) -> Pixels:
        return datasets.load_dataset("cifar", self.data_directory).images

    @contextmanager
    def start_peer(self) -> Iterator[Callable[[str, float], float]]:
        """Start Alibi Detect, and yield a function from a detector name and a duration to images per second."""
        np.save(sample_path := self.temporary_directory / "images.npy", self.images[:4096])
        command = [self.peer_python, "-P", Path(__file__).with_name("alibi_peer.py"), sample_path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def measure_detector(detector: str, duration_seconds: float) -> float:
                print(detector, duration_seconds, file=process.stdin, flush=True)
                return float(process.stdout.readline())

            assert process.stdout.readline() == "ready\n"
            yield measure_detector

    @cached_property
    def trained_feed(self) -> Feed:
        feed = Feed(self.server.http, "settled")
        self.fill_reservoir(feed)
        feed.wait_until_trained()
        assert not feed.get("/environment")["learning"]
        return feed

    @cached_property
    def reference_measurement(self) -> Measurement:
        return self.create_measurement(self.build_requests([self.trained_feed.name]), BATCH_SIZE)

    def compare_measurements(
        self,
        workload: str,
        measurement: Measurement,
        baseline: str,
        baseline_measurement: Measurement,
        unit: str = "images/s",
    ) -> Row:
        """Return the medians of interleaved repetitions, since a machine's speed varies from second to second."""
        seconds_each = self.duration_seconds / REPETITION_COUNT
        samples = [(measurement(seconds_each), baseline_measurement(seconds_each)) for _ in range(REPETITION_COUNT)]
        value, baseline_value = np.median(samples, 0).tolist()
        return Row(workload, value, baseline, baseline_value, unit)

    def create_measurement(self, requests: Sequence[bytes], images_per_request: int) -> Measurement:
        request_cycle = cycle(requests)  # each repetition resumes where the previous one stopped
        return lambda duration_seconds: (
            run_http_load(self.server.url, request_cycle, images_per_request, duration_seconds).rate
        )

    def sample_images(self, count: int) -> Pixels:
        return self.images[self.rng.integers(len(self.images), size=count)]

    def fill_reservoir(self, feed: Feed) -> None:
        """Send enough images to fill the reservoir of `feed`."""
        feed.send(self.sample_images(compute_reservoir_capacity((32, 32), 3) + 1024), 1024)

    def build_requests(self, streams: Sequence[str], batch_size: int = BATCH_SIZE) -> list[bytes]:
        """Return enough distinct requests that no stream receives only a few repeated images."""
        count = max(min(len(self.images) // batch_size, 4096), len(streams) * 32)
        return [
            serialize_request(
                self.server.url, "/batches", streams[i % len(streams)], **build_request(self.sample_images(batch_size))
            )
            for i in range(count)
        ]

    def erase_streams(self, feeds: Sequence[Feed]) -> None:
        for feed in feeds:
            self.server.http.delete(f"/streams/{feed.name}").raise_for_status()
