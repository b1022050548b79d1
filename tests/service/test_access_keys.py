"""Keys with a role and a set of streams. The tests that iterate over the OpenAPI document cover every new route too."""

import hashlib
import json
import re
import sys
from contextlib import contextmanager

import httpx
import pytest
import redis
from fastapi import FastAPI
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from tests.feeds import Feed, build_request, draw_images
from tests.processes import Process, Server, wait_until
from typica_client import Client, cli
from typica_client.errors import Refused
from typica_service.api.parameters import StreamNameQuery
from typica_service.api.permissions import PermittedStreamsDependency, authorize_request
from typica_service.domain.errors import ForbiddenError
from typica_service.domain.stream_patterns import StreamPatterns
from typica_service.storage.access_keys import AccessKeyRecord

API_KEY = "administrator-secret"
OWN_STREAM = "acme-gate"
MARKER = "globex"  # in the name, and in every text, of the other customer's streams
OTHER_STREAMS = (f"{MARKER}-gate", "default")
PUBLIC_ROUTES = {("GET", "/healthz"), ("GET", "/readyz")}
READ_ONLY_POSTS = {"/environment", "/explain", "/embed", "/reconstruct", "/classify", "/similar"}
# A route that is added here needs a test that it gives a limited key only that key's streams.
SPANNING_ROUTES = {("GET", "/streams"), ("GET", "/metrics"), ("GET", "/report")}
SPANNING_ROUTES |= {("GET", "/alerts"), ("GET", "/silences"), ("POST", "/silences"), ("DELETE", "/silences/{id}")}


def fill_stream(server, name, text):
    feed = Feed(server.http, name)
    for environment in (0, 1):
        feed.send(draw_images(environment, 192), ids=[f"{text}-{index}" for index in range(192)], labels=[text] * 192)
    feed.patch(1, name=f"{text} night", status="fault").raise_for_status()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data"), "--no-worker", env={"TYPICA_API_KEY": API_KEY}) as running:
        for name in OTHER_STREAMS:
            fill_stream(running, name, MARKER)
        fill_stream(running, OWN_STREAM, "acme")
        yield running
        assert "Traceback" not in running.output


def issue_key(server, role, streams=("acme-*",)):
    return server.http.post("/keys", json={"name": "Acme", "role": role, "streams": streams}).raise_for_status().json()


@contextmanager
def connect_with_key(server, key):
    with httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {key}"}, trust_env=False) as http:
        yield http


def connect_with_role(server, role, streams=("acme-*",)):
    return connect_with_key(server, issue_key(server, role, streams)["key"])


