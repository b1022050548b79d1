"""Image records: queries at two table sizes, search, the cost to ingest, and a camera's disk writes.

python -m benchmarks.records [queries] [search] [ingest] [writes] [--database-url URL]
"""

import argparse
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.load_generator import run_http_load, serialize_request
from tests.feeds import Feed, build_request, draw_images
from tests.processes import Redis, Server, wait_until
from typica_client import scenes
from typica_service.features.records.maintenance import DRAIN_DELAY_SECONDS, DRAIN_IMAGE_COUNT
from typica_service.features.records.similarity_index import SimilarityIndex
from typica_service.storage.database.database import Database
from typica_service.storage.records.base import PackedArray
from typica_service.storage.records.image_records import OutboxEntry, VectorBatch

DAY_SECONDS = 86_400
START_TIME = 20_000 * DAY_SECONDS
SPAN_DAYS = 90  # of every table, so a larger one has more records in each day
FILL_BATCH_SIZE = 16_384
QUERY_COUNT = 100
NEIGHBOR_COUNT = 10
LATENT_DIMENSION = 24  # of the synthetic vectors, which lie near a subspace as those of images do
INGEST_BATCH_SIZE = 64
CAMERA_FPS = 10
RETAINED_BYTES = 4 << 20  # the warm-up fills it; with less, each deletion would also compact the file


@contextmanager
def start_server(
    options: argparse.Namespace, *arguments: str, has_worker: bool = False, **variables: object
) -> Iterator[Server]:
    if options.database_url and "--redis-url" not in arguments:
        variables["TYPICA_DATABASE_URL"] = options.database_url
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory, *(() if has_worker else ("--no-worker",)), *arguments, env=variables) as server,
    ):
        yield server
        for summary in server.http.get("/streams").json()["streams"]:
            server.http.delete(f"/streams/{summary['stream']}")


def fill_database(database: Database, uid: str, positions: range, vectors: np.ndarray | None = None) -> None:
    """Inserts records through the drain's own code. About one in a thousand is flagged."""
    rng = np.random.default_rng(0)
    for start in positions[::FILL_BATCH_SIZE]:
        batch_positions = np.arange(start, min(start + FILL_BATCH_SIZE, positions.stop))
        scores = rng.exponential(0.145, len(batch_positions))
        entry = OutboxEntry(
            batch_id=start + 1,
            start_position=start,
            arrival_time=time.time(),
            predictions=np.c_[np.zeros_like(scores), scores].astype(np.float32).tobytes(),
            capture_times=(START_TIME + batch_positions / positions.stop * SPAN_DAYS * DAY_SECONDS).tobytes(),
            image_ids=[f"SN{position:010}" for position in batch_positions],
            flagged_indices=np.flatnonzero(scores >= 1).tolist(),
        )
        vector_batches = {}
        if vectors is not None:
            vector_batches[entry.batch_id] = VectorBatch("benchmark", PackedArray.from_numpy(vectors[batch_positions]))
        with database.open_session(uid, is_write=True) as session:
            session.writer.insert_entries([entry], vector_batches)


def measure_median_ms(function: Callable[[int], object]) -> float:
    """`function` gets the index of the query."""
    durations = []
    for index in range(QUERY_COUNT):
        start_time = time.perf_counter()
        function(index)
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)


def measure_table(options: argparse.Namespace, record_count: int) -> dict[str, float]:
    """Returns the median milliseconds of each query over HTTP, and the API's memory after them."""
    with start_server(options) as server:
        feed = Feed(server.http)
        feed.send(draw_images(0, 1), times=np.array([START_TIME]))
        feed.get("/images")
        with closing(Database(options.database_url or server.data_dir / "records")) as database:
            fill_database(database, server.http.get("/streams/default").json()["uid"], range(1, record_count))
        rng = np.random.default_rng(1)
        ids = [f"SN{position:010}" for position in rng.integers(1, record_count, QUERY_COUNT)]
        days = (START_TIME + DAY_SECONDS * rng.integers(SPAN_DAYS, size=QUERY_COUNT)).tolist()
        assert len(feed.get("/images", id=ids[0])["images"]) == 1
        queries: dict[str, Callable[[int], object]] = {
            "Lookup by id, ms": lambda index: feed.get("/images", id=ids[index]),
            "A page of 100, ms": lambda index: feed.get("/images", end=days[index] + DAY_SECONDS),
            "A page by score, ms": lambda _: feed.get("/images", order="score"),
            "A page of flagged, ms": lambda _: feed.get("/images", flagged=True),
            "A day's statistics, ms": lambda index: feed.get(
                "/statistics", start=days[index], end=days[index] + DAY_SECONDS
            ),
        }
        results = {name: measure_median_ms(query) for name, query in queries.items()}
        return results | {"The API's memory, MiB": server.list_children("api")[0].memory_info().rss / 2**20}


