"""Reads alerts as the API reports them."""

import heapq
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from typica_client.alert_replies import Alert, AlertStatus
from typica_service.domain.timestamps import to_datetime
from typica_service.features.alerts.kinds import KINDS, rank_severity
from typica_service.features.alerts.silences import is_silenced
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.alerts import AlertRecord, SilenceRecord
from typica_service.storage.repositories import alert_history
from typica_service.storage.silences import read_silences
from typica_service.storage.stream import Stream


class AlertFilter(NamedTuple):
    start: float = -math.inf
    end: float = math.inf
    state: AlertStatus | None = None

    def overlaps_alert(self, alert: AlertRecord) -> bool:
        return alert.start_time <= self.end and (alert.end_time is None or alert.end_time >= self.start)


def describe_alert(stream_name: str, alert: AlertRecord, *, silenced: bool) -> Alert:
    return Alert(
        id=alert.id,
        stream=stream_name,
        kind=alert.kind,
        severity=alert.severity,
        state="firing" if alert.end_time is None else "resolved",
        started=to_datetime(alert.start_time),
        ended=None if alert.end_time is None else to_datetime(alert.end_time),
        silenced=silenced,
        environment=alert.environment,
        event=alert.event_id,
        summary=KINDS[alert.kind].summary,
        detail=alert.detail,
    )


def describe_firing_alerts(stream: Stream, silences: Sequence[SilenceRecord], now: float) -> list[Alert]:
    """Returns the most severe first."""
    alerts = sorted(stream.alerts.firing.values(), key=lambda alert: (-rank_severity(alert.severity), alert.id))
    return [_describe_with_silences(stream, alert, silences, now) for alert in alerts]


async def read_alerts(
    connection: RedisConnection, streams: Sequence[Stream], alert_filter: AlertFilter, limit: int
) -> list[Alert]:
    """Returns the `limit` latest to start, the latest first."""
    found: list[tuple[Stream, AlertRecord]] = []
    for stream in streams:
        alerts = {alert.id: alert for alert in stream.alerts.firing.values() if alert_filter.state != "resolved"}
        if alert_filter.state != "firing" and stream.alerts.last_id:
            alerts |= {alert.id: alert for alert in await alert_history.read_alerts(connection, stream)}
        found += [(stream, alert) for alert in alerts.values() if alert_filter.overlaps_alert(alert)]
        found = heapq.nlargest(limit, found, key=lambda pair: (pair[1].start_time, pair[1].id))
    silences, now = await read_silences(connection), time.time()
    return [_describe_with_silences(stream, alert, silences, now) for stream, alert in found]


def _describe_with_silences(stream: Stream, alert: AlertRecord, silences: Sequence[SilenceRecord], now: float) -> Alert:
    silenced = is_silenced(silences, stream.name, alert.kind, alert.resolved_at or now)
    return describe_alert(stream.name, alert, silenced=silenced)
