"""The chart: the points that a batch adds, and the points and visits of a time range."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from typica_client import replies
from typica_models.verdict import Verdict
from typica_service.domain.timestamps import to_datetime
from typica_service.features.timeline.appearance import AppearanceRatios
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.records.timeline import ChartPoint, Visit
from typica_service.storage.repositories import history
from typica_service.storage.repositories.history import MAX_POINTS, TIERS
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_POINTS_PER_BATCH = 1024  # bounds the size of its commit
FINEST_INTERVAL_SECONDS = TIERS[0].interval_seconds


def split_into_points(batch: StoredBatch) -> list[range]:
    """Returns the indices of each point's images: one range, or one for each interval if the batch spans several."""
    boundaries: list[int] = []
    if batch.capture_times and batch.image_count > 1:
        times = batch.get_capture_times()
        if abs(times[-1] - times[0]) >= FINEST_INTERVAL_SECONDS:
            boundaries = (np.flatnonzero(np.diff(times // FINEST_INTERVAL_SECONDS)) + 1).tolist()
            boundaries = boundaries[:: math.ceil(len(boundaries) / MAX_POINTS_PER_BATCH)]
    return [range(start, stop) for start, stop in pairwise([0, *boundaries, batch.image_count])]


def add_chart_points(
    transaction: Transaction,
    verdict: Verdict,
    scores: NDArray[np.float32],
    batch: StoredBatch,
    ranges: Sequence[range],
    ratios: Sequence[AppearanceRatios],
    previous_environment: int,
) -> None:
    """Adds a point for each of `ranges`, with its `ratios`. The last point has the verdict of the whole batch."""
    latest = transaction.stream.latest
    times = batch.get_capture_times() if len(ranges) > 1 else ()
    for indices, point_ratios in zip(ranges[:-1], ratios[:-1], strict=True):
        end_position = batch.start_position + indices.stop
        entered = [switch.environment for switch in verdict.switches if switch.start_position < end_position]
        score = None if latest.atypicality is None else float(np.median(scores[indices.start : indices.stop]))
        point = ChartPoint(
            batch.id,
            float(times[indices[-1]]),
            end_position,
            entered[-1] if entered else previous_environment,
            "atypical" if score and score >= 1 else "typical",
            score,
            *point_ratios,
        )
        history.add_point(transaction, point)
    last_point = ChartPoint(
        batch.id,
        latest.capture_time,
        batch.end_position,
        latest.environment,
        latest.state,
        latest.atypicality,
        latest.brightness_ratio,
        latest.sharpness_ratio,
        latest.latent_kl,
    )
    history.add_point(transaction, last_point)


async def read_history(
    connection: RedisConnection, stream: Stream, start: float | None, end: float | None, limit: int
) -> replies.History:
    """Returns up to `limit` points from `start` to `end`, or the latest points if both are None."""
    if start is None and end is None:
        points = await history.read_latest_points(connection, stream, limit)
        times = [point.time for point in points] or [stream.latest.capture_time]
        start, end = min(times), max(times)
    else:
        start, end = -math.inf if start is None else start, math.inf if end is None else end
        points = await _read_points(connection, stream, start, end, limit)
    visits = await history.read_visits(connection, stream, start, end)
    return replies.History(
        points=_format_points(stream, points, visits), visits=_merge_visits(stream, visits, start, end)
    )


async def _read_points(
    connection: RedisConnection, stream: Stream, start: float, end: float, limit: int
) -> list[ChartPoint]:
    newest_time, chart = stream.latest.capture_time, stream.chart
    start = max(start, chart.first_time - FINEST_INTERVAL_SECONDS, newest_time - TIERS[-1].retention_seconds)
    end = min(end, chart.last_time + FINEST_INTERVAL_SECONDS)
    if start > end or not chart.open_intervals:
        return []
    covering_tiers = [tier for tier in TIERS if newest_time - start <= tier.retention_seconds] or [TIERS[-1]]
    tier = next(
        (tier for tier in reversed(covering_tiers) if (end - start) / tier.interval_seconds >= limit), covering_tiers[0]
    )
    points = await history.read_peaks(connection, stream, tier, start, end)
    # If `limit` allows, the latest points replace the peaks. A concurrent erasure may have deleted all of them.
    if len(points) < limit and (latest_points := await history.read_latest_points(connection, stream, MAX_POINTS)):
        points = [point for point in points if point.image_count < latest_points[0].image_count]
        points += [point for point in latest_points if start <= point.time <= end]
    return _downsample_points(sorted(points, key=lambda point: (point.time, point.image_count)), limit)


def _downsample_points(points: list[ChartPoint], limit: int) -> list[ChartPoint]:
    """Keeps the most atypical point of each of `limit` equal groups, so that no spike is lost."""
    if len(points) <= limit:
        return points
    bounds = pairwise(index * len(points) // limit for index in range(limit + 1))
    return [max(points[start:stop], key=history.get_atypicality) for start, stop in bounds]


def _format_points(stream: Stream, points: Sequence[ChartPoint], visits: Sequence[Visit]) -> list[replies.Point]:
    sorted_visits, aliases = sorted(visits, key=lambda visit: (visit.position, visit.batch_id)), stream.get_aliases()
    positions = [visit.position for visit in sorted_visits]

    def get_environment(point: ChartPoint) -> int:
        """A switch is confirmed some images after it starts, and those images belong to the new visit too."""
        index = bisect_left(positions, point.image_count) - 1
        is_reassigned = index >= 0 and point.batch_id < sorted_visits[index].batch_id
        environment = sorted_visits[index].environment if is_reassigned else point.environment
        return aliases.get(environment, environment)

    return [
        replies.Point(
            batch_id=str(point.batch_id),
            time=to_datetime(point.time),
            image_count=point.image_count,
            environment=get_environment(point),
            state=point.state,
            atypicality=point.atypicality,
            latent_kl=point.latent_kl,
            brightness_ratio=point.brightness_ratio,
            sharpness_ratio=point.sharpness_ratio,
        )
        for point in points
    ]


def _merge_visits(stream: Stream, visits: Sequence[Visit], start: float, end: float) -> list[replies.Visit]:
    """Joins consecutive visits of merged environments. Doing so on reading lets an undone merge restore them."""
    intervals: list[tuple[int, float, float]] = []
    for visit, next_visit in zip(visits, [*visits[1:], None], strict=False):
        environment, start_time = stream.resolve_alias(visit.environment), visit.start_time
        if intervals and intervals[-1][0] == environment:
            start_time = intervals.pop()[1]
        end_time = next_visit.start_time if next_visit else max(stream.latest.capture_time, visit.start_time)
        intervals.append((environment, start_time, end_time))
    return [
        replies.Visit(environment=environment, start=to_datetime(start_time), end=to_datetime(end_time))
        for environment, start_time, end_time in intervals
        if start_time <= end and end_time >= start
    ]
