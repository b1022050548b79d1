"""Measures the inference scheduler's fairness: python -m benchmarks.fairness [--seconds 30]

Times one inspected part, one frame of a plain camera, and `GET /metrics`: first on an idle server, then while six other
streams each inspect 64 parts per request and another stream enrols. Prints the ratios of the two latencies.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from threading import Event

import httpx
import numpy as np

from tests.feeds import Feed
from tests.parts import draw_parts
from tests.processes import Server
from typica_client import scenes
from typica_models.images import Pixels

PRODUCT = "bracket"
BULK_STREAM_COUNT = 6
BULK_BATCH_SIZE = 64
TRAINING_IMAGE_COUNT = 16  # for each stream that inspects
ENROLMENT_IMAGE_COUNT = 64  # for the stream that enrols during the measurement
PROBE_IMAGE_COUNT = 256  # distinct images, sent in a loop
WARM_UP_SECONDS = 5
RAMP_UP_SECONDS = 1  # for the bulk requests to reach the scheduler
HTTP_TIMEOUT_SECONDS = 600

type Request = Callable[[], object]


def enrol_stream(http: httpx.Client, name: str, images: Pixels) -> Feed:
    """Create the inspection stream `name`, and wait until its memory bank is trained on `images`."""
    feed = Feed(http, name, inspect=True)
    feed.post("/environments", images).raise_for_status()
    feed.wait_until_trained()
    return feed


def create_probes(http: httpx.Client, training_images: Pixels) -> dict[str, Request]:
    """Return the requests to time, by row title."""
    line = enrol_stream(http, "line", training_images)
    camera = Feed(http, "camera", learn="off")  # its training jobs would load the server in the idle phase
    part_images, frames = cycle(draw_parts(PRODUCT, PROBE_IMAGE_COUNT, 1)), cycle(scenes.draw("day", PROBE_IMAGE_COUNT))
    return {
        "One inspected part": lambda: line.send(next(part_images)[None]),
        "A plain camera's frame": lambda: camera.send(next(frames)[None]),
        "`GET /metrics`": lambda: http.get("/metrics").raise_for_status(),
    }


def create_background_requests(http: httpx.Client, training_images: Pixels) -> list[Request]:
    """Return one bulk inspection for each of `BULK_STREAM_COUNT` streams, and one enrolment."""
    bulk_images, enrolment_images = (
        draw_parts(PRODUCT, BULK_BATCH_SIZE, 2),
        draw_parts(PRODUCT, ENROLMENT_IMAGE_COUNT, 3),
    )
    feeds = [enrol_stream(http, f"bulk-{index}", training_images) for index in range(BULK_STREAM_COUNT)]

    def enrol_and_erase() -> None:
        feed = enrol_stream(http, "enrolment", enrolment_images)
        http.delete(f"/streams/{feed.name}").raise_for_status()

    return [*(partial(feed.send, bulk_images, BULK_BATCH_SIZE) for feed in feeds), enrol_and_erase]


@contextmanager
def repeat_in_background(requests: list[Request]) -> Iterator[None]:
    """Repeat each of `requests` on its own thread until the block ends, then raise the error of any that failed."""
    stop_event = Event()

    def repeat_request(request: Request) -> None:
        while not stop_event.is_set():
            request()

    with ThreadPoolExecutor(len(requests)) as executor:
        futures = [executor.submit(repeat_request, request) for request in requests]
        try:
            yield
        finally:
            stop_event.set()
    for future in futures:
        future.result()


def measure_latencies(probes: dict[str, Request], duration_seconds: float) -> dict[str, list[float]]:
    """Send `probes` one at a time, round-robin, and return the latencies of each in milliseconds."""
    latencies: dict[str, list[float]] = {title: [] for title in probes}
    deadline = time.perf_counter() + duration_seconds
    while time.perf_counter() < deadline:
        for title, send_request in probes.items():
            start_time = time.perf_counter()
            send_request()
            latencies[title].append(1000 * (time.perf_counter() - start_time))
    return latencies


def print_table(idle_latencies: dict[str, list[float]], loaded_latencies: dict[str, list[float]]) -> None:
    """Every ratio is relative to the median idle latency."""
    print("| Request | Idle, median | Loaded, median | Median ratio | p95 ratio | Maximum ratio | Loaded samples |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for title, latencies in loaded_latencies.items():
        idle_median = np.median(idle_latencies[title])
        quantiles = np.quantile(latencies, (0.5, 0.95, 1))
        ratios = " | ".join(f"{quantile / idle_median:.1f}×" for quantile in quantiles)
        print(f"| {title} | {idle_median:.1f} ms | {quantiles[0]:.1f} ms | {ratios} | {len(latencies)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="duration of the idle and of the loaded phase")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Server(directory) as server:
        server.http.timeout = httpx.Timeout(HTTP_TIMEOUT_SECONDS)
        training_images = draw_parts(PRODUCT, TRAINING_IMAGE_COUNT)
        probes = create_probes(server.http, training_images)
        background_requests = create_background_requests(server.http, training_images)
        measure_latencies(probes, WARM_UP_SECONDS)
        idle_latencies = measure_latencies(probes, arguments.seconds)
        with repeat_in_background(background_requests):
            time.sleep(RAMP_UP_SECONDS)
            loaded_latencies = measure_latencies(probes, arguments.seconds)
        print_table(idle_latencies, loaded_latencies)


if __name__ == "__main__":
    main()
