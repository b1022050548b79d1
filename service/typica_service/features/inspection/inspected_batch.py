"""What a streamed batch stores under `inspect`: training samples for a memory bank, and flagged parts.

The images of a visit train its environment's bank whether or not the tracker has confirmed them, as far as `admission`
allows. When a switch is confirmed, the images since its start are transferred to the new environment.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from typica_models.inspection import MIN_TRAINING_IMAGES, InspectionResult
from typica_models.verdict import Switch, Verdict
from typica_service.domain.structs import replace
from typica_service.features.inspection import admission, samples
from typica_service.features.inspection.scores import build_scores, build_unknown_scores, list_scored_boxes
from typica_service.features.timeline.replies import ImageScores
from typica_service.imaging.decoding import DecodedBatch
from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.batches import StoredReply
from typica_service.storage.records.inspection import FlaggedPart, Sample
from typica_service.storage.repositories import bank_samples, blobs, flagged_parts
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


class BatchResults(NamedTuple):
    reported: list[InspectionResult]  # against the banks of the reference environments
    training: list[InspectionResult]  # against the current environment's bank while that learns; otherwise the same


@dataclass(frozen=True)
class InspectedBatch:
    decoded: DecodedBatch
    results: BatchResults | None  # None while no bank applies
    connection: RedisConnection
    image_ttl: float

    def get_scores(self, stream: Stream, verdict: Verdict) -> ImageScores:
        if self.results is None:
            return build_unknown_scores(stream, verdict.predictions)
        return build_scores(stream, self.results.reported)

    async def store_images(self, transaction: Transaction, verdict: Verdict, reply: StoredReply, now: float) -> None:
        if transaction.stream.options.learn == "off":
            return
        for switch in verdict.switches:
            await self._transfer_samples(transaction, switch, now)
        training_indices, outlier_indices = self._select_samples(transaction, verdict, reply, now)
        reported = self.results.reported if self.results else []
        failed_indices = [index for index, result in enumerate(reported) if result.is_flagged]
        failed_indices = failed_indices[-flagged_parts.MAX_FLAGGED_PARTS :]
        if not (indices := {*training_indices, *failed_indices}):
            return

        frames, resolution, start = self.decoded.frames, transaction.stream.options.resolution, reply.start_position
        pngs = await asyncio.to_thread(
            lambda: {index: samples.encode_sample(frames[index], resolution) for index in indices}
        )
        bank_samples.add_samples(
            transaction,
            verdict.environment,
            [(pngs[index], start + index) for index in training_indices],
            now,
            self.image_ttl,
            outlier_positions={start + index for index in outlier_indices},
        )
        if failed_indices:
            expires_at = retention.compute_expiry(now, self.image_ttl)
            parts = [(_build_part(reply, index, reported[index], expires_at), pngs[index]) for index in failed_indices]
            flagged_parts.add_parts(transaction, parts, now, self.image_ttl)

    def _select_samples(
        self, transaction: Transaction, verdict: Verdict, reply: StoredReply, now: float
    ) -> tuple[list[int], list[int]]:
        """Returns the indices of the images that will train `verdict.environment`, and of the outliers among them."""
        stream, environment = transaction.stream, verdict.environment
        capacity = samples.get_streamed_capacity(stream, environment, now) if verdict.health == "ok" else 0
        first_index = max([0, *(switch.start_position - reply.start_position for switch in verdict.switches)])
        bank = stream.inspection.banks.get(environment)
        if not capacity or bank is None or self.results is None:
            return list(range(first_index, reply.image_count))[:capacity], []

        candidates = self.results.training[first_index:]
        if any(result.environment != environment for result in candidates):  # the visit started after they were scored
            if stream.get_status(environment) != "normal":
                return [], []
            candidates = self.results.reported[first_index:]
        offsets, outlier_bits = admission.select_training_images(
            candidates,
            stream.inspection.outlier_bits,
            bank_image_count=bank.image_count,
            sample_count=samples.count_training_images(stream, environment, now),
            outlier_count=sum(sample.is_outlier for sample in bank_samples.get_samples(stream, environment, now)),
        )
        if outlier_bits != stream.inspection.outlier_bits:
            transaction.update_parts(inspection=replace(stream.inspection, outlier_bits=outlier_bits))
        offsets = offsets[:capacity]
        outlier_offsets = [offset for offset in offsets if admission.is_outlier(candidates[offset])]
        return [first_index + offset for offset in offsets], [first_index + offset for offset in outlier_offsets]

    async def _transfer_samples(self, transaction: Transaction, switch: Switch, now: float) -> None:
        """Takes the images since the start of `switch` from other environments, and gives them to its environment.

        An existing bank gets none, since they did not pass its admission. Flagged parts are copied, and stay listed.
        """
        stream = transaction.stream
        readers: dict[int, Callable[[], Awaitable[bytes | None]]] = {
            part.position: partial(flagged_parts.read_image, self.connection, stream, part, transaction.pending_values)
            for part in flagged_parts.list_parts(stream, now)
            if part.position >= switch.start_position
        }
        for environment in stream.inspection.sample_sets.keys() - {switch.environment}:
            for position, sample in _remove_samples_since(transaction, environment, switch.start_position, now).items():
                readers[position] = partial(
                    bank_samples.read_image, self.connection, transaction, environment, sample.digest
                )
        if stream.inspection.outlier_bits:
            transaction.update_parts(inspection=replace(transaction.stream.inspection, outlier_bits=0))
        if switch.environment not in stream.inspection.banks:
            positions = sorted(readers)[: samples.get_streamed_capacity(stream, switch.environment, now)]
            images = [(png, position) for position in positions if (png := await readers[position]())]
            bank_samples.add_samples(transaction, switch.environment, images, now, self.image_ttl)


def _remove_samples_since(transaction: Transaction, environment: int, position: int, now: float) -> dict[int, Sample]:
    """Removes the samples from `position` on, and returns them by position."""
    stream = transaction.stream
    stored = bank_samples.get_samples(stream, environment, now)
    removed = {
        sample.position: sample for sample in stored if sample.position is not None and sample.position >= position
    }
    bank, remaining_count = stream.inspection.banks.get(environment), len(stored) - len(removed)
    if removed and bank and not samples.get_base_bank(stream, environment, now):
        # A bank that has learned several of them would pass more like them until it is rebuilt.
        is_contaminated = bank.image_count - remaining_count > admission.MAX_ISOLATED_OUTLIERS
        if is_contaminated or remaining_count < MIN_TRAINING_IMAGES:
            blobs.delete_blob(transaction, "patches", environment)
            banks = {id: other for id, other in stream.inspection.banks.items() if id != environment}
            transaction.update_parts(inspection=replace(stream.inspection, banks=banks))
    bank_samples.remove_samples(transaction, environment, removed.values(), now)
    return removed


def _build_part(reply: StoredReply, index: int, result: InspectionResult, expires_at: float) -> FlaggedPart:
    return FlaggedPart(
        position=reply.start_position + index,
        image_id=reply.image_ids[index] if reply.image_ids else None,
        capture_time=float(reply.get_capture_times()[index]),
        environment=result.environment,
        score=result.score,
        regions=list_scored_boxes(result),
        expires_at=expires_at,
        defect_type=result.defect_type,
    )
