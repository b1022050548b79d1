"""Soak test with one camera and one frame per request: python -m benchmarks.soak [--batches 500000]

Reports Redis's memory use, the time to load the stream with an empty cache, and the bytes written to disk.
"""

import argparse
import asyncio
import socket
import tempfile
import time
from contextlib import ExitStack
from itertools import count, takewhile
from urllib.parse import urlsplit

import numpy as np
import redis

from tests.feeds import Feed, build_request, draw_images, get_stream_keys
from tests.processes import Server, wait_until
from typica_client import scenes
from typica_service.domain.settings import Settings
from typica_service.storage.connection import RedisConnection
from typica_service.storage.stream_store import StreamStore

FPS, DAY = 10, 86_400
THUMBNAIL_CONNECTION_COUNT = 8  # the order of thumbnails does not matter
DISTINCT_FRAME_COUNT = 1009  # sent in a loop
COLUMNS = ("Batches", "Keys", "Fields of state", "Redis", "API", "Cold load", "Rewrites", "Written, an image")


class SimulatedCamera:
    """Sends timestamps and idempotency keys like `typica send`, over raw sockets to minimize its own CPU time."""

    def __init__(self, server: Server, use_thumbnails: bool) -> None:
        self._frames = (
            draw_images(0, DISTINCT_FRAME_COUNT, side=32)
            if use_thumbnails
            else scenes.draw("day", DISTINCT_FRAME_COUNT)[:, 12:84]
        )
        self._bodies = [build_request(frame[None])["content"] for frame in self._frames]
        self._address = "127.0.0.1", urlsplit(server.url).port
        self._start_time, self._frame_indices = time.time() - 30 * DAY, count()

    def send_batches(self, batch_count: int, batch_size: int, connection_count: int = 1) -> None:
        with ExitStack() as stack:  # new connections each time, since the server closes idle ones
            connections = [
                stack.enter_context(socket.create_connection(self._address)) for _ in range(connection_count)
            ]
            readers = [stack.enter_context(connection.makefile("rb")) for connection in connections]
            for _ in range(batch_count // connection_count):
                for connection in connections:
                    connection.sendall(self._build_request(batch_size))
                for reader in readers:
                    headers = b"".join(takewhile(bytes.strip, reader))
                    response_body = reader.read(int(headers.partition(b"content-length: ")[2].partition(b"\r")[0]))
                    assert headers.startswith(b"HTTP/1.1 200"), response_body

    def _build_request(self, batch_size: int) -> bytes:
        indices = np.fromiter(self._frame_indices, int, batch_size)
        times = self._start_time + indices / FPS
        if batch_size == 1:
            query, body_format = f"?time={times[0]:.1f}", "npy"
            content = self._bodies[indices[0] % DISTINCT_FRAME_COUNT]
        else:
            ids = [f"frame-{index:08}" for index in indices]
            query, body_format = "", "npz"
            content = build_request(self._frames[indices % DISTINCT_FRAME_COUNT], ids=ids, times=times)["content"]
        headers = (
            f"POST /batches{query} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-{body_format}\r\n"
            f"Idempotency-Key: {indices[0]}\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        return headers.encode() + content


def measure_cold_load(url: str) -> float:
    """Return the minimum of 30 times, in seconds, to load the stream with an empty cache."""

    async def time_loads() -> float:
        connection, durations = RedisConnection(url), []
        for _ in range(30):
            start_time = time.perf_counter()
            await StreamStore(connection, settings).get_stream("default", with_tracker=True)
            durations.append(time.perf_counter() - start_time)
        await connection.close()
        return min(durations)

    settings = Settings()
    return asyncio.run(time_loads())


def get_written_bytes(server: Server) -> int:
    """Return the bytes that Redis has written to files, including rewrites: all its writes minus network output."""
    with redis.Redis.from_url(server.redis_url) as client:
        return (
            server.list_children("redis")[0].io_counters().write_chars - client.info("stats")["total_net_output_bytes"]
        )


def run_soak_test(
    server: Server, camera: SimulatedCamera, batch_count: int, report_count: int, connection_count: int
) -> None:
    print("| " + " | ".join(COLUMNS) + " |\n" + "|--:" * len(COLUMNS) + "|")
    with redis.Redis.from_url(server.redis_url) as client:
        for report in range(1, report_count + 1):
            initial_bytes = get_written_bytes(server)
            camera.send_batches(batch_count // report_count, 1, connection_count)
            keys = get_stream_keys(client, "default")
            cells = (
                f"{report * batch_count // report_count:,}",
                client.dbsize(),
                client.hlen(keys.state),
                f"{client.info('memory')['used_memory'] >> 20} MiB",
                f"{server.list_children('api')[0].memory_info().rss >> 20} MiB",
                f"{measure_cold_load(server.redis_url) * 1000:.1f} ms",
                client.info("persistence")["aof_rewrites"],
                f"{(get_written_bytes(server) - initial_bytes) * report_count / batch_count:,.0f} B",
            )
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def measure_write_volume(server: Server, camera: SimulatedCamera, frame_count: int) -> None:
    print("\n| Frames a batch | Written, an image | In whole blocks | A day at 10 fps |\n|--:|--:|--:|--:|")
    (process,) = server.list_children("redis")
    for batch_size in (1, 10, 32):
        initial_bytes, initial_block_bytes = get_written_bytes(server), process.io_counters().write_bytes
        camera.send_batches(frame_count // batch_size, batch_size)
        sent_count = frame_count // batch_size * batch_size
        bytes_per_frame = (get_written_bytes(server) - initial_bytes) / sent_count
        block_bytes_per_frame = (process.io_counters().write_bytes - initial_block_bytes) / sent_count
        daily_gigabytes = max(bytes_per_frame, block_bytes_per_frame) * FPS * DAY / 1e9
        print(
            f"| {batch_size} | {bytes_per_frame:,.0f} B | {block_bytes_per_frame:,.0f} B | {daily_gigabytes:.2f} GB |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=500_000)
    parser.add_argument("--reports", type=int, default=10)
    parser.add_argument("--thumbnails", action="store_true", help="32×32 images, which take a third of the time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Server(directory) as server:
        camera, feed = SimulatedCamera(server, arguments.thumbnails), Feed(server.http)
        camera.send_batches(96 if arguments.thumbnails else 48, 256)  # fills the environment's reservoir
        run_soak_test(
            server,
            camera,
            arguments.batches,
            arguments.reports,
            THUMBNAIL_CONNECTION_COUNT if arguments.thumbnails else 1,
        )
        if not arguments.thumbnails:
            wait_until(lambda: not feed.environments()[0]["learning"], 3600, 1)
            measure_write_volume(server, camera, 3200)
        assert len(feed.events()) == 1, feed.events()
        assert "Traceback" not in server.output, server.output


if __name__ == "__main__":
    main()
