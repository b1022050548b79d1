"""The first stage of a stream's pipeline: from a request's body to frames and feature vectors.

Small work runs on the event loop, ordinary work in a thread, and large uploads and pretrained networks in the
scheduler, where they delay no other stream.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial

from typica_models.detection import FeatureBatch
from typica_models.images import Frames, Pixels
from typica_service.domain.limits import MIB, Limits
from typica_service.domain.options import get_ignored_polygons
from typica_service.imaging.decoding import DecodedBatch
from typica_service.inference.backbone_passes import embed_frames
from typica_service.inference.image_reader import (
    MAX_INLINE_BYTES,
    MAX_INLINE_IMAGES,
    ImageReader,
    Upload,
    run_blocking,
)
from typica_service.inference.model_outputs import find_output_mismatch
from typica_service.inference.network_registry import NetworkRegistry
from typica_service.inference.prepared_batch import (
    DEFAULT_LONG_SIDE,
    BatchBuilder,
    PreparedBatch,
    concatenate_features,
    select_tracked_features,
)
from typica_service.inference.scheduler import InferenceScheduler
from typica_service.storage.records.streams import StreamConfig

MIN_BULK_BODY_BYTES = 8 * MIB


@dataclass(frozen=True)
class FeatureExtractor:
    networks: NetworkRegistry
    scheduler: InferenceScheduler
    limits: Limits
    max_side: int  # a sender may downscale frames to this long side, since no stage reads more
    min_pixel_count: int = 0  # that frames keep for a later stage, if the descriptor needs fewer

    async def create_reader(self, config: StreamConfig) -> ImageReader:
        descriptor = await self.networks.load_stream_descriptor(config)
        return ImageReader(config, descriptor, self.limits, self.min_pixel_count)

    async def run_in_thread[Result](self, upload: Upload, work: Callable[[], Result]) -> Result:
        """Runs `work`, whose cost grows with the size of `upload`."""
        if len(upload.body) >= MIN_BULK_BODY_BYTES:
            return await self.scheduler.run_bulk_work(upload.requester, work)
        return await asyncio.to_thread(work)

    async def decode_upload(self, config: StreamConfig, upload: Upload) -> DecodedBatch:
        reader = await self.create_reader(config)
        return await self.run_in_thread(upload, lambda: reader.decode_upload(upload))

    async def iterate_chunks(self, upload: Upload, decoded: DecodedBatch) -> AsyncIterator[Frames]:
        if not decoded.is_lazy:
            yield decoded.frames
            return
        chunks = decoded.iter_chunks()
        while (frames := await self.scheduler.run_bulk_work(upload.requester, lambda: next(chunks, None))) is not None:
            yield frames

    async def apply_to_pixels[Result](
        self, config: StreamConfig, upload: Upload, decoded: DecodedBatch, work: Callable[[Pixels], Result]
    ) -> Result:
        """Calls `work` in a thread, with the images at the stream's working size."""
        decoded.require_pixels()
        reader = await self.create_reader(config)
        return await self.run_in_thread(upload, lambda: work(reader.resize_to_working_size(decoded)))

    async def extract_features(self, config: StreamConfig, upload: Upload, decoded: DecodedBatch) -> FeatureBatch:
        if error := find_output_mismatch(config, decoded):
            raise error
        reader = await self.create_reader(config)
        chunks = [
            await self._describe_frames(reader, upload, frames) async for frames in self.iterate_chunks(upload, decoded)
        ]
        return select_tracked_features(concatenate_features(chunks, decoded), decoded)

    async def prepare_batch(self, config: StreamConfig, upload: Upload) -> PreparedBatch:
        reader = await self.create_reader(config)
        if reader.descriptor.backbone or len(upload.body) >= MIN_BULK_BODY_BYTES:
            return await self._prepare_in_scheduler(reader, upload)
        if self.min_pixel_count or (decoded := reader.try_decode_inline(upload)) is None:
            return await asyncio.to_thread(lambda: _prepare_in_one_call(reader, reader.decode_upload(upload)))
        image_count, (height, width) = len(decoded.frames), config.options.image_size or (DEFAULT_LONG_SIDE,) * 2
        inline = image_count <= MAX_INLINE_IMAGES and image_count * height * width <= MAX_INLINE_BYTES
        return await run_blocking(lambda: _prepare_in_one_call(reader, decoded), inline=inline)

    async def compute_fingerprint(self, config: StreamConfig, upload: Upload) -> tuple[bytes, int]:
        """Returns the `fingerprint` and `image_count` that `prepare_batch` would, without running a descriptor."""
        reader = await self.create_reader(config)

        def hash_content() -> tuple[bytes, int]:
            builder = BatchBuilder(reader, decoded := reader.decode_upload(upload))
            for frames in decoded.iter_chunks():
                builder.add_chunk(frames)
            return builder.fingerprint, len(decoded.frames)

        return await self.run_in_thread(upload, hash_content)

    async def _prepare_in_scheduler(self, reader: ImageReader, upload: Upload) -> PreparedBatch:
        decoded = await self.run_in_thread(upload, lambda: reader.decode_upload(upload))
        builder = await self.run_in_thread(upload, lambda: BatchBuilder(reader, decoded))
        feature_chunks = []
        async for frames in self.iterate_chunks(upload, decoded):
            feature_chunks.append(await self._describe_frames(reader, upload, frames))
            await self.run_in_thread(upload, partial(builder.add_chunk, frames))
        return await self.run_in_thread(upload, lambda: builder.build_batch(feature_chunks))

    async def _describe_frames(self, reader: ImageReader, upload: Upload, frames: Frames) -> FeatureBatch:
        ignore, embeddings = get_ignored_polygons(reader.config.options), None
        if backbone := reader.descriptor.backbone:
            embeddings = await embed_frames(self.scheduler, upload.requester, backbone, frames, ignore)
        features = await self.run_in_thread(
            upload, lambda: reader.descriptor.describe_images(frames, ignore, embeddings)
        )
        return features._replace(frames=())  # or every chunk would stay in memory


def _prepare_in_one_call(reader: ImageReader, decoded: DecodedBatch) -> PreparedBatch:
    builder, feature_chunks = BatchBuilder(reader, decoded), []
    ignore = get_ignored_polygons(reader.config.options)
    for frames in decoded.iter_chunks():
        feature_chunks.append(reader.descriptor.describe_images(frames, ignore)._replace(frames=()))
        builder.add_chunk(frames)
    return builder.build_batch(feature_chunks)
