"""Deletion of images from disk, API keys, and cross-origin requests."""

import stat

import httpx
import numpy as np
import pytest

from tests.feeds import Feed, build_request, draw_images
from tests.processes import Server, wait_until
from tests.service.helpers import is_on_disk, read_data_files

KEY_VARIABLES = {"TYPICA_API_KEY": "secret", "TYPICA_INGEST_KEY": "camera"}


def test_erased_images_are_purged_from_disk(empty_server):
    server, images = empty_server, draw_images(0, 256, seed=7919)  # a seed that no other test stores
    feed = Feed(server.http)
    feed.send(images, labels=np.arange(256) % 2)
    assert is_on_disk(server, images)
    server.http.delete("/streams/default")
    wait_until(lambda: not is_on_disk(server, images), interval=0.5)


def test_expired_images_and_pictures_are_purged_from_disk_without_a_worker(start_server):
    server = start_server("--no-worker", env={"TYPICA_IMAGE_TTL": 12, "TYPICA_PURGE_INTERVAL": 1})
    feed, images = Feed(server.http), draw_images(0, 256)
    feed.send(images)
    assert is_on_disk(server, images)
    (event,) = feed.events("opened")
    picture_path = f"/events/{event['id']}/picture"
    picture = feed.request("GET", picture_path).raise_for_status().content

    wait_until(lambda: not is_on_disk(server, images), interval=0.5)
    wait_until(lambda: feed.request("GET", "/frame").status_code == 404 and not feed.events()[0]["picture"])
    assert feed.request("GET", picture_path).status_code == 404
    wait_until(lambda: not any(picture in content for content in read_data_files(server)), interval=0.5)
    assert feed.request("GET", "/embed").status_code == 410
    assert feed.send(draw_images(0, 64, 1))[0]["state"] == "typical"


def test_learn_off_stores_no_image(server_without_worker):
    server, earlier_images, images = server_without_worker, draw_images(0, 256), draw_images(0, 256, 1)
    feed = Feed(server.http)
    feed.send(earlier_images)
    feed.configure(learn="off")
    feed.send(images, labels=np.arange(256) % 2)
    assert not is_on_disk(server, images)
    wait_until(lambda: not is_on_disk(server, earlier_images), interval=0.5)


def test_the_embedded_redis_is_accessible_only_to_its_owner(server):
    socket = (server.data_dir / "redis.sock").resolve()
    for path in (socket, socket.parent, server.data_dir / "redis"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o700
    assert not server.list_children("redis")[0].net_connections("inet")


@pytest.fixture(scope="module")
def server_with_keys(tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("data"), "--no-worker", env=KEY_VARIABLES) as server,
        httpx.Client(base_url=server.url, trust_env=False) as anonymous_client,
    ):
        yield server, anonymous_client


def test_every_route_needs_the_key(server_with_keys):
    server, anonymous_client = server_with_keys
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = {(method, path) for path in paths for method in paths[path]} | {("get", "/docs"), ("get", "/openapi.json")}
    for method, path in routes - {("get", "/healthz"), ("get", "/readyz")}:
        for key, status in ((None, 401), ("wrong", 401), ("camera", 422 if path == "/batches" else 403)):
            reply = anonymous_client.request(method, path, headers={"Authorization": f"Bearer {key}"} if key else {})
            assert (reply.status_code, bool(reply.json()["detail"])) == (status, True), (method, path, key)
    for path in ("/", "/healthz", "/readyz", "/static/scripts/main.js"):
        assert anonymous_client.get(path).status_code == 200


def test_a_browser_opens_the_docs_with_the_key_as_password(server_with_keys):
    _, anonymous_client = server_with_keys
    assert "Basic" in anonymous_client.get("/docs").headers["WWW-Authenticate"]
    assert anonymous_client.get("/docs", auth=("me", "secret")).status_code == 200
    assert anonymous_client.get("/streams", auth=("me", "secret")).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"},
        {"Host": "[not an address"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_cross_origin_requests_are_forbidden(feed, headers):
    request = build_request(draw_images(0, 4))
    request["headers"] |= headers
    assert feed.request("POST", "/batches", **request).status_code == 403
    assert feed.request("GET", "/streams", headers=headers).status_code == 403
    assert feed.request("GET", "/status").status_code == 404


def test_same_origin_requests_are_allowed(server):
    for host in (server.url.removeprefix("http://"), "localhost:8000", "[::1]:8000"):
        headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        assert server.http.get("/streams", headers=headers).status_code == 200
