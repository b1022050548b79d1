"""The brightness and sharpness of a batch's images, relative to the `normal` environment that was seen last."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from typica_models.detection import FeatureBatch
from typica_models.verdict import Verdict
from typica_service.domain.options import get_ignored_polygons
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.stream import Stream


class AppearanceRatios(NamedTuple):
    brightness: float | None = None
    sharpness: float | None = None


def measure_appearance(
    previous: Stream,
    stream: Stream,
    verdict: Verdict,
    batch: StoredBatch,
    features: FeatureBatch | None,
    ranges: Sequence[range],
) -> list[AppearanceRatios]:
    """Returns the median ratios of each of `ranges`, which are consecutive indices into `batch`.

    `previous` and `stream` are the states before and after the verdict's switches. A range that contains a switch is
    measured from that switch on.
    """
    if stream.tracker is None or features is None or not features.has_appearance:
        return [AppearanceRatios()] * len(ranges)
    reference, switches, segments = _find_last_normal(previous), list(verdict.switches), []
    for indices in ranges:
        start = indices.start
        while switches and (switch_index := switches[0].start_position - batch.start_position) < indices.stop:
            start, environment = max(start, switch_index), switches.pop(0).environment
            if stream.get_status(environment) == "normal":
                reference = stream.resolve_alias(environment)
        segments.append((reference, start, indices.stop))

    results, ignore = [], get_ignored_polygons(stream.options)
    for reference, group in groupby(segments, itemgetter(0)):
        bounds = [segment[1:] for segment in group]
        offset, rows = bounds[0][0], features.rows[bounds[0][0] : bounds[-1][1]]
        ratios = None if reference is None else stream.tracker.compute_appearance_ratios(rows, reference, ignore)
        for start, stop in bounds:
            medians = () if ratios is None else np.sort(ratios[start - offset : stop - offset], 0)[(stop - start) // 2]
            results.append(AppearanceRatios(*map(float, medians)))
    return results


def _find_last_normal(stream: Stream) -> int | None:
    """A merged environment has the reference of its target, so neither a merge nor its undoing moves the scale."""
    current = stream.get_current_environment()
    if current is not None and stream.get_status(current) == "normal":
        return current
    normal = [record for record in stream.environments.values() if stream.get_status(record.id) == "normal"]
    return stream.resolve_alias(max(normal, key=lambda record: record.last_seen).id) if normal else None
