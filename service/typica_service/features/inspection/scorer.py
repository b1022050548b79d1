"""The image scorer of a stream with `inspect`: it scores patches against the stream's memory banks."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from typica_models.images import Pixels
from typica_models.inspection import MIN_TRAINING_IMAGES, InspectionResult, MemoryBank, PatchFeatures
from typica_models.inspection.feedback import FeedbackModel
from typica_models.inspection.scoring import score_patch_batch
from typica_service.domain.errors import ApiError, ConflictError, GoneError, TooLargeError, UnavailableError
from typica_service.domain.options import get_ignored_polygons
from typica_service.domain.settings import Settings
from typica_service.features.inspection import samples
from typica_service.features.inspection.enrolment import FeedbackEnrolment, TrainingEnrolment
from typica_service.features.inspection.feedback import FeedbackRecorder, attach_image_ids, list_product_banks
from typica_service.features.inspection.inspected_batch import BatchResults, InspectedBatch
from typica_service.features.inspection.scores import build_scores
from typica_service.features.inspection.views import NoVisiblePatchError, ViewResult, ViewRunner
from typica_service.features.pipeline import Explanation
from typica_service.features.timeline.replies import ImageScores
from typica_service.imaging.decoding import DecodedBatch
from typica_service.inference.extractor import FeatureExtractor
from typica_service.inference.image_reader import Upload
from typica_service.inference.model_cache import ModelCache
from typica_service.inference.prepared_batch import PreparedBatch
from typica_service.inference.scheduler import Operation
from typica_service.storage.repositories.feedback import list_entries
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone

MAX_REQUEST_PIXELS = 1024 * 280**2  # inspected in one request: about a minute of one core


@dataclass(frozen=True)
class MemoryBankScorer:
    store: StreamStore
    extractor: FeatureExtractor
    model_cache: ModelCache
    settings: Settings
    gives_verdicts = True

    async def load_backbone(self) -> Backbone:
        return await self.extractor.networks.load_inspection_backbone()

    async def score_batch(self, upload: Upload, prepared: PreparedBatch) -> InspectedBatch:
        results = None
        # No guard of the commit detects that a cached stream lacks the latest bank, so the stream is reloaded.
        if stream := await self.store.find_stream(prepared.config.name):
            current = stream.latest.environment
            is_training = current in stream.inspection.banks and samples.get_streamed_capacity(
                stream, current, time.time()
            )
            with suppress(GoneError):  # a concurrent batch has deleted a bank, which is no reason to reject this one
                results = await self._inspect_images(stream, upload, prepared.decoded, current if is_training else None)
        return InspectedBatch(prepared.decoded, results, self.store.connection, self.settings.image_ttl)

    async def score_images(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> ImageScores:
        return build_scores(stream, await self._require_results(stream, upload, decoded))

    async def explain_image(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> Explanation:
        (result,) = await self._require_results(stream, upload, decoded)
        return Explanation(result.heat_map, [region.box for region in result.regions])

    async def prepare_enrolment(
        self, upload: Upload, prepared: PreparedBatch, *, vouched_environment: int | None
    ) -> TrainingEnrolment | FeedbackEnrolment:
        is_vouched = vouched_environment is not None
        frames, resolution = prepared.decoded.frames, prepared.config.options.resolution
        capacity = samples.compute_capacity(resolution, is_enrolled=True)
        if is_vouched and len(frames) > capacity:
            raise TooLargeError(
                f"{len(frames)} images; at most {capacity} can be vouched for at a time, or pass `vouch=false`"
            )

        operation = Operation[int, bytes](lambda indices: samples.encode_samples(frames, indices, resolution))
        indices = np.linspace(0, len(frames) - 1, min(capacity, len(frames))).round().astype(int).tolist()
        pngs = await self.extractor.scheduler.map_inputs(upload.requester, operation, indices)
        if vouched_environment is not None:
            stream = await self.store.get_stream(prepared.config.name)
            if list_product_banks(stream, stream.get_environment(vouched_environment).id):
                images = attach_image_ids(pngs, prepared.decoded.ids)
                recorder = FeedbackRecorder(self.store, self.extractor, self.model_cache)
                drafts = await recorder.draft_entries(stream, upload.requester, vouched_environment, images, None)
                return FeedbackEnrolment(drafts)
        return TrainingEnrolment(list(dict.fromkeys(pngs)), is_vouched, self.settings.image_ttl)

    async def _require_results(self, stream: Stream, upload: Upload, decoded: DecodedBatch) -> list[InspectionResult]:
        """Raises if no bank applies, so that a caller cannot mistake the detector's scores for an inspection."""
        if (results := await self._inspect_images(stream, upload, decoded, None)) is None:
            raise _explain_missing_results(stream, time.time())
        return results.reported

    async def _inspect_images(
        self, stream: Stream, upload: Upload, decoded: DecodedBatch, training_environment: int | None
    ) -> BatchResults | None:
        """Returns None if no bank applies. The bank of `training_environment` gives the `training` results."""
        options, scheduler = stream.options, self.extractor.scheduler
        if (image_count := len(decoded.frames)) > (max_count := MAX_REQUEST_PIXELS // options.resolution**2):
            raise TooLargeError(
                f"{image_count} images; at a resolution of {options.resolution} the limit is {max_count}"
            )
        if not (references := [id for id in _get_reference_environments(stream) if id in stream.inspection.banks]):
            return None
        backbone = await self.extractor.networks.load_stream_inspection_backbone(stream)
        runner = ViewRunner(scheduler, upload.requester, backbone, options.resolution, get_ignored_polygons(options))
        training_ids = [] if training_environment is None else [training_environment]
        banks, training_banks = [
            {id: await self.model_cache.load_memory_bank(stream, id, backbone.device) for id in ids}
            for ids in (references, training_ids)
        ]
        feedback_models = {
            id: await self.model_cache.load_feedback_model(stream, id, bank)
            for id, bank in banks.items()
            if list_entries(stream, id)
        }
        frame_scorer = _FrameScorer(stream, runner, banks, training_banks, feedback_models)
        results = BatchResults([], [])
        with suppress(NoVisiblePatchError):
            async for frames in self.extractor.iterate_chunks(upload, decoded):
                for reported, training in await frame_scorer.score_frames(list(frames)):
                    results.reported.append(reported._replace(threshold=options.threshold))
                    results.training.append(training._replace(threshold=options.threshold))
            return results
        return None


@dataclass(frozen=True)
class _FrameScorer:
    stream: Stream
    runner: ViewRunner
    banks: Mapping[int, MemoryBank]
    training_banks: Mapping[int, MemoryBank]  # at most one
    feedback_models: Mapping[int, FeedbackModel]

    async def score_frames(self, frames: list[Pixels]) -> list[tuple[InspectionResult, InspectionResult]]:
        """Returns each frame's two results, as in `BatchResults`."""
        stream = self.stream
        # The revision covers the options and the feedback.
        key = stream.uid, stream.revision, stream.inspection.last_bank_serial, tuple(self.banks), *self.training_banks
        pairs = await self.runner.score_frames(frames, self.banks, self._score_batch, key)
        remaining = [frame for frame, (_, training) in zip(frames, pairs, strict=True) if training is None]
        rescored = iter(await self.runner.score_frames(remaining, self.training_banks, self._score_alone, (key,)))
        return [(reported, training or next(rescored)[0]) for reported, training in pairs]

    def _score_batch(
        self, features: PatchFeatures, banks: Mapping[int, MemoryBank]
    ) -> list[ViewResult[InspectionResult | None]]:
        """The second of a pair is the result for training, or None if the training bank needs another window."""
        reported = score_patch_batch(features, banks, self.stream.options.false_alarm_rate, self.feedback_models)
        rescored: list[InspectionResult | None] = [None] * len(reported)
        windows = {bank.window for bank in (*banks.values(), *self.training_banks.values())}
        if len(windows) == 1 and not all(map(self._is_valid_for_training, reported)):
            rescored = [result for result, _ in self._score_alone(features, self.training_banks)]
        return [
            (first, first if self._is_valid_for_training(first) else second)
            for first, second in zip(reported, rescored, strict=True)
        ]

    def _score_alone(self, features: PatchFeatures, banks: Mapping[int, MemoryBank]) -> list[ViewResult[None]]:
        """Scores without feedback."""
        return [(result, None) for result in score_patch_batch(features, banks, self.stream.options.false_alarm_rate)]

    def _is_valid_for_training(self, result: InspectionResult) -> bool:
        """An accepted flaw must not enter the bank, where deleting its feedback would not remove it."""
        if not self.training_banks:
            return True
        has_feedback = result.environment in self.feedback_models
        is_taught_defect = result._replace(threshold=self.stream.options.threshold).defect_type is not None
        return result.environment in self.training_banks and (is_taught_defect or not has_feedback)


def _get_reference_environments(stream: Stream) -> list[int]:
    """Returns the environments that images are scored against: the expected one, or else every `normal` one.

    An unreviewed environment may be a run of one defect, so its bank is used only if `expect` names it.
    """
    if (expected := stream.options.expect) is None:
        return [id for id in stream.environments if stream.get_status(id) == "normal"]
    if stream.get_status(expected) == "fault":
        return []
    return [id for id in stream.environments if stream.resolve_alias(id) == stream.resolve_alias(expected)]


def _explain_missing_results(stream: Stream, now: float) -> ApiError:
    references, expected = _get_reference_environments(stream), stream.options.expect
    if any(id in stream.inspection.banks for id in references):
        return ConflictError("`ignore` covers every patch of an image, so there is nothing to inspect")
    problem = f"stream {stream.name!r} has no trained memory bank"
    if any(samples.has_unlearned_samples(stream, id, now) for id in references):
        return UnavailableError(f"{problem} yet: {stream.training.error or 'it is being built'}")
    if expected is not None and not references:
        return ConflictError(f"{problem}: the expected environment {expected} is marked as a fault")
    remedy = f"enrol or send at least {MIN_TRAINING_IMAGES} different images of good parts"
    if stream.options.learn != "auto":
        remedy = f"`learn` is {stream.options.learn}, so allow their environment to be learned, and {remedy}"
    elif expected is None and (
        unreviewed := [id for id in stream.inspection.banks if stream.get_status(id) != "fault"]
    ):
        remedy = f"mark environment {stream.resolve_alias(unreviewed[0])} as normal, or {remedy}"
    return ConflictError(f"{problem}: {remedy}")
