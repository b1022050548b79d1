"""The scores, regions and verdicts that inspection reports for the images of one request.

An image has regions exactly if its score is at or over the stream's `threshold`, and then it never passes.
"""

import math
from collections.abc import Sequence

import numpy as np

from typica_client.replies import PartVerdict
from typica_models.inspection import InspectionResult
from typica_models.inspection.part_window import WHOLE_IMAGE
from typica_models.verdict import Predictions
from typica_service.features.timeline.replies import ImageScores
from typica_service.storage.records.inspection import ScoredBox, ScoredBoxes
from typica_service.storage.stream import Stream


def list_scored_boxes(result: InspectionResult) -> ScoredBoxes:
    return [ScoredBox(*region) for region in result.regions]


def build_scores(stream: Stream, results: Sequence[InspectionResult]) -> ImageScores:
    """For images that a memory bank has scored. `stream` gives each bank's current review status."""
    predictions = Predictions(
        environment=np.array([result.environment for result in results], np.int64),
        probability=np.array([result.probability for result in results], np.float32),
        score=np.array([result.score for result in results], np.float32),
        percentile=np.array([result.percentile for result in results], np.float32),
    )
    regions = [list_scored_boxes(result) for result in results]
    verdicts = [_get_verdict(stream, result) for result in results]
    defect_types = [result.defect_type for result in results]
    return ImageScores(predictions, predictions.score, regions, verdicts, defect_types if any(defect_types) else None)


def build_unknown_scores(stream: Stream, detector_predictions: Predictions) -> ImageScores:
    """For images that no memory bank has scored.

    The detector's whole-image scores are raised to the threshold, so that a program that reads only `score` does not
    accept a part that was never inspected.
    """
    min_score = math.ceil(stream.options.threshold)  # an integer, so that float32 does not round it down
    predictions = detector_predictions._replace(
        score=np.maximum(detector_predictions.score, np.float32(min_score)),
        percentile=np.maximum(detector_predictions.percentile, np.float32(1 - stream.options.false_alarm_rate)),
    )
    regions: list[ScoredBoxes] = [[ScoredBox(WHOLE_IMAGE, score)] for score in predictions.score.tolist()]
    return ImageScores(predictions, detector_predictions.score, regions, ["unknown" for _ in regions])


def _get_verdict(stream: Stream, result: InspectionResult) -> PartVerdict:
    if not result.is_flagged:
        return "pass" if stream.get_status(result.environment) == "normal" else "unknown"
    return "fail"
