"""Runs database work in threads of its own, so that a slow database delays no batch."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from typica_service.domain.errors import UnavailableError
from typica_service.domain.settings import Settings
from typica_service.storage.embedded.disk import find_embedded_directory

if TYPE_CHECKING:
    from typica_service.storage.database.database import Database, Session

THREAD_COUNT = 8
TIMEOUT_SECONDS = 30.0


class DatabaseClient:
    def __init__(self, location: str | Path) -> None:
        self._location = location
        self._executor = ThreadPoolExecutor(THREAD_COUNT, "records")
        self._get_database = cache(self._create_database)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self | None:
        """Returns None for an outside Redis without `database_url`, since other machines could not read local files."""
        if settings.database_url:
            return cls(settings.database_url)
        directory = find_embedded_directory(settings)
        return cls(directory / "records") if directory else None

    async def run_work[Result](
        self, work: Callable[[Database], Result], timeout_seconds: float | None = TIMEOUT_SECONDS
    ) -> Result:
        """After a timeout, `work` continues if it has started."""
        try:
            async with asyncio.timeout(timeout_seconds):
                loop = asyncio.get_running_loop()
                return await loop.run_in_executor(self._executor, lambda: work(self._get_database()))
        except TimeoutError:
            raise UnavailableError(f"the record database did not answer within {timeout_seconds:g} seconds") from None

    async def run_transaction[Result](
        self, uid: str, work: Callable[[Session], Result], *, is_write: bool = False
    ) -> Result:
        return await self.run_work(partial(_run_in_session, uid=uid, work=work, is_write=is_write))

    async def list_uids(self) -> list[str]:
        if isinstance(self._location, Path) and not self._location.exists():  # saves the import
            return []
        return await self.run_work(lambda database: database.list_uids())

    def _create_database(self) -> Database:
        from typica_service.storage.database.database import Database

        return Database(self._location, THREAD_COUNT)


def _run_in_session[Result](database: Database, uid: str, work: Callable[[Session], Result], is_write: bool) -> Result:
    with database.open_session(uid, is_write=is_write) as session:
        return work(session)
