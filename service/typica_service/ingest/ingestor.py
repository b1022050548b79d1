"""`POST /batches`: prepares and scores a batch outside any lock, commits it (`group_commit`), and replies."""

import asyncio
import time
from weakref import WeakValueDictionary

from typica_client.replies import BatchReply
from typica_service.domain.errors import ApiError, ClientDisconnectedError, GoneError
from typica_service.domain.settings import Settings
from typica_service.features.drift.content_sampler import ContentSampler
from typica_service.features.pipeline import StreamPipeline
from typica_service.features.timeline.replies import build_batch_reply, build_pending_reply
from typica_service.inference.image_reader import Upload
from typica_service.inference.model_cache import ModelCache
from typica_service.ingest.batch_processor import BatchProcessor, IncomingBatch
from typica_service.ingest.group_commit import CommittedBatch, GroupCommitter
from typica_service.ingest.pipeline_factory import PipelineFactory
from typica_service.storage.records.batches import StoredReply
from typica_service.storage.records.streams import StreamConfig
from typica_service.storage.repositories import receipts, recent_batches
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import retry_on_conflict

MIN_POLL_INTERVAL_SECONDS = 0.004  # while a `cult` batch waits for its verdict
POLL_BACKOFF_FRACTION = 1 / 8  # of the time waited so far


class Ingestor:
    def __init__(
        self,
        store: StreamStore,
        pipelines: PipelineFactory,
        model_cache: ModelCache,
        sampler: ContentSampler,
        settings: Settings,
        keeps_records: bool,
    ) -> None:
        self._store = store
        self._pipelines = pipelines
        self._sampler = sampler
        self._verdict_timeout = settings.verdict_wait
        self._committer = GroupCommitter(store, BatchProcessor(store.connection, model_cache, settings, keeps_records))
        self._key_locks: WeakValueDictionary[tuple[str, bytes], asyncio.Lock] = WeakValueDictionary()

    async def ingest_batch(self, name: str, upload: Upload, idempotency_key: str | None) -> BatchReply:
        key_digest, config = receipts.hash_key(idempotency_key), await self._get_cached_config(name)
        pipeline = self._pipelines.get_pipeline(config.options)
        if key_digest and pipeline.runs_pretrained_network:
            # A retry must not run the network again, so it waits for the first attempt and looks for its receipt.
            async with self._key_locks.setdefault((name, key_digest), asyncio.Lock()):
                committed = await self._find_first_attempt(name, pipeline, upload, key_digest)
                committed = committed or await self._commit_batch(config, upload, key_digest)
        else:
            committed = await self._commit_batch(config, upload, key_digest)
        reply = committed.reply or await self._read_stored_reply(committed)
        max_side = self._pipelines.get_pipeline(committed.stream.options).extractor.max_side
        return build_batch_reply(committed.stream, reply, max_side)

    async def _commit_batch(self, config: StreamConfig, upload: Upload, key_digest: bytes | None) -> CommittedBatch:
        """The first attempt is optimistic: it uses the cached stream, and the commit's guards detect a stale copy."""
        batch, committed = None, None
        async for attempt in retry_on_conflict():
            if attempt:
                config = await self._store.get_config(config.name)
            try:
                if batch is None or not batch.prepared.is_valid_for(config):  # only a change of options decodes again
                    pipeline = self._pipelines.get_pipeline(config.options)
                    prepared = await pipeline.extractor.prepare_batch(config, upload)
                    batch = IncomingBatch(pipeline, prepared, await pipeline.image_scorer.score_batch(upload, prepared))
            except ClientDisconnectedError:
                raise
            except ApiError:
                if config == await self._store.get_config(config.name):
                    raise
            else:
                if committed := await self._committer.submit_batch(batch, key_digest, is_optimistic=not attempt):
                    break
        assert batch and committed
        if committed.reply:  # a repeated batch has none
            await self._sampler.sample_batch(committed.stream, committed.reply.start_position, batch.prepared.decoded)
        return committed

    async def _get_cached_config(self, name: str) -> StreamConfig:
        stream = self._store.get_cached(name)
        return stream.config if stream else await self._store.get_config(name)

    async def _find_first_attempt(
        self, name: str, pipeline: StreamPipeline, upload: Upload, key_digest: bytes
    ) -> CommittedBatch | None:
        stream = await self._store.find_stream(name)
        if (
            stream is None
            or (receipt := await receipts.read_receipt(self._store.connection, stream, key_digest)) is None
        ):
            return None
        fingerprint, image_count = await pipeline.extractor.compute_fingerprint(stream.config, upload)
        receipts.require_same_content(receipt, fingerprint)
        # The receipt may be newer than `stream`.
        return CommittedBatch(await self._store.get_stream(name), receipt.batch_id, image_count, None)

    async def _read_stored_reply(self, committed: CommittedBatch) -> StoredReply:
        """Returns the first reply to a repeated batch, or waits for a worker's verdict on a `cult` batch."""
        stream, batch_id, start_time = committed.stream, committed.batch_id, time.monotonic()
        while stream.latest.batch_id < batch_id:
            elapsed = time.monotonic() - start_time
            if elapsed >= self._verdict_timeout:
                return build_pending_reply(stream, batch_id, committed.image_count)
            await asyncio.sleep(max(MIN_POLL_INTERVAL_SECONDS, elapsed * POLL_BACKOFF_FRACTION))
            stream = await self._store.get_stream(stream.name)
            if stream.uid != committed.stream.uid:
                raise GoneError(f"stream {stream.name!r} was erased before batch {batch_id} was judged")
        if (reply := await recent_batches.read_reply(self._store.connection, stream, batch_id)) is None:
            raise GoneError(f"this batch was accepted as batch {batch_id}, and its reply is no longer stored")
        return reply
