"""What a report says about one stream: its counts of images, and its incidents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import TYPE_CHECKING, Literal, NamedTuple

from typica_client.alert_replies import Alert, Severity
from typica_service.features.alerts.liveness import is_live
from typica_service.features.alerts.queries import AlertFilter, read_alerts
from typica_service.features.alerts.views import has_camera_home
from typica_service.features.records.service import RecordService
from typica_service.features.reports.periods import DAY, Period, measure_union, split_period
from typica_service.features.timeline.staleness import MAX_MISSED_INTERVALS
from typica_service.storage.database.rows import to_fixed_point
from typica_service.storage.repositories.alert_history import MAX_RESOLVED_ALERTS
from typica_service.storage.stream import Stream

if TYPE_CHECKING:
    from typica_service.storage.database.database import Session

type StreamKind = Literal["camera", "line", "population"]

DEFAULT_PERIOD_SECONDS = 30 * DAY
END_MARGIN_SECONDS = 0.001  # puts the last image before a period's exclusive end
GAP_SUMMARY = "no images were received"


class Counts(NamedTuple):
    image_count: int = 0
    flagged_count: int = 0
    passed_count: int = 0
    failed_count: int = 0

    @property
    def judged_count(self) -> int:
        return self.passed_count + self.failed_count

    @property
    def yield_fraction(self) -> float | None:
        return self.passed_count / self.judged_count if self.judged_count else None

    @property
    def flagged_fraction(self) -> float | None:
        return self.flagged_count / self.image_count if self.image_count else None


class Incident(NamedTuple):
    """An alert, or a gap in a camera's images."""

    stream_name: str
    period: Period  # clipped to the report's
    severity: Severity
    summary: str
    is_ongoing: bool  # at the end of the report's period
    detail: str = ""
    is_silenced: bool = False
    is_gap: bool = False


@dataclass(frozen=True)
class StreamSummary:
    name: str
    kind: StreamKind
    period: Period | None = None  # None if the stream has no records before the report's end, or ended before its start
    buckets: Sequence[tuple[Period, Counts]] = ()
    incidents: Sequence[Incident] = ()  # in order of start, without those of severity `info`
    info_alert_count: int = 0
    is_history_truncated: bool = False  # whether alerts of the period may have been evicted

    @property
    def counts(self) -> Counts:
        return Counts(*map(sum, zip(*(counts for _, counts in self.buckets), strict=True)))

    @property
    def downtime_seconds(self) -> float:
        return self.measure_downtime(self.period) if self.period else 0.0

    @property
    def uptime_fraction(self) -> float | None:
        return 1 - self.downtime_seconds / self.period.seconds if self.period else None

    @property
    def ongoing_incidents(self) -> list[Incident]:
        return [incident for incident in self.incidents if incident.is_ongoing]

    def measure_downtime(self, within: Period) -> float:
        return measure_union((item.period for item in self.incidents if item.severity == "critical"), within)


async def read_summaries(
    records: RecordService,
    streams: Sequence[Stream],
    start: float | None,
    end: float | None,
    timezone: tzinfo,
    now: float,
) -> list[StreamSummary]:
    """A stream's period starts no earlier than its first record. Without `end`, an archive's ends with its last."""
    extents = [await _read_extent(records, stream, end, now) for stream in streams]
    if start is None:
        start = max((extent.end for extent in extents if extent), default=now) - DEFAULT_PERIOD_SECONDS
    summaries = []
    for stream, extent in zip(streams, extents, strict=True):
        if extent and (period := extent.clip_to(Period(start, math.inf))).seconds >= END_MARGIN_SECONDS / 2:
            buckets = split_period(period, timezone) if len(streams) == 1 else [period]
            summaries.append(await _read_summary(records, stream, period, buckets))
        else:
            summaries.append(StreamSummary(stream.name, _get_kind(stream)))
    return summaries


def _get_kind(stream: Stream) -> StreamKind:
    return "line" if stream.options.inspect else "camera" if has_camera_home(stream) else "population"


async def _read_extent(records: RecordService, stream: Stream, end: float | None, now: float) -> Period | None:
    if (extent := await records.run_query(stream, lambda session: session.coverage.read_time_extent())) is None:
        return None
    first_time, last_end = extent[0], extent[1] + END_MARGIN_SECONDS
    present = now - stream.lag.seconds if is_live(stream) else now  # by the stream's clock
    if end is None:
        end = math.inf if is_live(stream) else last_end
    return Period(first_time, min(end, max(present, last_end)))


async def _read_summary(records: RecordService, stream: Stream, period: Period, buckets: list[Period]) -> StreamSummary:
    kind = _get_kind(stream)
    counts = await records.run_query(stream, lambda session: [_count_images(session, bucket) for bucket in buckets])
    history = await read_alerts(records.store.connection, [stream], AlertFilter(), 3 * MAX_RESOLVED_ALERTS)
    incidents = [
        incident
        for alert in history
        # `stale` follows arrival times, so it also fires between two uploads of a complete archive.
        if (alert.kind != "stale" or kind != "camera") and (incident := _convert_alert(alert, period))
    ]
    if kind == "camera":
        incidents += await records.run_query(stream, lambda session: _find_gaps(session, stream, period))
    end_times = [alert.ended.timestamp() for alert in history if alert.ended and alert.severity != "info"]
    return StreamSummary(
        stream.name,
        kind,
        period,
        list(zip(buckets, counts, strict=True)),
        sorted((incident for incident in incidents if incident.severity != "info"), key=lambda item: item.period),
        info_alert_count=sum(incident.severity == "info" for incident in incidents),
        is_history_truncated=len(end_times) >= MAX_RESOLVED_ALERTS and min(end_times) > period.start,
    )


def _count_images(session: Session, period: Period) -> Counts:
    start, end = map(to_fixed_point, period)
    return Counts(*session.reader.count_images(start, end, max(1, end - start)).sum(0).tolist())


def _convert_alert(alert: Alert, period: Period) -> Incident | None:
    """Returns None unless `alert` overlaps `period`."""
    start, end = alert.started.timestamp(), alert.ended.timestamp() if alert.ended else math.inf
    # An archive goes `stale` at its last image, where its period ends.
    period_end = period.end - 2 * END_MARGIN_SECONDS * (alert.kind == "stale")
    if start >= period_end or (start < period.start and end <= period.start):
        return None
    clipped = Period(start, end).clip_to(period)
    return Incident(
        alert.stream, clipped, alert.severity, alert.summary, end > period.end, alert.detail, alert.silenced
    )


def _find_gaps(session: Session, stream: Stream, period: Period) -> list[Incident]:
    """Applies the rule of `stale` to capture times. A gap starts when the next image was due."""
    interval = session.coverage.read_usual_interval(period.end)
    min_seconds = max(stream.options.stale_after, MAX_MISSED_INTERVALS * interval)
    pauses = session.coverage.read_pauses(*period, min_seconds)
    gaps = (Period(start + interval, end).clip_to(period) for start, end in pauses)
    return [
        Incident(stream.name, gap, "critical", GAP_SUMMARY, gap.end >= period.end, is_gap=True)
        for gap in gaps
        if gap.seconds
    ]
