"""Search among many float16 vectors by squared Euclidean distance, with USearch."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from usearch.index import BatchMatches, Index, Matches, search

type Vectors = NDArray[np.float16]  # (N, D)

CONNECTIVITY = 16  # edges of each node in the graph
EXPANSION_ADD, EXPANSION_SEARCH = 64, 256  # candidates that an insertion and a query keep; more raise the recall


class Neighbors(NamedTuple):
    """Both are (query count, k), nearest first. A missing neighbor has an infinite distance."""

    keys: NDArray[np.int64]
    squared_distances: NDArray[np.float32]

    @classmethod
    def create_empty(cls, query_count: int) -> Neighbors:
        return cls(np.empty((query_count, 0), np.int64), np.empty((query_count, 0), np.float32))

    def merge_with(self, other: Neighbors, count: int) -> Neighbors:
        """Returns the nearest `count` of both. They must have no key in common."""
        keys, distances = (
            np.hstack([self.keys, other.keys]),
            np.hstack([self.squared_distances, other.squared_distances]),
        )
        order = np.argsort(distances, 1, kind="stable")[:, :count]
        return Neighbors(np.take_along_axis(keys, order, 1), np.take_along_axis(distances, order, 1))


class GraphIndex:
    """An HNSW index (Malkov and Yashunin, 2018). Thread-safe."""

    def __init__(self, dimension: int) -> None:
        self._index = Index(
            ndim=dimension,
            metric="l2sq",
            dtype="f16",
            connectivity=CONNECTIVITY,
            expansion_add=EXPANSION_ADD,
            expansion_search=EXPANSION_SEARCH,
        )
        self._lock = threading.Lock()
        self._min_key = 0
        self.next_key = 0
        """One more than the largest key that was added."""

    def add_vectors(self, keys: NDArray[np.int64], vectors: Vectors) -> None:
        """`keys` are ascending, and at least `next_key`."""
        with self._lock:
            self._index.add(keys.astype(np.uint64), np.ascontiguousarray(vectors), threads=1)
            self.next_key = int(keys[-1]) + 1

    def remove_keys_below(self, min_key: int) -> None:
        with self._lock:
            if min_key > self._min_key and len(self._index):
                keys = np.asarray(self._index.keys)
                if len(removed_keys := keys[keys < min_key]):
                    self._index.remove(removed_keys, threads=1)
            self._min_key = max(self._min_key, min_key)

    def find_nearest(self, queries: Vectors, count: int) -> tuple[Neighbors, int]:
        """Returns the neighbors, and the value of `next_key` during the search."""
        with self._lock:
            if not len(self._index):
                return Neighbors.create_empty(len(queries)), self.next_key
            return _convert_matches(self._index.search(np.ascontiguousarray(queries), count, threads=1)), self.next_key


def find_nearest_exact(keys: NDArray[np.int64], vectors: Vectors, queries: Vectors, count: int) -> Neighbors:
    """Compares each query with each vector, and needs memory for all those pairs."""
    arrays = np.ascontiguousarray(vectors), np.ascontiguousarray(queries)
    neighbors = _convert_matches(search(*arrays, min(count, len(vectors)), "l2sq", exact=True, threads=1))
    return neighbors._replace(keys=keys[neighbors.keys])


def _convert_matches(matches: Matches | BatchMatches) -> Neighbors:
    keys, distances = np.atleast_2d(matches.keys).astype(np.int64), np.atleast_2d(matches.distances).astype(np.float32)
    if isinstance(matches, BatchMatches):
        is_missing = np.arange(keys.shape[1]) >= matches.counts[:, None]
        keys[is_missing], distances[is_missing] = 0, np.inf
    return Neighbors(keys, distances)
