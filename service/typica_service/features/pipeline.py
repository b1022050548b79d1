"""The stages that a stream's images pass through. `ingest.pipeline_factory` chooses them from the stream's options."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from typica_models.detection import FeatureBatch
from typica_models.verdict import Box, Judgement, Verdict
from typica_service.features.timeline.replies import ImageScores
from typica_service.features.training.jobs import Job, Trainer
from typica_service.imaging.decoding import DecodedBatch
from typica_service.inference.extractor import FeatureExtractor
from typica_service.inference.image_reader import Upload
from typica_service.inference.prepared_batch import PreparedBatch
from typica_service.storage.records.batches import StoredBatch, StoredReply
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone


class Explanation(NamedTuple):
    heat_map: NDArray[np.float32]  # in 0..1
    boxes: Sequence[Box] = ()


class ChangeDetector(Protocol):
    """Decides which environment a stream is in."""

    async def process_batch(
        self, transaction: Transaction, batch: StoredBatch, features: FeatureBatch
    ) -> Verdict | None:
        """Updates the detector with a streamed batch. Returns None if a worker will give the verdict."""

    async def judge_images(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> Judgement:
        """Judges images in any order, and changes nothing."""

    async def explain_image(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> Explanation: ...

    async def enrol_images(self, transaction: Transaction, features: FeatureBatch, environment: int) -> None:
        """Fits `environment` to images in any order, or adds them to it."""


class ScoredBatch(Protocol):
    """What an `ImageScorer` has computed for a streamed batch before the stream's lock is taken."""

    def get_scores(self, stream: Stream, verdict: Verdict) -> ImageScores: ...

    async def store_images(self, transaction: Transaction, verdict: Verdict, reply: StoredReply, now: float) -> None:
        """Stores those of the batch's images that the scorer trains on, or shows to users."""


class EnrolmentBatch(Protocol):
    """Enrolled images, in the form that an `ImageScorer` trains on."""

    @property
    def trains_detector(self) -> bool:
        """Whether the change detector learns the images too."""

    def count_distinct_images(self) -> int: ...

    def store_images(self, transaction: Transaction, environment: int, now: float) -> None: ...


class ImageScorer(Protocol):
    """Gives each image its anomaly score. A method returns None where the change detector's result applies."""

    @property
    def gives_verdicts(self) -> bool:
        """Whether each image passes or fails."""

    async def load_backbone(self) -> Backbone | None:
        """Returns the pretrained network that the scorer runs, if it has one."""

    async def score_batch(self, upload: Upload, prepared: PreparedBatch) -> ScoredBatch: ...

    async def score_images(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> ImageScores | None: ...

    async def explain_image(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> Explanation | None: ...

    async def prepare_enrolment(
        self, upload: Upload, prepared: PreparedBatch, *, vouched_environment: int | None
    ) -> EnrolmentBatch:
        """`vouched_environment` is set if a user has confirmed each image as a good one of that environment."""


@dataclass(frozen=True)
class StreamPipeline:
    extractor: FeatureExtractor
    change_detector: ChangeDetector
    image_scorer: ImageScorer
    trainers: tuple[Trainer, ...]
    runs_pretrained_network: bool  # for each streamed image

    def schedule_jobs(self, stream: Stream, now: float) -> list[Job]:
        return [job for trainer in self.trainers for job in trainer.schedule_jobs(stream, now)]
