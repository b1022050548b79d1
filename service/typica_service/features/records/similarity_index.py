"""Nearest-neighbor search over a stream's stored vectors.

A query scans the vectors that the stream's graph index lacks, so it is complete before the index is. The index is
built in the background and kept in memory only, so an erasure leaves no file to purge.
"""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from typica_service.domain.errors import UnavailableError

if TYPE_CHECKING:
    from typica_models.neighbors.approximate import GraphIndex, Neighbors
    from typica_service.storage.database.database import Database
    from typica_service.storage.database.rows import VectorBlock


MAX_CACHED_INDEXES = 4
MIN_INDEXED_COUNT = 20_000  # a scan of fewer vectors takes milliseconds
INSERTION_CHUNK_LENGTH = 64  # a query waits for at most this many insertions
HANDOFF_SECONDS = 0.0002  # between chunks, so that a waiting query gets the graph's lock


@dataclass
class _CachedIndex:
    space: str
    generation: int
    graph: GraphIndex
    builder: threading.Thread = field(default_factory=threading.Thread)


class SimilarityIndex:
    """Its methods are thread-safe."""

    def __init__(self, min_indexed_count: int = MIN_INDEXED_COUNT) -> None:
        self._min_indexed_count = min_indexed_count
        self._indexes: LRUCache[str, _CachedIndex] = LRUCache(MAX_CACHED_INDEXES)  # by uid
        self._lock = threading.Lock()

    def find_nearest(
        self, database: Database, uid: str, space: str, queries: NDArray[np.float16], count: int
    ) -> Neighbors:
        """Blocks. The keys of the result are positions."""
        from typica_models.neighbors.approximate import GraphIndex, Neighbors, find_nearest_exact  # a slow import

        neighbors, next_position, scanned_count = Neighbors.create_empty(len(queries)), 0, 0
        with database.open_session(uid) as session:
            generation, min_position = session.vectors.read_version()
            if min_position is None:
                return neighbors
            if cached := self._get_index(uid, space, generation):
                cached.graph.remove_keys_below(min_position)
                neighbors, next_position = cached.graph.find_nearest(queries, count)
            page = session.vectors.read_page(space, next_position)
        while page:
            neighbors = neighbors.merge_with(find_nearest_exact(page.positions, page.vectors, queries, count), count)
            scanned_count += len(page.positions)
            page = _read_page(database, uid, space, int(page.positions[-1]) + 1)
        if scanned_count >= (1 if cached else self._min_indexed_count):
            self._start_builder(database, uid, cached or _CachedIndex(space, generation, GraphIndex(queries.shape[1])))
        return neighbors

    def wait_until_built(self, uid: str) -> None:
        with self._lock:
            cached = self._indexes.get(uid)
        if cached:
            cached.builder.join()

    def evict_stream(self, uid: str) -> None:
        with self._lock:
            self._indexes.pop(uid, None)

    def _get_index(self, uid: str, space: str, generation: int) -> _CachedIndex | None:
        with self._lock:
            if (cached := self._indexes.get(uid)) and (cached.space, cached.generation) != (space, generation):
                del self._indexes[uid]
                return None
            return cached

    def _start_builder(self, database: Database, uid: str, index: _CachedIndex) -> None:
        with self._lock:
            if not (index := self._indexes.setdefault(uid, index)).builder.is_alive():
                index.builder = threading.Thread(target=self._build_index, args=(database, uid, index), daemon=True)
                index.builder.start()

    def _build_index(self, database: Database, uid: str, index: _CachedIndex) -> None:
        """Adds vectors until none is missing, or `index` is evicted. After an outage, the next query resumes it."""
        with suppress(UnavailableError):
            while self._is_cached(index):
                if (page := _read_page(database, uid, index.space, index.graph.next_key)) is None:
                    return
                for start in range(0, len(page.positions), INSERTION_CHUNK_LENGTH):
                    chunk = page.select_rows(slice(start, start + INSERTION_CHUNK_LENGTH))
                    index.graph.add_vectors(chunk.positions, chunk.vectors)
                    time.sleep(HANDOFF_SECONDS)

    def _is_cached(self, index: _CachedIndex) -> bool:
        with self._lock:
            return any(cached is index for cached in self._indexes.values())


def _read_page(database: Database, uid: str, space: str, min_position: int) -> VectorBlock | None:
    """Each page has a transaction of its own, so that a long scan does not block SQLite's writer."""
    with database.open_session(uid) as session:
        return session.vectors.read_page(space, min_position)
