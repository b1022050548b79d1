"""The change detectors: the tracker, which answers at once, and the CULT paper's Algorithm 1, which a worker runs."""

import asyncio
from dataclasses import dataclass

from typica_models.detection import FeatureBatch, Tracker, TrackerOptions
from typica_models.learning import CultLearner
from typica_models.verdict import Judgement, Verdict
from typica_service.domain.errors import ConflictError
from typica_service.features.environments.tracker_options import build_tracker_options
from typica_service.features.pipeline import Explanation
from typica_service.imaging.decoding import DecodedBatch
from typica_service.inference.extractor import FeatureExtractor
from typica_service.inference.image_reader import MAX_INLINE_IMAGES, Upload, run_blocking
from typica_service.inference.model_cache import ModelCache
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.repositories import queues
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_INLINE_TIMED_IMAGES = 4  # their capture times may be far apart, and a camera's view is then checked in each


@dataclass(frozen=True)
class TrackerDetector:
    extractor: FeatureExtractor
    images_are_parts: bool  # and never a camera's view, however well they are aligned

    async def process_batch(self, transaction: Transaction, batch: StoredBatch, features: FeatureBatch) -> Verdict:
        tracker, options = self._get_tracker(transaction.stream)
        times = None if batch.capture_times is None else batch.capture_times.to_numpy()
        inline = batch.image_count <= (MAX_INLINE_IMAGES if times is None else MAX_INLINE_TIMED_IMAGES)
        updated, verdict = await run_blocking(
            lambda: tracker.step(features, times, batch.arrival_time, options), inline=inline
        )
        transaction.update_parts(tracker=updated)
        return verdict

    async def judge_images(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> Judgement:
        tracker, options = self._get_tracker(stream)
        features = await self.extractor.extract_features(stream.config, upload, decoded)
        return await asyncio.to_thread(tracker.judge_images, features, options)

    async def explain_image(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> Explanation:
        if stream.config.embedding_dimension:
            raise ConflictError(f"stream {stream.name!r} is judged by its `embeddings`, which have no heat map")
        tracker, options = self._get_tracker(stream)
        features = await self.extractor.extract_features(stream.config, upload, decoded)
        return Explanation(await asyncio.to_thread(tracker.compute_heat_map, features, options))

    async def enrol_images(self, transaction: Transaction, features: FeatureBatch, environment: int) -> None:
        tracker, options = self._get_tracker(transaction.stream)
        transaction.update_parts(tracker=await asyncio.to_thread(tracker.enrol_images, features, environment, options))

    def _get_tracker(self, stream: Stream) -> tuple[Tracker, TrackerOptions]:
        assert stream.tracker is not None, "the stream was loaded without its tracker"
        max_environments = self.extractor.limits.max_environments
        return stream.tracker, build_tracker_options(stream, max_environments, images_are_parts=self.images_are_parts)


@dataclass(frozen=True)
class CultDetector:
    extractor: FeatureExtractor
    model_cache: ModelCache

    async def process_batch(self, transaction: Transaction, batch: StoredBatch, features: FeatureBatch) -> None:
        queues.push_batch(transaction, "unjudged", batch)

    async def judge_images(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> Judgement:
        if stream.options.expect is not None:
            raise ConflictError("method cult judges whole batches against all its environments, and takes no `expect`")
        learner, _ = await self.model_cache.load_learner(stream, CultLearner)
        return await self.extractor.apply_to_pixels(
            stream.config,
            upload,
            decoded,
            lambda pixels: learner.evaluate_batch(pixels, lambda1=stream.options.lambda1),
        )

    async def explain_image(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> Explanation:
        raise ConflictError("method cult judges whole batches, and has no heat map")

    async def enrol_images(self, transaction: Transaction, features: FeatureBatch, environment: int) -> None:
        raise ConflictError("method cult finds its own environments, and enrols none")
