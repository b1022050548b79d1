"""`POST /batches`, by each kind of body and under each kind of load."""

import base64
import io
import os
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice

import av
import numpy as np
from PIL import Image

from benchmarks.speed.context import BATCH_SIZE, REFERENCE_LABEL, BenchmarkContext, Row
from benchmarks.speed.load_generator import CONNECTION_COUNT, measure_throughput, run_http_load, serialize_request
from tests.feeds import Feed, build_request, draw_images
from tests.processes import wait_until
from typica_client import Client

WARM_UP_IMAGE_COUNT = 5120  # more than the detector adapts to
JPEGS_PER_REQUEST = 16
REWRITE_SECONDS = 3  # for the rewrite of the append-only file that follows an erasure


def measure_trained_stream(context: BenchmarkContext) -> Iterator[Row]:
    with context.start_peer() as measure_peer:  # it selects its fastest configuration while the server is idle
        yield context.compare_measurements(
            "`POST /batches`, 64 colour 32×32, npy",
            context.reference_measurement,
            "Alibi Detect KS",
            partial(measure_peer, "ks"),
        )
        single_image_measurement = context.create_measurement(context.build_requests([context.trained_feed.name], 1), 1)
        yield context.compare_measurements(
            "One image per request",
            single_image_measurement,
            "Alibi Detect online MMD",
            partial(measure_peer, "online_mmd"),
        )


def measure_body_formats(context: BenchmarkContext) -> Iterator[Row]:
    batches = [context.sample_images(BATCH_SIZE) for _ in range(60)]
    files = [[_encode_image(Image.fromarray(image), "PNG") for image in images] for images in batches]
    forms = {
        "npz": [build_request(images, ids=np.arange(BATCH_SIZE)) for images in batches],
        "multipart PNGs": [{"files": [("images", file) for file in batch]} for batch in files],
        "JSON with base64 PNGs": [
            {"json": {"images": [base64.b64encode(file).decode() for file in batch]}} for batch in files
        ],
        "JSON with nested lists": [{"json": {"images": images.tolist()}} for images in batches],
    }
    for name, contents in forms.items():
        requests = [
            serialize_request(context.server.url, "/batches", context.trained_feed.name, **content)
            for content in contents
        ]
        yield context.compare_measurements(
            f"{REFERENCE_LABEL} as {name}",
            context.create_measurement(requests, BATCH_SIZE),
            REFERENCE_LABEL,
            context.reference_measurement,
        )
    with Client(context.server.url, context.trained_feed.name) as client:
        client_measurement = partial(
            measure_throughput,
            lambda: client.send(context.sample_images(BATCH_SIZE)),
            BATCH_SIZE,
            thread_count=CONNECTION_COUNT,
        )
        yield context.compare_measurements(
            f"{REFERENCE_LABEL} through the Python client",
            client_measurement,
            REFERENCE_LABEL,
            context.reference_measurement,
        )


def measure_jpeg_ingest(context: BenchmarkContext) -> Iterator[Row]:
    with av.open(str(context.video)) as clip:
        frames = [frame.to_image() for frame in islice(clip.decode(video=0), 256)]
    for size in ((768, 432), (1920, 1080)):
        files = [_encode_image(frame.resize(size, Image.Resampling.BILINEAR), "JPEG", quality=85) for frame in frames]
        forms = [
            {"files": [("images", file) for file in files[i : i + JPEGS_PER_REQUEST]]}
            for i in range(0, len(files), JPEGS_PER_REQUEST)
        ]
        feed = Feed(context.server.http, f"jpeg {size[0]}")
        for form in forms:
            feed.request("POST", "/batches", **form).raise_for_status()
        _stop_after_first_model([feed])
        server_measurement = context.create_measurement(
            [serialize_request(context.server.url, "/batches", feed.name, **form) for form in forms], JPEGS_PER_REQUEST
        )

        def decode_files(files: list[bytes] = files[::JPEGS_PER_REQUEST]) -> None:
            for file in files:
                Image.open(io.BytesIO(file)).load()

        pillow_measurement = partial(
            measure_throughput, decode_files, len(files[::JPEGS_PER_REQUEST]), thread_count=os.process_cpu_count() or 1
        )
        yield context.compare_measurements(
            f"Multipart JPEGs, {size[0]}×{size[1]}",
            server_measurement,
            "Pillow's full decode, all cores",
            pillow_measurement,
        )


def measure_during_training(context: BenchmarkContext) -> Iterator[Row]:
    run_load = partial(
        run_http_load,
        context.server.url,
        cycle(context.build_requests([context.trained_feed.name])),
        BATCH_SIZE,
        context.duration_seconds,
    )
    reference, training_feeds = run_load(), [Feed(context.server.http, f"training {i}") for i in range(2)]
    for feed in training_feeds:
        context.fill_reservoir(feed)
    wait_until(lambda: training_feeds[0].get("/status")["model_version"])
    loaded = run_load()
    assert not all(feed.get("/status")["training"]["idle"] for feed in training_feeds), "training ended too soon"
    context.erase_streams(training_feeds)
    yield Row(f"{REFERENCE_LABEL} while the worker trains", loaded.rate, REFERENCE_LABEL, reference.rate)
    yield Row("Its p99 latency", loaded.p99 * 1000, REFERENCE_LABEL, reference.p99 * 1000, "ms")
    time.sleep(REWRITE_SECONDS)


def measure_many_streams(context: BenchmarkContext) -> Iterator[Row]:
    reference, feeds = context.reference_measurement, [Feed(context.server.http, f"source {i}") for i in range(40)]
    for feed in feeds:
        feed.send(context.sample_images(2 * BATCH_SIZE), 2 * BATCH_SIZE)
    _stop_after_first_model(feeds)
    for feed in feeds:
        feed.send(context.sample_images(WARM_UP_IMAGE_COUNT), 1024)
    measurement = context.create_measurement(context.build_requests([feed.name for feed in feeds]), BATCH_SIZE)
    yield context.compare_measurements(f"{REFERENCE_LABEL} across 40 streams", measurement, REFERENCE_LABEL, reference)


def measure_many_environments(context: BenchmarkContext) -> Iterator[Row]:
    reference, feed, index = context.reference_measurement(context.duration_seconds), context.trained_feed, 0
    feed.configure(learn="approved").raise_for_status()
    while len(feed.environments()) < 100:
        index += 1
        assert index < 300, "300 synthetic distributions opened fewer than 100 environments"
        feed.send(context.sample_images(256) // 4 + draw_images(index, 256, side=32) // 4 * 3, 256)
    assert feed.send(context.sample_images(1024))[-1]["environment"] == 0
    yield Row(
        f"{REFERENCE_LABEL} among 100 environments",
        context.reference_measurement(context.duration_seconds),
        REFERENCE_LABEL,
        reference,
    )


def _stop_after_first_model(feeds: Sequence[Feed]) -> None:
    """Stop each stream's training after its first model: a trained stream's code path, without a full reservoir."""
    pending_feeds = list(feeds)

    def mark_trained_streams() -> bool:
        for feed in [feed for feed in pending_feeds if feed.get("/status")["model_version"]]:
            feed.patch(0, status="fault").raise_for_status()
            pending_feeds.remove(feed)
        return not pending_feeds

    wait_until(mark_trained_streams, 240, 0.2)
    for feed in feeds:
        feed.wait_until_trained()


def _encode_image(image: Image.Image, format: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()