def list_routes(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    return sorted({(method.upper(), path) for path in paths for method in paths[path]} - PUBLIC_ROUTES)


def call_route(http, method, path, stream, query=None):
    """Sends a request about `stream`, with 1 for each id, and with images if the method is POST."""
    url = re.sub(r"\{\w+\}", "1", path.replace("{name}", stream))
    content = (
        build_request(draw_images(0, 1)) if method == "POST" else {"json": {}} if method in ("PUT", "PATCH") else {}
    )
    return http.request(method, url, params={"stream": stream} if query is None else query, **content)


@pytest.mark.parametrize("role", ["read", "ingest", "operator"])
def test_no_route_gives_access_to_another_stream(server, role):
    other_stream = OTHER_STREAMS[0]
    queries = [None, {}, {"stream": ""}, {"stream": [OWN_STREAM, other_stream]}, {"stream": [other_stream, OWN_STREAM]}]
    summaries = [server.http.get(f"/streams/{name}").json() for name in OTHER_STREAMS]
    with connect_with_role(server, role) as http:
        for method, path in list_routes(server):
            for query in queries:
                response = call_route(http, method, path, other_stream, query)
                if (method, path) not in SPANNING_ROUTES:
                    assert response.status_code == 403, (method, path, query)
                elif response.status_code != 403:
                    assert MARKER not in response.text and '"default"' not in response.text, (method, path, query)
    for before in summaries:
        after = server.http.get(f"/streams/{before['stream']}").json()
        assert (after["revision"], after["image_count"]) == (before["revision"], before["image_count"])


def test_a_refusal_does_not_show_whether_a_stream_exists(server):
    with connect_with_role(server, "operator") as http:
        for method, path in set(list_routes(server)) - SPANNING_ROUTES:
            existing, missing = (call_route(http, method, path, name) for name in (OTHER_STREAMS[0], "missing"))
            assert existing.text.replace(OTHER_STREAMS[0], "missing") == missing.text, (method, path)


def test_a_read_key_reads_its_streams_and_changes_nothing(server):
    revision = server.http.get(f"/streams/{OWN_STREAM}").json()["revision"]
    with connect_with_role(server, "read") as http:
        for method, path in list_routes(server):
            response = call_route(http, method, path, OWN_STREAM)
            is_read = (method == "GET" and path != "/keys") or (method == "POST" and path in READ_ONLY_POSTS)
            assert (response.status_code not in (401, 403)) == is_read, (method, path, response.text)
            assert MARKER.encode() not in response.content, (method, path)
        assert [summary["stream"] for summary in http.get("/streams").json()["streams"]] == [OWN_STREAM]
        assert http.get("/openapi.json").status_code == 200
    assert server.http.get(f"/streams/{OWN_STREAM}").json()["revision"] == revision


def test_an_ingest_key_sends_and_configures_only(server):
    with connect_with_role(server, "ingest", ["sender-*"]) as http:
        routes = list_routes(server)
        permitted = {route for route in routes if call_route(http, *route, "sender-1").status_code != 403}
    assert permitted == {("POST", "/batches"), ("GET", "/streams/{name}"), ("PUT", "/streams/{name}")}
    assert server.http.get("/streams/sender-1").json()["image_count"] == 1


def test_watch_runs_with_an_ingest_key(server, enter_context, tmp_path):
    Image.fromarray(draw_images(0, 1)[0]).save(tmp_path / "frame.png")
    (config_file := tmp_path / "cameras.toml").write_text('[cameras.yard-1]\nurl = "."\nstale_after = 900')
    command = [sys.executable, "-m", "typica_client", "watch", config_file, "--url", server.url]
    watch = enter_context(Process(command, {"TYPICA_API_KEY": issue_key(server, "ingest", ["yard-*"])["key"]}))
    watch.wait_for_output("yard-1: watching")
    wait_until(lambda: server.http.get("/streams/yard-1").json()["image_count"] == 1)
    assert server.http.get("/streams/yard-1").json()["options"]["stale_after"] == 900


@pytest.mark.parametrize("streams", [["plant-*"], ["*"]])
def test_an_operator_key_calls_every_route_but_those_of_keys(server, streams):
    with connect_with_role(server, "operator", streams) as http:
        routes = list_routes(server)
        refused = {route for route in routes if call_route(http, *route, "plant-1").status_code in (401, 403)}
    assert refused == {("POST", "/keys"), ("GET", "/keys"), ("DELETE", "/keys/{id}")}


def test_metrics_of_the_whole_server_need_a_key_for_all_streams(server):
    with connect_with_role(server, "read") as http:
        samples = [line for line in http.get("/metrics").text.splitlines() if not line.startswith("#")]
    assert samples and all(f'stream="{OWN_STREAM}"' in line for line in samples)
    with connect_with_role(server, "read", ["*"]) as http:
        text = http.get("/metrics").text
    assert MARKER in text and "typica_workers" in text and "typica_http_requests_total" in text


def test_alerts_and_silences_are_limited_to_the_streams_of_the_key(server):
    def create_silence(http, *streams):
        return http.post("/silences", json={"streams": streams, "duration": 600})

    def list_alerting_streams(http):
        return {alert["stream"] for alert in http.get("/alerts").json()["alerts"]}

    shared_silence = create_silence(server.http, "acme-*", OTHER_STREAMS[0]).json()
    with connect_with_role(server, "operator") as http:
        assert list_alerting_streams(server.http) >= {OWN_STREAM, *OTHER_STREAMS}
        assert list_alerting_streams(http) == {OWN_STREAM}
        for streams in (["*"], ["acme*"], ["*-gate"], [OWN_STREAM, OTHER_STREAMS[0]]):
            assert create_silence(http, *streams).status_code == 403
        own_silence = create_silence(http, "acme-g*").raise_for_status().json()
        assert [silence["id"] for silence in http.get("/silences").json()["silences"]] == [own_silence["id"]]
        assert http.delete(f"/silences/{shared_silence['id']}").status_code == 404
        assert http.delete(f"/silences/{own_silence['id']}").status_code == 204
    assert server.http.delete(f"/silences/{shared_silence['id']}").status_code == 204


def test_a_new_route_is_denied_unless_it_names_or_filters_streams():
    app = FastAPI()

    @app.get("/global")
    def read_global(): ...

    @app.get("/optional")
    def read_optional(stream: str | None = None): ...

    @app.get("/hidden", include_in_schema=False)
    def read_hidden(stream: StreamNameQuery = "default"): ...

    @app.get("/filtered")
    def read_filtered(permitted: PermittedStreamsDependency): ...

    @app.post("/write")
    def write_stream(stream: StreamNameQuery = "default"): ...

    def is_permitted(method, path, query=b"stream=acme-1"):
        scope = {"app": app, "method": method, "path": path, "query_string": query}
        try:
            authorize_request(scope, AccessKeyRecord("0", "Acme", "read", ["acme-*"], 0, b""))
        except ForbiddenError:
            return False
        return True

    assert is_permitted("GET", "/filtered", b"") and is_permitted("GET", "/optional")
    assert not is_permitted("GET", "/optional", b"")
    assert not any(is_permitted(*route) for route in [("GET", "/global"), ("GET", "/hidden"), ("POST", "/write")])


def test_revocation_applies_at_once_on_another_server(server, start_server):
    other_server = start_server("--no-worker", "--redis-url", server.redis_url, env={"TYPICA_API_KEY": API_KEY})
    issued = issue_key(server, "read")
    with connect_with_key(other_server, issued["key"]) as http:
        assert http.get("/streams").status_code == 200
        assert server.http.delete(f"/keys/{issued['id']}").status_code == 204
        assert http.get("/streams").status_code == 401
    assert server.http.delete(f"/keys/{issued['id']}").status_code == 404


def test_a_server_without_a_key_issues_none(server_without_worker):
    response = server_without_worker.http.post("/keys", json={"name": "Acme", "role": "read", "streams": ["*"]})
    assert response.status_code == 403 and "TYPICA_API_KEY" in response.text


def test_only_a_digest_is_stored(server):
    issued = issue_key(server, "read")
    key_secret = issued["key"].rpartition("_")[2]
    with redis.Redis.from_url(server.redis_url) as client:
        record = client.hget("typica:keys", issued["id"])
    assert hashlib.sha256(issued["key"].encode()).digest() in record
    assert key_secret.encode() not in record and key_secret not in server.http.get("/keys").text + server.output
    with connect_with_key(server, issued["key"].replace(key_secret, "0" * 64)) as http:
        assert http.get("/streams").status_code == 401


@pytest.mark.parametrize(
    "changes", [{"role": "admin"}, {"streams": []}, {"streams": "acme-*"}, {"streams": [""]}, {"name": "a\nb"}]
)
def test_an_invalid_key_request_is_refused(server, changes):
    request = {"name": "Acme", "role": "read", "streams": ["acme-*"]} | changes
    assert server.http.post("/keys", json=request).status_code == 422


def test_commands_issue_list_and_revoke_keys(server):
    def run_command(*arguments):
        result = CliRunner().invoke(cli.app, ["keys", *arguments, "--url", server.url, "--api-key", API_KEY])
        assert result.exit_code == 0, result.output
        return result.stdout

    key = run_command("create", "[bold]Initech", "--role", "read", "--stream", "acme-*", "--stream", "x").strip()
    listed = json.loads(run_command("list", "--json"))[-1]
    assert (listed["name"], listed["role"], listed["streams"]) == ("[bold]Initech", "read", ["acme-*", "x"])
    assert listed["id"] in run_command("list")
    with Client(server.url, api_key=key) as client:
        assert [summary.stream for summary in client.streams()] == [OWN_STREAM]
        run_command("revoke", listed["id"])
        with pytest.raises(Refused, match="revoked"):
            client.streams()


def test_only_the_asterisk_is_special_in_a_pattern():
    patterns = StreamPatterns(["cam[1]", "what?", "site/*/door"])
    assert all(map(patterns.matches_name, ["cam[1]", "what?", "site/a/b/door"]))
    assert not any(map(patterns.matches_name, ["cam1", "whats", "CAM[1]", "cam[1]x", "what?\n", "site/door"]))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text("a[?*", max_size=4), st.text("a[?*", max_size=4), st.text("ab[?", max_size=3))
def test_a_covered_pattern_matches_no_other_stream(outer, inner, replacement):
    name, patterns = inner.replace("*", replacement), StreamPatterns([outer])
    assert StreamPatterns([inner]).matches_name(name)
    assert patterns.matches_name(name) or not patterns.covers_patterns([inner])
    assert patterns.covers_patterns([inner]) == patterns.matches_name(inner.replace("*", "z"))
