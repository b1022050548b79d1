"""Renders the report of one stream, or of a fleet."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from typing import NamedTuple

from typica_client.record_replies import ImageRecord
from typica_client.reports import render_report
from typica_models.comparison.config import COMPARISON
from typica_models.verdict import ChangeCause
from typica_service.domain.errors import ConflictError, NotFoundError
from typica_service.features.drift.queries import DriftQuery, DriftService
from typica_service.features.drift.report import CAUSE_WORDING
from typica_service.features.records.queries import RecordFilter, list_records, read_thumbnail
from typica_service.features.records.service import RecordService
from typica_service.features.reports.formatting import Formatter
from typica_service.features.reports.periods import Period
from typica_service.features.reports.summaries import Incident, StreamSummary, read_summaries
from typica_service.storage.stream import Stream

MAX_INCIDENT_ROWS = 40
MAX_REJECTS = 12
MAX_CLUSTER_THUMBNAILS = 6


class Cause(NamedTuple):
    first_incident: Incident
    incident_count: int
    seconds: float


@dataclass(frozen=True)
class ReportBuilder:
    records: RecordService
    drift: DriftService
    timezone: tzinfo

    async def build_report(self, streams: Sequence[Stream], start: float | None, end: float | None, now: float) -> str:
        """Returns the page of a single stream's kind, and otherwise the fleet's."""
        summaries = await read_summaries(self.records, streams, start, end, self.timezone, now)
        template_name, values = "fleet", _summarize_fleet(summaries)
        if len(streams) == 1:
            (stream,), (summary,) = streams, summaries
            template_name, values = summary.kind if summary.period else "empty", {"summary": summary}
            if summary.period and summary.kind == "line":
                values["rejects"] = await self._read_rejects(stream, summary.period)
            elif summary.period and summary.kind == "population":
                values |= await self._read_drift(stream, summary.period)
        return await asyncio.to_thread(self._render_page, f"{template_name}.html", summaries, values)

    def _render_page(self, template_name: str, summaries: Sequence[StreamSummary], values: dict[str, object]) -> str:
        periods = [summary.period for summary in summaries if summary.period]
        incidents = [incident for summary in summaries for incident in summary.incidents]
        shown = heapq.nlargest(MAX_INCIDENT_ROWS, incidents, key=lambda item: (item.is_ongoing, item.period.seconds))
        return render_report(
            __package__,
            template_name,
            formatter=Formatter(self.timezone),
            period=Period(min(periods).start, max(period.end for period in periods)) if periods else None,
            summaries=summaries,
            incident_count=len(incidents),
            incidents=sorted(shown, key=lambda incident: incident.period),
            causes=_summarize_causes(summaries),
            **values,
        )

    async def _read_rejects(self, stream: Stream, period: Period) -> list[tuple[ImageRecord, bytes | None]]:
        page = await list_records(self.records, stream, RecordFilter(*period, verdict="fail"), "score", MAX_REJECTS)
        return [(record, await self._find_thumbnail(stream, record.record_id)) for record in page.images]

    async def _read_drift(self, stream: Stream, period: Period) -> dict[str, object]:
        try:
            drift = await self.drift.compute_drift(stream, DriftQuery(*period), COMPARISON.significance)
        except ConflictError as error:  # no reference, or too few images
            return {"drift": None, "drift_error": str(error)}
        thumbnails = await list_records(self.records, stream, RecordFilter(*period, has_thumbnail=True), limit=1000)
        retained_ids = {record.record_id for record in thumbnails.images}
        clusters = []
        for cluster in drift.clusters:
            members = list(zip(cluster.record_ids, cluster.ids, strict=True))
            members.sort(key=lambda member: member[0] not in retained_ids)
            images = [
                (image_id or f"Record {record_id}", await self._find_thumbnail(stream, record_id))
                for record_id, image_id in members[:MAX_CLUSTER_THUMBNAILS]
            ]
            clusters.append((CAUSE_WORDING[ChangeCause(cluster.cause)][0], cluster.image_count, images))
        findings = [CAUSE_WORDING[ChangeCause(cause)][1] for cause in drift.causes]
        return {"drift": drift, "findings": findings, "clusters": clusters}

    async def _find_thumbnail(self, stream: Stream, record_id: str) -> bytes | None:
        with suppress(NotFoundError):
            return await read_thumbnail(self.records.store.connection, stream, int(record_id))
        return None


def _summarize_fleet(summaries: Sequence[StreamSummary]) -> dict[str, object]:
    """Each kind's streams are sorted with the worst first."""
    cameras, lines, populations = (
        [summary for summary in summaries if summary.kind == kind and summary.period]
        for kind in ("camera", "line", "population")
    )
    camera_seconds = sum(camera.period.seconds for camera in cameras if camera.period)
    judged_count = sum(line.counts.judged_count for line in lines)
    return {
        "cameras": sorted(cameras, key=lambda camera: (camera.uptime_fraction, camera.name)),
        "lines": sorted(lines, key=lambda line: (line.counts.yield_fraction or 0, line.name)),
        "populations": sorted(populations, key=lambda item: (-(item.counts.flagged_fraction or 0), item.name)),
        "uptime_fraction": 1 - sum(camera.downtime_seconds for camera in cameras) / camera_seconds if cameras else None,
        "yield_fraction": sum(line.counts.passed_count for line in lines) / judged_count if judged_count else None,
    }


def _summarize_causes(summaries: Sequence[StreamSummary]) -> list[Cause]:
    """Returns the total of each kind of incident, longest first."""
    causes: dict[tuple[str, str], Cause] = {}
    for summary in summaries:
        groups = defaultdict(list)
        for incident in summary.incidents:
            groups[incident.summary, incident.severity].append(incident)
        for key, group in groups.items():
            first, count, seconds = causes.get(key, Cause(group[0], 0, 0))
            causes[key] = Cause(first, count + len(group), seconds + sum(item.period.seconds for item in group))
    return sorted(causes.values(), key=lambda cause: -cause.seconds)
