"""Read-only requests: embeddings, the history, and all of the dashboard's requests."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import redis

from benchmarks.speed.context import BenchmarkContext, Row
from benchmarks.speed.load_generator import measure_throughput, serialize_request
from tests.feeds import NPY, Feed, build_request, draw_images, get_stream_keys
from tests.processes import Server
from typica_models.learning import AutoLearner

DAY = 86_400
CHART_POINTS = 480  # the dashboard's `limit`


def measure_embedding(context: BenchmarkContext) -> Iterator[Row]:
    feed, images, url = context.trained_feed, context.sample_images(256), context.server.url
    content = build_request(images)
    content["headers"]["Accept"] = NPY
    server_measurement = context.create_measurement(
        [serialize_request(url, "/embed", feed.name, **content)], len(images)
    )
    with redis.Redis.from_url(context.server.redis_url) as client:
        key = get_stream_keys(client, feed.name).get_blob_key("model", feed.wait_until_trained()["model_version"])
        learner = AutoLearner.from_bytes(b"".join(client.lrange(key, 0, -1)))
    encoder_measurement = partial(measure_throughput, lambda: learner.embed(images), len(images))
    yield context.compare_measurements(
        "`POST /embed`, 256 images", server_measurement, "The bare encoder", encoder_measurement
    )


def measure_dashboard(context: BenchmarkContext) -> Iterator[Row]:
    """Uses a separate server, first with one stream and then with 200."""
    with Server(context.temporary_directory / "dashboard", "--no-worker") as server:
        feed, now = Feed(server.http, "camera 0"), time.time()
        _send_90_days(feed, now)
        day, quarter = ({"start": now - days * DAY, "end": now} for days in (1, 90))

        def measure_latency_ms(requests: Sequence[tuple[str, dict[str, object]]]) -> float:
            def send_requests() -> None:
                for path, query in requests:
                    server.http.get(path, params=query).raise_for_status()

            return 1000 / measure_throughput(send_requests, 1, context.duration_seconds / 2)

        stream_params = {"stream": feed.name}
        day_request, quarter_request = (
            ("/history", stream_params | time_range | {"limit": CHART_POINTS}) for time_range in (day, quarter)
        )
        yield Row(
            "`GET /history` over 90 days",
            measure_latency_ms([quarter_request]),
            "Over one day",
            measure_latency_ms([day_request]),
            "ms",
        )

        streams_request = ("/streams", {})
        events_request = ("/events", stream_params | day | {"order": "newest", "limit": 100})
        page_requests = [
            streams_request,
            (f"/streams/{feed.name}", {}),
            ("/environments", stream_params),
            day_request,
            events_request,
            events_request,
            ("/frame", stream_params),
        ]
        page_baseline_ms, streams_baseline_ms = measure_latency_ms(page_requests), measure_latency_ms([streams_request])
        for index in range(1, 200):
            Feed(server.http, f"camera {index}").send(draw_images(index, 64))
        yield Row(
            "All of the dashboard's requests, with 200 streams",
            measure_latency_ms(page_requests),
            "With one",
            page_baseline_ms,
            "ms",
        )
        yield Row(
            "Of those, `GET /streams` alone",
            measure_latency_ms([streams_request]),
            "With one",
            streams_baseline_ms,
            "ms",
        )


def _send_90_days(feed: Feed, now: float) -> None:
    """An image every 10 minutes, and in the last day every 30 seconds. Day and night alternate."""
    times = np.concatenate([np.arange(now - 90 * DAY, now - DAY, 600), np.arange(now - DAY, now, 30)])
    days, nights = (draw_images(index, len(times)) for index in (0, 1))
    feed.send(np.where((times % DAY < DAY / 2)[:, None, None, None], days, nights), 36, times=times)
