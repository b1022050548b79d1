"""The configurable limits on requests and on stored state."""

import select
import socket
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

from tests.feeds import NPY, Feed, draw_images
from tests.processes import LONG_VERDICT_TIMEOUT, Server, wait_until
from tests.service.helpers import assert_rejected

LIMITS = {
    "TYPICA_MAX_BODY_BYTES": 1 << 20,
    "TYPICA_MAX_BYTES_IN_FLIGHT": 3 << 19,
    "TYPICA_BODY_TIMEOUT": 4,
    "TYPICA_MAX_STREAMS": 2,
    "TYPICA_MAX_ENVIRONMENTS": 2,
    "TYPICA_MAX_CLASSES": 3,
    "TYPICA_MAX_PINS": 1,
    "TYPICA_MAX_RESERVOIR_BYTES": 100 * 768,
}
MEMORY_HEADROOM_BYTES = 1 << 30


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    """A server with low limits, whose API process can allocate only MEMORY_HEADROOM_BYTES more after its start."""
    with Server(tmp_path_factory.mktemp("data"), env=LIMITS | LONG_VERDICT_TIMEOUT) as server:
        (api_process,) = server.list_children("api")
        if hasattr(psutil, "RLIMIT_DATA"):
            api_process.rlimit(psutil.RLIMIT_DATA, (api_process.memory_info().data + MEMORY_HEADROOM_BYTES,) * 2)
        yield server
        assert server.list_children("api") == [api_process]
        assert "Traceback" not in server.output


@pytest.fixture
def feed(limited_server):
    yield Feed(limited_server.http)
    for stream in limited_server.http.get("/streams").json()["streams"]:
        limited_server.http.delete(f"/streams/{stream['stream']}")


def test_an_oversized_body_is_rejected(feed):
    assert_rejected(feed.post("/batches", draw_images(0, 2000)), 413, "1,048,576 bytes")
    chunks = (bytes(1 << 16) for _ in range(64))
    assert_rejected(feed.request("POST", "/batches", content=chunks, headers={"Content-Type": NPY}), 413, "limit")
    assert_rejected(feed.configure(backbone="x" * 100_000), 413, "65,536 bytes")


def begin_upload(server, content_length, sent_byte_count):
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=60)
    header = (
        f"POST /batches HTTP/1.1\r\nHost: localhost\r\nContent-Type: {NPY}\r\nContent-Length: {content_length}\r\n\r\n"
    )
    connection.sendall(header.encode() + bytes(sent_byte_count))
    return connection


def has_response(connection, timeout=0):
    return bool(select.select([connection], [], [], timeout)[0])


def is_at_capacity(server):
    """Probes with a body that is declared but not sent, and so does not count against `max_bytes_in_flight`."""
    with begin_upload(server, 1 << 20, 0) as probe:
        return has_response(probe, 0.3) and probe.recv(4096).startswith(b"HTTP/1.1 503")


def test_a_stalled_upload_counts_against_bytes_in_flight_until_its_timeout(limited_server, feed):
    large_batch = draw_images(0, 1000)

    def send_during_stalled_upload():
        """Returns the responses to a large and a small request, or None if the stalled upload timed out first."""
        with begin_upload(limited_server, 1 << 20, 1_000_000) as stalled_upload:
            wait_until(lambda: has_response(stalled_upload) or is_at_capacity(limited_server))
            responses = feed.post("/batches", large_batch), feed.post("/batches", draw_images(0, 1))
            is_before_timeout = not has_response(stalled_upload)
            assert stalled_upload.recv(4096).startswith(b"HTTP/1.1 408")
        return responses if is_before_timeout else None

    large_response, small_response = wait_until(send_during_stalled_upload)
    assert_rejected(large_response, 503, "max_bytes_in_flight")
    assert large_response.headers["Retry-After"] == "1"
    assert small_response.status_code == 200
    assert feed.send(large_batch, 1000)


def test_an_upload_of_single_bytes_times_out(limited_server):
    with begin_upload(limited_server, 1 << 20, 0) as connection:
        for _ in range(60):
            if has_response(connection, 0.7):
                break
            connection.sendall(b"x")
        else:
            pytest.fail("the upload was never rejected")
        assert connection.recv(4096).startswith(b"HTTP/1.1 408")


def test_deeply_nested_json_is_rejected(feed):
    nested_body = {"content": b"[" * 30_000 + b"]" * 30_000, "headers": {"Content-Type": "application/json"}}
    assert 400 <= feed.http.put("/streams/default", **nested_body).status_code < 500
    assert 400 <= feed.request("POST", "/batches", **nested_body).status_code < 500


def test_image_and_pixel_counts_are_limited(feed):
    feed.configure(image_size=128)
    assert_rejected(feed.post("/batches", np.zeros((8193, 1, 1, 1), np.uint8)), 413, "8,192")
    assert_rejected(feed.post("/batches", np.zeros((8192, 8, 8, 1), np.uint8)), 413, "working size")
    assert feed.get("/status")["image_count"] == 0


def test_stream_count_is_limited(feed):
    for name in "ab":
        Feed(feed.http, name).send(draw_images(0, 1))
    assert_rejected(feed.post("/batches", draw_images(0, 1)), 409, "limit of 2 streams")
    assert_rejected(feed.configure(learn="off"), 409, "limit of 2 streams")
    feed.http.delete("/streams/a")
    assert feed.send(draw_images(0, 1))


def test_class_count_is_limited(feed):
    assert_rejected(feed.post("/batches", draw_images(0, 4), labels=np.arange(4)), 413, "4 classes")
    assert feed.request("GET", "/status").status_code == 404
    feed.send(draw_images(0, 3), labels=np.arange(3))
    assert_rejected(feed.post("/batches", draw_images(0, 1), labels=["new"]), 413, "4 classes")
    assert feed.send(draw_images(0, 1), labels=["2"])[0]["batch_id"] == "2"


def test_environment_count_is_limited(feed):
    feed = Feed(feed.http, "many environments", learn="off")
    last_reply = feed.send(np.concatenate([draw_images(index, 512) for index in range(3)]))[-1]
    assert (last_reply["state"], len(feed.environments())) == ("atypical", 2)
    assert "limit" in last_reply["reason"]
    assert feed.events("atypical")


def test_pin_count_is_limited(feed):
    feed.configure(method="cult")
    for seed in range(2):
        feed.send(draw_images(0, 64, seed))
        feed.wait_until_trained()
    assert [feed.request("PUT", f"/models/{version}/pin").status_code for version in (1, 1, 2)] == [200, 200, 409]


def test_reservoir_size_is_limited(feed):
    feed.send(draw_images(0, 512))
    assert feed.read_metric("typica_reservoir_images") == 100
