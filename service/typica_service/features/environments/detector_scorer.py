"""The default image scorer, which reports the change detector's whole-image scores."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

import xxhash

from typica_models.verdict import Span, Verdict
from typica_service.domain.settings import Settings
from typica_service.features.drift.references import prepare_reference, store_reference
from typica_service.features.timeline.replies import ImageScores
from typica_service.features.training.image_collection import fill_reservoir
from typica_service.features.training.methods import get_method
from typica_service.imaging.decoding import DecodedBatch
from typica_service.inference.image_reader import Upload
from typica_service.inference.prepared_batch import PreparedBatch
from typica_service.storage.records.base import PackedArray
from typica_service.storage.records.batches import StoredBatch, StoredReply
from typica_service.storage.repositories.reference_sets import ReferenceBatch
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


class DetectorScoredBatch:
    def get_scores(self, stream: Stream, verdict: Verdict) -> ImageScores:
        return ImageScores.from_predictions(verdict.predictions)

    async def store_images(self, transaction: Transaction, verdict: Verdict, reply: StoredReply, now: float) -> None:
        """This scorer has no model of its own."""


class ReservoirEnrolment(NamedTuple):
    """Enrolled images that train the generative model, and that later images are compared with."""

    prepared: PreparedBatch
    reference: ReferenceBatch
    settings: Settings

    @property
    def trains_detector(self) -> bool:
        return True

    def count_distinct_images(self) -> int:
        return len({xxhash.xxh3_128_digest(image.tobytes()) for image in self.prepared.model_inputs})

    def store_images(self, transaction: Transaction, environment: int, now: float) -> None:
        store_reference(transaction, environment, self.reference, now, self.settings.image_ttl)
        stream, image_count = transaction.stream, self.prepared.image_count
        if self.prepared.has_working_size and get_method(stream).collects_images(stream, environment, now):
            batch = StoredBatch(0, 0, image_count, now, pixels=PackedArray.from_numpy(self.prepared.pixels))
            fill_reservoir(transaction, Span(environment, 0, image_count), [batch], now, self.settings)


@dataclass(frozen=True)
class DetectorScorer:
    settings: Settings
    gives_verdicts = False

    async def load_backbone(self) -> None:
        return None

    async def score_batch(self, upload: Upload, prepared: PreparedBatch) -> DetectorScoredBatch:
        return DetectorScoredBatch()

    async def score_images(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> None:
        return None

    async def explain_image(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> None:
        return None

    async def prepare_enrolment(
        self, upload: Upload, prepared: PreparedBatch, *, vouched_environment: int | None
    ) -> ReservoirEnrolment:
        reference = await asyncio.to_thread(prepare_reference, prepared, self.settings)
        return ReservoirEnrolment(prepared, reference, self.settings)
