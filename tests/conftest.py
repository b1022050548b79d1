import shutil
import uuid
from contextlib import ExitStack

import pytest

from tests.feeds import Feed, erase_all_streams
from tests.processes import LONG_VERDICT_TIMEOUT, Server


@pytest.fixture(scope="session", autouse=True)
def isolate_user_directories(tmp_path_factory):
    """Keeps the client's journals out of the real home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A shared `typica serve`, for tests that use only their own streams. Only one timeout is not the default."""
    with Server(tmp_path_factory.mktemp("data"), env=LONG_VERDICT_TIMEOUT) as server:
        yield server
        assert "Traceback" not in server.output


@pytest.fixture
def empty_server(server):
    """The shared server without any stream, for a test that needs fixed names or the server's whole state."""
    erase_all_streams(server)
    yield server
    erase_all_streams(server)


@pytest.fixture(scope="session")
def shared_server_without_worker(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data"), "--no-worker") as server:
        yield server
        assert "Traceback" not in server.output


@pytest.fixture
def server_without_worker(shared_server_without_worker):
    """A shared `typica serve --no-worker` with default settings and no stream. A test may attach its own `Worker`."""
    yield shared_server_without_worker
    erase_all_streams(shared_server_without_worker)


@pytest.fixture
def stream(server):
    """A unique stream name. The stream is erased after the test."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    yield name
    server.http.delete(f"/streams/{name}")


@pytest.fixture
def find_program():
    """A function that returns the path of an executable, or skips the test if it is not on PATH."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@pytest.fixture
def enter_context():
    """A function that enters a context manager, such as a `Process`, and exits it when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def start_server(enter_context, tmp_path_factory):
    """A function that starts a private `typica serve`. A start takes seconds, so prefer a shared server."""

    def start_server(*arguments, env=None, data_dir=None):
        return enter_context(Server(data_dir or tmp_path_factory.mktemp("data"), *arguments, env=env))

    return start_server


@pytest.fixture
def feed(server, stream):
    return Feed(server.http, stream)
