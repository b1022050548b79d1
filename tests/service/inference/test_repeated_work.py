"""A retry or an abandoned request must not cost further passes of the backbone."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tests.feeds import Feed, build_request
from tests.parts import draw_parts
from tests.processes import Process, find_free_port, wait_until

# An API process that logs a line for each image that passes through the inspection backbone.
COUNTING_API = """
import socket, sys, uvloop
from typica_models.backbones.network import Backbone
from typica_service.domain.settings import Settings
from typica_service.runtime.api_process import run_api

compute_patch_tokens = Backbone.compute_patch_tokens

def log_pass(self, images, *arguments):
    print("backbone pass\\n" * len(images), end="", flush=True)
    return compute_patch_tokens(self, images, *arguments)

Backbone.compute_patch_tokens = log_pass
uvloop.run(run_api(Settings(), socket.create_server(("127.0.0.1", int(sys.argv[1])))))
"""


def test_retries_and_abandoned_requests_are_not_inspected(server, stream, enter_context, tmp_path):
    shared = Feed(server.http, stream, inspect=True, resolution=112)
    shared.post("/environments", draw_parts("bracket", 8)).raise_for_status()
    shared.wait_until_trained()
    port = find_free_port()
    variables = {"TYPICA_REDIS_URL": server.redis_url, "PROMETHEUS_MULTIPROC_DIR": tmp_path, "OMP_NUM_THREADS": 1}
    api = enter_context(Process([sys.executable, "-c", COUNTING_API, port], variables))
    feed = Feed(enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)), stream)

    def is_ready():
        with suppress(httpx.ConnectError):
            return feed.http.get("/readyz").is_success

    def count_passes():
        return api.output.count("backbone pass")

    wait_until(is_ready)
    images = draw_parts("bracket", 4, seed=1)
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda _: feed.post("/batches", images, key="once").json(), range(3)))
    assert replies == [feed.post("/batches", images, key="once").json()] * 3
    assert count_passes() == 4

    request = build_request(images[:, ::4, ::4].repeat(250, 0))
    head = f"POST /batches?stream={stream} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-npy\r\n"
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(request['content'])}\r\n\r\n".encode() + request["content"])
        wait_until(lambda: count_passes() > 4)
    # This request waits behind whatever its stream still has queued.
    feed.post("/environment", images).raise_for_status()
    assert count_passes() < 500
    assert feed.get("/status")["image_count"] == 4
