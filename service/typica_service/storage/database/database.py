"""Blocking access to the databases of all streams."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic.util import CommandError

from typica_service.domain.errors import UnavailableError
from typica_service.storage.database.backends import Backend, PostgresBackend, SqliteBackend
from typica_service.storage.database.coverage import CoverageReader
from typica_service.storage.database.image_reader import ImageReader
from typica_service.storage.database.image_writer import ImageWriter
from typica_service.storage.database.migrations import upgrade_schema
from typica_service.storage.database.tables import state
from typica_service.storage.database.vector_table import VectorTable

log = logging.getLogger(__name__)


class Session:
    """One transaction on one stream's database."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.vectors = VectorTable(connection)
        self.reader = ImageReader(connection)
        self.coverage = CoverageReader(connection)
        self.writer = ImageWriter(connection, self.vectors)


class Database:
    """Each method raises UnavailableError if the database fails."""

    def __init__(self, location: str | Path, connection_count: int = 1) -> None:
        """`location` is the URL of a PostgreSQL database, or a directory for SQLite files."""
        self._backend: Backend = (
            SqliteBackend(location) if isinstance(location, Path) else PostgresBackend(location, connection_count)
        )
        self._upgraded_uids: set[str] = set()
        self._last_error_message = ""

    @contextmanager
    def open_session(self, uid: str, *, is_write: bool = False) -> Iterator[Session]:
        """Creates or upgrades the database of the stream `uid` first, if that is needed."""
        with self._translate_errors(uid):
            if uid not in self._upgraded_uids:
                self._backend.create_database(uid)
                with self._backend.begin_transaction(uid, is_write=True) as connection:
                    upgrade_schema(connection)
                self._upgraded_uids.add(uid)
            with self._backend.begin_transaction(uid, is_write=is_write) as connection:
                yield Session(connection)

    def purge_erased_rows(self, uid: str, max_bytes: int | None = None) -> bool:
        """Removes erased rows from the disk. Returns False, and does not, if the stream has over `max_bytes`."""
        with self.open_session(uid) as session:
            row = session.connection.execute(sa.select(state)).one()
            if row.erasure_count == row.purged_count:
                return True
            if max_bytes is not None and session.writer.measure_size() > max_bytes:
                return False
        with self._translate_errors(uid):
            self._backend.rewrite_files(uid)
        with self.open_session(uid, is_write=True) as session:
            session.connection.execute(state.update().values(purged_count=row.erasure_count))
        return True

    def delete_expired(self, uid: str, min_arrival_time: float, max_bytes: int, max_vector_count: int) -> None:
        """Deletes the oldest records and vectors until the stream is within these limits, in short transactions."""
        has_more = True
        while has_more:
            with self.open_session(uid, is_write=True) as session:
                session.vectors.limit_count(max_vector_count)
                has_more = session.writer.delete_oldest(min_arrival_time, max_bytes)
        with self._translate_errors(uid):
            self._backend.release_free_pages(uid)

    def drop_database(self, uid: str) -> None:
        self._upgraded_uids.discard(uid)
        with self._translate_errors(uid):
            self._backend.drop_database(uid)

    def list_uids(self) -> list[str]:
        with self._translate_errors():
            return self._backend.list_uids()

    def close(self) -> None:
        self._backend.close()

    @contextmanager
    def _translate_errors(self, uid: str = "") -> Iterator[None]:
        """Logs a cause once, however often it repeats. It may name a host or a path, so no reply includes it."""
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.Error, CommandError, OSError) as error:
            self._upgraded_uids.discard(uid)  # another process, or a restore, may have dropped its tables
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            if (message := str(cause).partition("\n")[0]) != self._last_error_message:
                self._last_error_message = message
                log.warning("The record database is unavailable: %s", message)
            raise UnavailableError("the record database is unavailable; the server's log has the cause") from error
