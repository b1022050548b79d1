"""A durable record of the images that a server has accepted, so that a command can resume without repeating any."""

import hashlib
import os
import sqlite3
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from typica_client.connection import has_status
from typica_client.errors import Refused, TypicaError

type JournalEntry = tuple[bytes, bytes]
"""A key that identifies an image, and a value that says what was sent for it."""

SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA secure_delete = ON;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS pending (key BLOB PRIMARY KEY, value BLOB NOT NULL, idempotency_key TEXT NOT NULL);
    COMMIT;
"""


class AlreadyAcceptedError(Exception):
    """An earlier request was accepted, and its entries are now recorded. Send whatever is still unrecorded."""


class Journal:
    """One SQLite file, which one process uses at a time.

    A request's entries and idempotency key are written as pending before it is sent. If the process dies before the
    reply, the next request reuses that key, and the server's answer shows whether the pending request was accepted.
    """

    def __init__(self, state_directory: Path | None, *scope: str) -> None:
        """Opens the journal that `scope` identifies. `state_directory` defaults to the user's XDG state directory."""
        if state_directory is None:
            state_directory = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "typica"
        self._path = state_directory / f"{hashlib.sha256(repr(scope).encode()).hexdigest()[:32]}.sqlite"
        with self._translate_errors():
            state_directory.mkdir(parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(0o600)
            self._database = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
            try:
                self._database.executescript(SCHEMA)
                self.entries: dict[bytes, bytes] = dict(self._database.execute("SELECT key, value FROM entries"))
                pending_rows = self._database.execute("SELECT key, value, idempotency_key FROM pending").fetchall()
            except sqlite3.Error:
                self._database.close()
                raise
        self._pending_entries: set[JournalEntry] = {(key, value) for key, value, _ in pending_rows}
        self._pending_key: str | None = pending_rows[0][2] if pending_rows else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def __contains__(self, entry: JournalEntry) -> bool:
        return self.entries.get(entry[0]) == entry[1]

    @property
    def is_empty(self) -> bool:
        return not self.entries and not self._pending_key

    def record_entries(self, entries: Iterable[JournalEntry]) -> None:
        if new_entries := [entry for entry in entries if entry not in self]:
            with self._translate_errors(), self._database:
                self._database.executemany("REPLACE INTO entries VALUES (?, ?)", new_entries)
            self.entries.update(new_entries)

    def remove_entries(self, keys: Iterable[bytes]) -> None:
        if keys := list(keys):
            with self._translate_errors(), self._database:
                self._database.executemany("DELETE FROM entries WHERE key = ?", [(key,) for key in keys])
            for key in keys:
                del self.entries[key]

    def clear(self) -> None:
        self.remove_entries(self.entries)
        self._set_pending(None, set())

    def send_once[Reply](self, entries: list[JournalEntry], send_request: Callable[[str], Reply]) -> Reply:
        """Calls `send_request` with an idempotency key, and records `entries` if the server accepts it."""
        earlier_key, earlier_entries = self._pending_key, self._pending_entries
        idempotency_key = earlier_key or uuid.uuid4().hex
        # If this process dies too, either request may be the accepted one: only their common entries are certain.
        self._set_pending(idempotency_key, earlier_entries.intersection(entries) if earlier_key else set(entries))
        try:
            reply = send_request(idempotency_key)
        except Refused as error:
            if is_already_accepted(error):
                self._resolve_pending(earlier_entries if earlier_key else entries)
                raise AlreadyAcceptedError from error
            if error.status < 500:  # a proxy's 5xx does not show whether the server accepted the request
                self._set_pending(earlier_key, earlier_entries)
            raise
        self._resolve_pending(entries)
        return reply

    def _set_pending(self, idempotency_key: str | None, entries: set[JournalEntry]) -> None:
        with self._translate_errors(), self._database:
            self._database.execute("DELETE FROM pending")
            rows = [(*entry, idempotency_key) for entry in entries]
            self._database.executemany("REPLACE INTO pending VALUES (?, ?, ?)", rows)
        self._pending_key, self._pending_entries = idempotency_key, entries

    def _resolve_pending(self, accepted_entries: Iterable[JournalEntry]) -> None:
        with self._translate_errors(), self._database:
            self._database.executemany("REPLACE INTO entries VALUES (?, ?)", accepted_entries := list(accepted_entries))
            self._database.execute("DELETE FROM pending")
        self.entries.update(accepted_entries)
        self._pending_key, self._pending_entries = None, set()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise TypicaError(f"another process is sending the same images: it has locked {self._path}") from None
            raise TypicaError(f"cannot use the journal {self._path}: {error} (--state-dir moves it)") from None


def is_already_accepted(error: BaseException) -> bool:
    """Whether a request's idempotency key was used before: with other content (409), or its reply has expired (410)."""
    return has_status(error, 410) or (has_status(error, 409) and "Idempotency-Key" in str(error))
