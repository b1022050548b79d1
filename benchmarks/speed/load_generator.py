"""A load generator with low CPU overhead, since it shares the machine with the server."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import httpx
import numpy as np
import uvloop

CONNECTION_COUNT = 4


class LoadResult(NamedTuple):
    rate: float  # images per second
    p99: float  # seconds


def serialize_request(url: str, path: str, stream: str, **content: Any) -> bytes:
    """Return the bytes of an HTTP POST request to `path`."""
    request = httpx.Request("POST", url + path, params={"stream": stream}, **content)
    headers = [b"POST %b HTTP/1.1" % request.url.raw_path, *(b"%b: %b" % header for header in request.headers.raw)]
    return b"\r\n".join(headers) + b"\r\n\r\n" + request.read()


def run_http_load(url: str, requests: Iterator[bytes], images_per_call: int, duration_seconds: float) -> LoadResult:
    """Send `requests` for `duration_seconds`. Raises RuntimeError for any status other than 200."""
    address, latencies = httpx.URL(url), []

    async def send_until(deadline: float) -> None:
        reader, writer = await asyncio.open_connection(address.host, address.port, limit=1 << 22)
        while (send_time := time.perf_counter()) < deadline:
            writer.write(next(requests))
            headers = await reader.readuntil(b"\r\n\r\n")
            response_body = await reader.readexactly(int(headers.partition(b"content-length: ")[2].partition(b"\r")[0]))
            if not headers.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(response_body.decode())
            latencies.append(time.perf_counter() - send_time)
        writer.close()

    async def run_connections() -> float:
        start_time = time.perf_counter()
        await asyncio.gather(*(send_until(start_time + duration_seconds) for _ in range(CONNECTION_COUNT)))
        return time.perf_counter() - start_time

    elapsed = uvloop.run(run_connections())
    return LoadResult(len(latencies) * images_per_call / elapsed, float(np.quantile(latencies, 0.99)))


def measure_throughput(
    function: Callable[[], object], images_per_call: int, duration_seconds: float, thread_count: int = 1
) -> float:
    """Return the images per second of `function`, called in a loop on each of `thread_count` threads."""
    function()
    start_time = time.perf_counter()

    def call_repeatedly(_: int) -> int:
        call_count = 0
        while time.perf_counter() < start_time + duration_seconds:
            function()
            call_count += 1
        return call_count

    with ThreadPoolExecutor(thread_count) as pool:
        call_count = sum(pool.map(call_repeatedly, range(thread_count)))
    return call_count * images_per_call / (time.perf_counter() - start_time)
