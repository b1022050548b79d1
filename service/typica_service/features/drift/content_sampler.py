"""Runs the content backbone in the background, on a sample of the reference and of the streamed images.

Ingest only copies a few frames into memory. The sampler rests as long as it works, so it takes at most half of one
core, and it drops the frames that it cannot keep up with.
"""

import asyncio
import logging
import math
import random
import time
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

from typica_models.backbones import BackboneError
from typica_models.images import Frames, Pixels
from typica_service.domain.errors import ApiError, FatalError
from typica_service.domain.limits import MIB
from typica_service.domain.options import get_ignored_polygons
from typica_service.domain.settings import Settings
from typica_service.features.drift.references import needs_content_backbone
from typica_service.imaging.decoding import DecodedBatch
from typica_service.imaging.panels import decode_jpeg, encode_jpeg
from typica_service.inference.backbone_passes import embed_frames
from typica_service.inference.image_reader import run_blocking
from typica_service.inference.network_registry import NetworkRegistry
from typica_service.inference.scheduler import InferenceScheduler, Requester
from typica_service.storage.connection import REDIS_ERRORS
from typica_service.storage.records.drift import ContentVector
from typica_service.storage.repositories import reference_sets
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone

log = logging.getLogger(__name__)

IDLE_INTERVAL_SECONDS = 2.0
RETRY_DELAY_SECONDS = 600.0  # after the model failed to load, or an unexpected error
IMAGES_PER_COMMIT = 32
SAMPLED_FRACTION = 1 / 4  # of a batch, rounded up
MAX_FRAMES_PER_BATCH = 16
MAX_QUEUED_FRAMES = 256  # of one stream; the oldest are dropped
MAX_QUEUED_BYTES = 64 * MIB  # of all streams
REQUESTER = Requester("")  # no stream has this name, so all background work shares one turn in the scheduler


class _QueuedFrame(NamedTuple):
    position: int
    arrival_time: float
    revision: int  # of the stream; an erasure or a change of options since then invalidates the frame
    pixels: Pixels


class ContentSampler:
    def __init__(
        self, store: StreamStore, networks: NetworkRegistry, scheduler: InferenceScheduler, settings: Settings
    ) -> None:
        self._store, self._networks, self._scheduler, self._settings = store, networks, scheduler, settings
        self._queues: dict[str, deque[_QueuedFrame]] = {}  # by the stream's uid
        self._backbone: Backbone | None = None
        self.load_error: str | None = None

    def is_sampled(self, stream: Stream) -> bool:
        references = stream.references.by_environment.values()
        return any(needs_content_backbone(reference.space, self._settings) for reference in references)

    async def sample_batch(self, stream: Stream, start_position: int, decoded: DecodedBatch) -> None:
        """Call after the batch's commit."""
        if self.load_error or not self.is_sampled(stream):
            return
        frames, now = decoded.frames, time.time()
        count = min(math.ceil(SAMPLED_FRACTION * len(frames)), MAX_FRAMES_PER_BATCH)
        indices = sorted(random.sample(range(len(frames)), count))
        copies = await run_blocking(lambda: [frames[index].copy() for index in indices], inline=not decoded.is_lazy)
        queue = self._queues.setdefault(stream.uid, deque())
        for index, pixels in zip(indices, copies, strict=True):
            queue.append(_QueuedFrame(start_position + index, now, stream.revision, pixels))
        max_length = min(MAX_QUEUED_FRAMES, MAX_QUEUED_BYTES // (len(self._queues) * copies[0].nbytes))
        while len(queue) > max_length:
            queue.popleft()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(IDLE_INTERVAL_SECONDS)
            try:
                while await self._serve_streams():
                    pass
            except (*REDIS_ERRORS, FatalError):
                continue
            except Exception as error:
                is_expected = isinstance(error, BackboneError)
                log.warning("References are compared without the content backbone: %s", error, exc_info=not is_expected)
                self.load_error = str(error) if is_expected else "it failed; see the server's log"
                self._queues.clear()
                await asyncio.sleep(RETRY_DELAY_SECONDS)
                self.load_error = None

    async def _serve_streams(self) -> bool:
        """Returns whether any stream had work."""
        streams, had_work = [stream for stream in await self._store.list_streams() if self.is_sampled(stream)], False
        self._queues = {stream.uid: queue for stream in streams if (queue := self._queues.get(stream.uid))}
        for stream in streams:
            references = stream.references.by_environment
            if abs(time.time() - min(item.updated_at for item in references.values())) < self._settings.content_delay:
                continue
            with suppress(ApiError):  # the stream has been erased
                if pending := [id for id, reference in references.items() if reference.has_pending_images]:
                    await self._embed_reference_images(stream, pending[0])
                    had_work = True
                if queue := self._queues.get(stream.uid):
                    await self._embed_queued_frames(stream, queue)
                    had_work = True
        return had_work

    async def _embed_reference_images(self, stream: Stream, environment: int) -> None:
        jpegs = await reference_sets.read_pending_jpegs(self._store.connection, stream, environment, IMAGES_PER_COMMIT)
        if not jpegs:
            read_from = stream.references.by_environment[environment]
            finish = partial(reference_sets.finish_pending_images, environment=environment, read_from=read_from)
            await self._store.update_stream(stream.name, finish, uid=stream.uid)
            return
        version, vectors = await self._embed_frames(
            stream, await asyncio.to_thread(lambda: [*map(decode_jpeg, jpegs.values())])
        )

        def store_vectors(transaction: Transaction) -> None:
            if environment in transaction.stream.references.by_environment:
                reference_sets.set_backbone_version(transaction, version)
                reference_sets.put_reference_content(transaction, environment, dict(zip(jpegs, vectors, strict=True)))

        await self._store.update_stream(stream.name, store_vectors, uid=stream.uid)

    async def _embed_queued_frames(self, stream: Stream, queue: deque[_QueuedFrame]) -> None:
        newest = [queue.pop() for _ in range(min(len(queue), IMAGES_PER_COMMIT))]
        if not (frames := [frame for frame in reversed(newest) if frame.revision >= stream.revision]):
            return
        # The reference's images were stored as JPEG, so these get the same artefacts.
        pixels = await asyncio.to_thread(lambda: [decode_jpeg(encode_jpeg(frame.pixels)) for frame in frames])
        version, vectors = await self._embed_frames(stream, pixels)

        def store_vectors(transaction: Transaction) -> None:
            if entries := [
                ContentVector(frame.position, frame.arrival_time, vector)
                for frame, vector in zip(frames, vectors, strict=True)
                if frame.revision == transaction.stream.revision
            ]:
                reference_sets.set_backbone_version(transaction, version)
                reference_sets.append_content_vectors(transaction, entries)

        await self._store.update_stream(stream.name, store_vectors, uid=stream.uid)

    async def _embed_frames(self, stream: Stream, frames: Frames) -> tuple[str, list[bytes]]:
        """Returns the backbone's version, and each frame's vector in float16."""
        backbone = self._backbone = self._backbone or await self._networks.load_content_backbone()
        ignore, vectors = get_ignored_polygons(stream.options), list[bytes]()
        for batch in batched(frames, backbone.get_batch_size(backbone.size), strict=False):
            start_time = time.monotonic()
            embeddings = await embed_frames(self._scheduler, REQUESTER, backbone, batch, ignore)
            vectors += [vector.tobytes() for vector in embeddings.unit.astype("f2")]
            await asyncio.sleep(time.monotonic() - start_time)
        return backbone.version, vectors
