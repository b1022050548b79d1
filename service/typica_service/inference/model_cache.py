"""Published models, loaded on first use and kept in an LRU cache with a budget in bytes."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache

from typica_models.inspection import MemoryBank
from typica_models.inspection.feedback import FeedbackModel
from typica_models.learning import Classifier, Learner
from typica_service.domain.errors import GoneError
from typica_service.storage.keys import BlobName
from typica_service.storage.repositories import feedback
from typica_service.storage.repositories.blobs import read_blob
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore


class _CacheKey(NamedTuple):
    stream_uid: str
    blob_name: BlobName | Literal["feedback"]
    slot: int | None


class _CacheEntry(NamedTuple):
    version: Hashable
    model: Any
    byte_count: int


class ModelCache:
    def __init__(self, store: StreamStore, max_bytes: int) -> None:
        self._store = store
        self._entries: LRUCache[_CacheKey, _CacheEntry] = LRUCache(max_bytes, lambda entry: entry.byte_count)
        self._locks: WeakValueDictionary[_CacheKey, asyncio.Lock] = WeakValueDictionary()

    async def load_learner[L: Learner](
        self, stream: Stream, learner_type: type[L], requested_version: int | None = None
    ) -> tuple[L, int]:
        """Returns the model of `requested_version`, by default the latest, and its version."""
        version = stream.resolve_model_version(requested_version)
        # The latest version has one entry, which its successor replaces.
        key = _CacheKey(stream.uid, "model", None if version == stream.model_version else version)
        try:
            return await self._load_model(stream, key, version, version, learner_type.from_bytes), version
        except GoneError:  # newer versions may have replaced it since `stream` was loaded
            current = await self._store.find_stream(stream.name)
            if current is None or current.uid != stream.uid or current.model_version == stream.model_version:
                raise
            return await self.load_learner(current, learner_type, requested_version)

    async def load_classifier(self, stream: Stream) -> Classifier:
        key = _CacheKey(stream.uid, "classifier", None)
        return await self._load_model(stream, key, None, stream.training.classifier_version, Classifier.from_bytes)

    async def load_memory_bank(self, stream: Stream, environment: int, device: str) -> MemoryBank:
        key, serial = _CacheKey(stream.uid, "patches", environment), stream.inspection.banks[environment].serial
        return await self._load_model(
            stream, key, environment, serial, lambda blob: MemoryBank.from_bytes(blob, device)
        )

    async def load_feedback_model(self, stream: Stream, environment: int, bank: MemoryBank) -> FeedbackModel:
        """`bank` is the result of `load_memory_bank`."""
        entries = feedback.list_entries(stream, environment)

        async def build_model() -> tuple[FeedbackModel, int]:
            stored = await feedback.read_patches(self._store.connection, stream, entries)
            model = await asyncio.to_thread(FeedbackModel, bank, [(entry.label, patches) for entry, patches in stored])
            return model, sum(entry.byte_count for entry in entries) + bank.whitening.directions.nbytes

        version = stream.inspection.banks[environment].serial, tuple(entry.id for entry in entries)
        return await self._get_or_build(_CacheKey(stream.uid, "feedback", environment), version, build_model)

    def evict_stream(self, stream: Stream) -> None:
        for key in [key for key in self._entries if key.stream_uid == stream.uid]:
            del self._entries[key]

    async def _load_model[Model](
        self, stream: Stream, key: _CacheKey, blob_index: int | None, version: int, parse: Callable[[bytes], Model]
    ) -> Model:
        async def read_model() -> tuple[Model, int]:
            assert key.blob_name != "feedback"
            if not (blob := await read_blob(self._store.connection, stream, key.blob_name, blob_index)):
                raise GoneError(f"model version {version} is no longer stored")
            return await asyncio.to_thread(parse, blob), len(blob)

        return await self._get_or_build(key, version, read_model)

    async def _get_or_build[Model](
        self, key: _CacheKey, version: Hashable, build: Callable[[], Awaitable[tuple[Model, int]]]
    ) -> Model:
        """`build` returns the model and its size in bytes."""
        entry = self._entries.get(key)
        if entry is None or entry.version != version:
            async with self._locks.setdefault(key, asyncio.Lock()):
                entry = self._entries.get(key)
                if entry is None or entry.version != version:
                    built, byte_count = await build()
                    entry = _CacheEntry(version, built, min(byte_count, int(self._entries.maxsize)))
                    self._entries[key] = entry
        model: Model = entry.model
        return model