def measure_queries(options: argparse.Namespace) -> None:
    small, large = (measure_table(options, count) for count in options.record_counts)
    print("| Records | {:,} | {:,} | Ratio |\n|---|--:|--:|--:|".format(*options.record_counts))
    for name in small:
        print(f"| {name} | {small[name]:.1f} | {large[name]:.1f} | {large[name] / small[name]:.2f} |")


def draw_vectors(count: int, dimension: int) -> np.ndarray:
    """Returns unit vectors from 1,000 overlapping clusters in a subspace, with noise in every dimension."""
    rng = np.random.default_rng(0)
    centers, basis = rng.standard_normal((1000, LATENT_DIMENSION)), rng.standard_normal((LATENT_DIMENSION, dimension))
    chunks = []
    for start in range(0, count, FILL_BATCH_SIZE):
        length = min(FILL_BATCH_SIZE, count - start)
        latents = centers[rng.integers(len(centers), size=length)] + rng.standard_normal((length, LATENT_DIMENSION))
        chunk = latents @ basis + rng.standard_normal((length, dimension))
        chunks.append((chunk / np.linalg.norm(chunk, axis=1, keepdims=True)).astype(np.float16))
    return np.concatenate(chunks)


def measure_search(options: argparse.Namespace) -> None:
    """Times the search behind `/similar`, database reads included, for one query at a time."""
    queries, vectors = np.split(draw_vectors(QUERY_COUNT + options.vector_count, options.dimension), [QUERY_COUNT])
    matrix, expected, found = vectors.astype(np.float32), {}, {}
    half_norms = np.square(matrix).sum(1) / 2

    def scan_matrix(index: int) -> None:
        distances = half_norms - matrix @ queries[index].astype(np.float32)
        expected[index] = np.argpartition(distances, NEIGHBOR_COUNT)[:NEIGHBOR_COUNT]

    def search_index(index: int) -> None:
        found[index] = similarity_index.find_nearest(
            database, uid, "benchmark", queries[index, None], NEIGHBOR_COUNT
        ).keys

    uid, similarity_index = secrets.token_hex(8), SimilarityIndex()
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Database(options.database_url or Path(directory))) as database,
    ):
        fill_database(database, uid, range(len(vectors)), vectors)
        start_time = time.perf_counter()
        search_index(0)
        first_seconds = time.perf_counter() - start_time
        similarity_index.wait_until_built(uid)
        build_seconds = time.perf_counter() - start_time
        search_ms, scan_ms = measure_median_ms(search_index), measure_median_ms(scan_matrix)
        similarity_index.wait_until_built(uid)
        database.drop_database(uid)
    recall = np.mean([np.isin(expected[index], found[index]).mean() for index in expected])
    print(
        f"{len(vectors):,} synthetic vectors of {options.dimension}: recall at {NEIGHBOR_COUNT} {recall:.3f}, "
        f"{search_ms:.2f} ms against {scan_ms:.2f} ms for a NumPy scan ({search_ms / scan_ms:.3f}). "
        f"The first query took {first_seconds:.1f} s, and the index {build_seconds:.0f} s."
    )


def create_settled_feed(server: Server, images: np.ndarray, has_model: bool = False) -> Feed:
    """Returns a stream that stores no images for training, like one whose environment is learned in full."""
    feed = Feed(server.http)
    feed.send(images)
    if has_model:
        wait_until(lambda: feed.get("/status")["model_version"], 240, 0.2)
    feed.patch(0, status="fault").raise_for_status()
    if has_model:
        feed.wait_until_trained()
    return feed


