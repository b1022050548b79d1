import os
import socket
import warnings

import av
import pytest
from typer.testing import CliRunner

from tests.processes import Server
from typica_client import Client
from typica_client.cli import app


@pytest.fixture(autouse=True)
def isolate_settings(monkeypatch, tmp_path_factory):
    for name in ("URL", "STREAM", "API_KEY", "INGEST_KEY", "STATE_DIR"):
        monkeypatch.delitem(os.environ, f"TYPICA_{name}", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(autouse=True)
def restore_warning_filter():
    """pytest replaces the warning filter that the client sets on import."""
    warnings.filterwarnings("ignore", category=av.error.UnusedOptionWarning)


@pytest.fixture(scope="session")
def keyed_server(tmp_path_factory):
    """A server without a worker, which requires the API key `key` or the ingest key `camera-key`."""
    keys = {"TYPICA_API_KEY": "key", "TYPICA_INGEST_KEY": "camera-key"}
    with Server(tmp_path_factory.mktemp("data"), "--no-worker", env=keys) as server:
        yield server


@pytest.fixture
def unreachable_url():
    """The URL of a port that is bound, so that no other test takes it, but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture
def run_typica(server, stream):
    """Runs a command against the test's stream, asserts its exit status, and returns its output."""

    def run_command(*arguments, status=0, input=None):
        env = {"TYPICA_URL": server.url, "TYPICA_STREAM": stream}
        result = CliRunner().invoke(app, list(map(str, arguments)), env=env, input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run_command


@pytest.fixture
def client(server, stream):
    with Client(server.url, stream) as client:
        yield client
