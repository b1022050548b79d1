"""What differs between SQLite and PostgreSQL: where a stream's tables are, and how they are locked and purged."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

LOCK_TIMEOUT_SECONDS = 10
CONNECT_TIMEOUT_SECONDS = 4
MAX_CACHED_ENGINES = 1024
MAX_FREE_PAGES, MAX_FREE_FRACTION = 16_384, 1 / 4  # of a SQLite file; the next drains reuse that many


class Backend(Protocol):
    def create_database(self, uid: str) -> None:
        """Creates the file or schema of the stream `uid`, without tables, unless it exists."""

    def begin_transaction(self, uid: str, *, is_write: bool) -> AbstractContextManager[sa.Connection]:
        """A stream has one write transaction at a time, across all processes."""

    def rewrite_files(self, uid: str) -> None:
        """Copies the live rows to new pages, so that no deleted row remains on disk."""

    def release_free_pages(self, uid: str) -> None:
        """Call after retention has deleted rows."""

    def drop_database(self, uid: str) -> None: ...

    def list_uids(self) -> list[str]: ...

    def close(self) -> None: ...


class SqliteBackend:
    """No connection stays open, so no process holds an erased file.

    The rollback journal writes each appended or expired page once, where a write-ahead log would write it twice. In
    return a commit waits for readers, so read transactions must be short.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._get_engine = lru_cache(MAX_CACHED_ENGINES)(self._create_engine)  # an engine caches compiled statements

    def create_database(self, uid: str) -> None:
        self._directory.mkdir(0o700, exist_ok=True)
        with closing(self._open_connection(uid, mode="rwc")) as connection:
            if not connection.execute("PRAGMA page_count").fetchone()[0]:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = DELETE")

    @contextmanager
    def begin_transaction(self, uid: str, *, is_write: bool) -> Iterator[sa.Connection]:
        with self._get_engine(uid).begin() as connection:
            if is_write:
                connection.exec_driver_sql("PRAGMA synchronous = EXTRA")  # also syncs the deletion of the journal
                connection.exec_driver_sql("PRAGMA secure_delete = FAST")  # ON would write every page that expires
                connection.exec_driver_sql("PRAGMA temp_store = MEMORY")  # each bulk statement has a journal of its own
            connection.exec_driver_sql("BEGIN IMMEDIATE" if is_write else "BEGIN")
            yield connection

    def rewrite_files(self, uid: str) -> None:
        """`secure_delete` is not enough: it misses the copies that a row left behind when a B-tree was rebalanced."""
        with closing(self._open_connection(uid)) as connection:
            connection.execute("VACUUM")

    def release_free_pages(self, uid: str) -> None:
        with closing(self._open_connection(uid)) as connection:
            free_count, page_count = (
                connection.execute(f"PRAGMA {name}_count").fetchone()[0] for name in ("freelist", "page")
            )
            if free_count > min(MAX_FREE_PAGES, page_count * MAX_FREE_FRACTION):
                connection.executescript("PRAGMA incremental_vacuum")

    def drop_database(self, uid: str) -> None:
        self._directory.mkdir(0o700, exist_ok=True)
        for suffix in ("", "-wal", "-shm", "-journal"):
            (self._directory / f"{uid}.sqlite{suffix}").unlink(missing_ok=True)
        descriptor = os.open(self._directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def list_uids(self) -> list[str]:
        return [path.stem for path in self._directory.glob("*.sqlite")]

    def close(self) -> None:
        self._get_engine.cache_clear()

    def _open_connection(self, uid: str, mode: str = "rw") -> sqlite3.Connection:
        uri = f"{(self._directory / f'{uid}.sqlite').absolute().as_uri()}?mode={mode}"
        return sqlite3.connect(uri, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, uri=True)

    def _create_engine(self, uid: str) -> sa.Engine:
        return sa.create_engine(
            "sqlite://", creator=partial(self._open_connection, uid), poolclass=sa.NullPool, hide_parameters=True
        )


class PostgresBackend:
    SCHEMA_PREFIX = "typica_"

    def __init__(self, url: str, connection_count: int) -> None:
        self._engine = sa.create_engine(
            sa.make_url(url).set(drivername="postgresql+psycopg"),
            pool_size=connection_count,
            pool_pre_ping=True,
            hide_parameters=True,
            connect_args={
                "connect_timeout": CONNECT_TIMEOUT_SECONDS,
                "keepalives_idle": LOCK_TIMEOUT_SECONDS,
                "tcp_user_timeout": 3000 * LOCK_TIMEOUT_SECONDS,  # milliseconds
                "prepare_threshold": None,  # each stream's statements have the same text
                "client_encoding": "utf8",
            },
        )

    def create_database(self, uid: str) -> None:
        with self.begin_transaction(uid, is_write=True) as connection:
            connection.execute(sa.schema.CreateSchema(self.SCHEMA_PREFIX + uid, if_not_exists=True))

    @contextmanager
    def begin_transaction(self, uid: str, *, is_write: bool) -> Iterator[sa.Connection]:
        schema = self.SCHEMA_PREFIX + uid
        options = {"search_path": schema, "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s", "jit": "off"}
        with self._engine.begin() as connection:
            connection.execute(sa.select(*(sa.func.set_config(name, value, True) for name, value in options.items())))
            if is_write:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(schema))))
            yield connection

    def rewrite_files(self, uid: str) -> None:
        schema = self._engine.dialect.identifier_preparer.quote(self.SCHEMA_PREFIX + uid)
        with self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {schema}.images, {schema}.vector_blocks")

    def release_free_pages(self, uid: str) -> None:
        """Autovacuum makes them reusable."""

    def drop_database(self, uid: str) -> None:
        with self.begin_transaction(uid, is_write=True) as connection:
            connection.execute(sa.schema.DropSchema(self.SCHEMA_PREFIX + uid, cascade=True, if_exists=True))

    def list_uids(self) -> list[str]:
        query = sa.text("SELECT nspname FROM pg_namespace WHERE nspname ~ :pattern")
        with self._engine.connect() as connection:
            schemas = connection.scalars(query, {"pattern": f"^{self.SCHEMA_PREFIX}[0-9a-f]{{16}}$"})
            return [schema.removeprefix(self.SCHEMA_PREFIX) for schema in schemas]

    def close(self) -> None:
        self._engine.dispose()
