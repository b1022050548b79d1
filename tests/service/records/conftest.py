import shutil
import uuid

import pytest

from tests.feeds import Feed
from tests.postgres import Postgres
from tests.processes import LONG_VERDICT_TIMEOUT, Server
from tests.service.helpers import read_data_files


@pytest.fixture(scope="session")
def postgres():
    if not shutil.which("initdb"):
        pytest.skip("PostgreSQL's initdb is not on PATH")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def database_server(request):
    """None for SQLite. A test that uses this fixture runs on both databases."""
    return request.getfixturevalue("postgres") if request.param == "postgres" else None


@pytest.fixture
def database_variables(database_server):
    """The variables that give a private server a database of its own."""
    return {"TYPICA_DATABASE_URL": database_server.create_database()} if database_server else {}


@pytest.fixture(scope="session")
def records_server(request, database_server, tmp_path_factory):
    if database_server is None:
        yield request.getfixturevalue("server")
        return
    variables = LONG_VERDICT_TIMEOUT | {"TYPICA_DATABASE_URL": database_server.create_database()}
    with Server(tmp_path_factory.mktemp("data"), env=variables) as server:
        yield server
        assert "Traceback" not in server.output


@pytest.fixture
def feed(records_server):
    feed = Feed(records_server.http, f"test-{uuid.uuid4().hex[:8]}")
    yield feed
    records_server.http.delete(f"/streams/{feed.name}")


@pytest.fixture
def is_stored(database_server):
    """A function that returns whether a server's data directory or its PostgreSQL tables contain the given bytes."""

    def search_files(server, content):
        files = read_data_files(server) + (database_server.read_table_files() if database_server else [])
        return any(content in file for file in files)

    return search_files