def measure_ingest(options: argparse.Namespace) -> None:
    """The server without records has an outside Redis, which is configured like the embedded one."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        redis_options = "--rdbcompression", "no", "--auto-aof-rewrite-min-size", "256mb"
        stack.enter_context(Redis(directory, "--unixsocket", f"{directory}/redis.sock", *redis_options))
        servers = [
            stack.enter_context(start_server(options, *arguments, has_worker=options.model))
            for arguments in ((), ("--redis-url", f"unix://{directory}/redis.sock"))
        ]
        feeds = [create_settled_feed(server, draw_images(0, 5120, side=32), options.model) for server in servers]
        bodies = [build_request(draw_images(0, INGEST_BATCH_SIZE, seed, side=32)) for seed in range(1, 200)]
        rates: list[list[float]] = [[], []]
        for _ in range(options.repeats):
            for server, feed, server_rates in zip(servers, feeds, rates, strict=True):
                requests = [serialize_request(server.url, "/batches", feed.name, **content) for content in bodies]
                rate = run_http_load(server.url, cycle(requests), INGEST_BATCH_SIZE, options.seconds).rate
                start_time = time.perf_counter()
                feed.request("GET", "/images", {"limit": 1})  # the rest of the drain counts too
                server_rates.append(rate * options.seconds / (options.seconds + time.perf_counter() - start_time))
    with_records, without_records = map(statistics.median, rates)
    ratio = with_records / without_records
    print(f"Ingest: {with_records:,.0f} images/s with records, and {without_records:,.0f} without ({ratio:.0%}).")


def measure_writes(options: argparse.Namespace) -> None:
    """One batch a second, replayed without pauses, with each drain forced when it would be due.

    A low size limit makes retention delete as much as is inserted, as it does once records reach their age limit.
    PostgreSQL's own writes are not counted.
    """
    frames = scenes.draw("day", 1000)
    drain_batch_count = int(min(DRAIN_DELAY_SECONDS, DRAIN_IMAGE_COUNT / CAMERA_FPS))
    with start_server(options, TYPICA_MAX_RECORD_BYTES=RETAINED_BYTES, TYPICA_PURGE_INTERVAL=5) as server:
        feed, processes = (
            create_settled_feed(server, frames),
            server.list_children("redis") + server.list_children("api"),
        )

        def send_batches(batch_indices: range) -> np.ndarray:
            """Returns the bytes that Redis and the API have written so far."""
            for index in batch_indices:
                numbers = index * CAMERA_FPS + np.arange(CAMERA_FPS)
                columns = {
                    "ids": [f"frame-{number:08}" for number in numbers],
                    "times": START_TIME + numbers / CAMERA_FPS,
                }
                feed.post("/batches", frames[numbers % len(frames)], key=str(index), **columns).raise_for_status()
                if (index + 1) % drain_batch_count == 0:
                    feed.get("/images", limit=1)
            return np.array([psutil.Process(process.pid).io_counters().write_bytes for process in processes])

        before = send_batches(range(options.camera_seconds))
        written = send_batches(range(options.camera_seconds, 2 * options.camera_seconds)) - before
    redis_gb, database_gb = written * DAY_SECONDS / options.camera_seconds / 1e9
    print(f"A camera at {CAMERA_FPS} fps writes {redis_gb:.2f} GB a day in Redis, and {database_gb:.2f} GB in SQLite.")


MEASUREMENTS = {
    "queries": measure_queries,
    "search": measure_search,
    "ingest": measure_ingest,
    "writes": measure_writes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=MEASUREMENTS, help="default: all")
    parser.add_argument("--database-url", help="a PostgreSQL database that nothing else uses; default: SQLite")
    parser.add_argument("--record-counts", type=int, nargs=2, default=(100_000, 10_000_000))
    parser.add_argument("--vector-count", type=int, default=1_000_000)
    parser.add_argument("--dimension", type=int, default=384)
    parser.add_argument("--seconds", type=float, default=10, help="of each ingest run")
    parser.add_argument("--no-model", dest="model", action="store_false", help="ingest to a stream that has no model")
    parser.add_argument("--repeats", type=int, default=3, help="ingest runs of each server")
    parser.add_argument("--camera-seconds", type=int, default=3000, help="of footage, after as much to warm up")
    options = parser.parse_args()
    for name in options.names or MEASUREMENTS:
        MEASUREMENTS[name](options)


if __name__ == "__main__":
    main()
