"""Converts a stored reply to the reply of the API: for its sender, for a retry, and for `GET /environment`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_client.replies import BatchReply, PartVerdict, Prediction, Region
from typica_models.thresholds import SCORE_DECIMALS
from typica_models.verdict import Predictions
from typica_service.storage.records.batches import StoredReply
from typica_service.storage.records.inspection import ScoredBoxes
from typica_service.storage.stream import Stream

BOX_DECIMALS = 4


class _InspectedPrediction(Prediction, frozen=True, omit_defaults=False):
    """Encodes a `defect_type` of None as null, where a `Prediction` would omit it."""


class ImageScores(NamedTuple):
    """One entry for each image of a request."""

    predictions: Predictions  # as they are reported
    measured_scores: NDArray[np.float32]  # for bursts, metrics and the chart; never raised for an `unknown` verdict
    regions: list[ScoredBoxes] | None = None
    verdicts: list[PartVerdict] | None = None
    defect_types: list[str | None] | None = None  # None if no image has one

    @classmethod
    def from_predictions(cls, predictions: Predictions) -> ImageScores:
        return cls(predictions, predictions.score)


def pack_predictions(predictions: Predictions, aliases: Mapping[int, int]) -> bytes:
    columns = np.array(predictions, np.float32)
    if aliases:
        columns[0] = [aliases.get(environment, environment) for environment in predictions.environment.tolist()]
    return columns.tobytes()


def unpack_predictions(
    data: bytes,
    image_ids: Sequence[str] | None,
    regions: list[ScoredBoxes] | None,
    verdicts: list[PartVerdict] | None,
    defect_types: list[str | None] | None = None,
    aliases: Mapping[int, int] = {},
) -> list[Prediction]:
    columns = np.frombuffer(data, np.float32).reshape(len(Predictions._fields), -1)
    ids: Sequence[str | None] = image_ids or (None,) * columns.shape[1]
    environments = [aliases.get(environment, environment) for environment in columns[0].astype(int).tolist()]
    probabilities, scores, percentiles = columns[1:].astype(float).round(SCORE_DECIMALS).tolist()
    if not regions:
        return list(map(Prediction, ids, environments, probabilities, scores, percentiles, strict=True))
    return [
        _InspectedPrediction(
            *row,
            regions=_round_regions(regions[index]),
            verdict=verdicts[index] if verdicts else "unknown",
            defect_type=defect_types[index] if defect_types else None,
        )
        for index, row in enumerate(zip(ids, environments, probabilities, scores, percentiles, strict=True))
    ]


def build_batch_reply(stream: Stream, reply: StoredReply, max_side: int, aliases: Mapping[int, int] = {}) -> BatchReply:
    """`aliases` apply the merges that were made after the batch."""
    return BatchReply(
        stream=stream.name,
        batch_id=str(reply.batch_id),
        count=reply.image_count,
        environment=reply.environment,
        view=reply.view,
        state=reply.state,
        atypicality=reply.atypicality,
        latent_kl=reply.latent_kl,
        model_version=reply.model_version,
        reason=reply.reason,
        side=max_side,
        label_warning=reply.label_warning,
        predictions=unpack_predictions(
            reply.predictions, reply.image_ids, reply.regions, reply.verdicts, reply.defect_types, aliases
        ),
    )


def build_pending_reply(stream: Stream, batch_id: int, image_count: int) -> StoredReply:
    return StoredReply(
        batch_id,
        start_position=0,
        image_count=image_count,
        capture_times=b"",
        environment=stream.get_current_environment() or 0,
        state="pending",
        model_version=stream.model_version,
        reason="the batch is stored, and waits for a worker to judge it",
    )


def _round_regions(boxes: ScoredBoxes) -> list[Region]:
    regions = []
    for region in boxes:
        left, top, right, bottom = (round(coordinate, BOX_DECIMALS) for coordinate in region.box)
        regions.append(Region((left, top, right, bottom), round(region.score, SCORE_DECIMALS), region.evidence))
    return regions
