"""Derives a stream's alerts from the conditions that its sources report. An unchanged state writes nothing."""

import time
from collections.abc import Mapping

from msgspec.structs import asdict

from typica_client.alert_replies import AlertKind
from typica_service.domain.structs import replace
from typica_service.features.alerts.kinds import get_severity, rank_severity
from typica_service.features.alerts.liveness import is_live
from typica_service.features.alerts.outbox import hold_notice
from typica_service.storage.records.alerts import AlertRecord, Condition
from typica_service.storage.repositories import alert_history
from typica_service.storage.transaction import Transaction


def set_condition(transaction: Transaction, source: str, condition: Condition) -> None:
    """Raises the alert of `condition.kind`. If `source` already reports that kind, only its environment is updated."""
    update_conditions(transaction, {source: condition}, condition.start_time)


def clear_condition(transaction: Transaction, source: str, capture_time: float) -> None:
    """Resolves the alert of `source` at `capture_time`, unless another source reports the same kind."""
    update_conditions(transaction, {source: None}, capture_time)


def update_conditions(transaction: Transaction, changes: Mapping[str, Condition | None], capture_time: float) -> None:
    """Applies `changes`, by source, at once. So an alert continues if its kind passes from one source to another."""
    state = transaction.stream.alerts
    conditions = dict(state.conditions)
    for source, condition in changes.items():
        current = conditions.get(source)
        if condition is None:
            conditions.pop(source, None)
        elif current is None or current.kind != condition.kind:
            conditions[source] = condition
        elif current.environment != condition.environment:
            conditions[source] = replace(current, environment=condition.environment)
    if conditions != state.conditions:
        transaction.update_parts(alerts=replace(state, conditions=conditions))
        reconcile_alerts(transaction, capture_time)


def reconcile_alerts(transaction: Transaction, capture_time: float) -> None:
    """Resolves the alerts that have no condition or are turned off, and starts those that are missing."""
    stream = transaction.stream
    earliest: dict[AlertKind, Condition] = {}
    for condition in sorted(stream.alerts.conditions.values(), key=lambda condition: condition.start_time):
        earliest.setdefault(condition.kind, condition)
    for kind, alert in stream.alerts.firing.items():
        if kind not in earliest or not get_severity(stream.options, kind, 0):
            _resolve_alert(transaction, alert, capture_time)
    for kind, condition in earliest.items():
        if firing := transaction.stream.alerts.firing.get(kind):
            if firing.environment != condition.environment:  # it names the environment that a user would review
                _put_alert(transaction, replace(firing, environment=condition.environment))
        elif severity := get_severity(stream.options, kind, 0):
            alert_id = transaction.stream.alerts.last_id + 1
            _put_alert(transaction, AlertRecord(id=alert_id, severity=severity, **asdict(condition)))


def retarget_alert(transaction: Transaction, condition: Condition, *, notifies: bool) -> None:
    """Gives the firing alert of `condition.kind` its event and detail. If `notifies`, receivers are told again."""
    stream = transaction.stream
    if (firing := stream.alerts.firing.get(condition.kind)) is None or firing.event_id == condition.event_id:
        return
    alert = replace(firing, event_id=condition.event_id, detail=condition.detail)
    is_waiting = any(notice.alert.id == alert.id for notice in stream.outbox.held)  # as under a silence
    if notifies and alert.notified_severity and is_live(stream) and not is_waiting:
        hold_notice(transaction, alert)
    _put_alert(transaction, alert)


def refresh_alerts(transaction: Transaction) -> None:
    """Updates the severities, and notifies the alerts that began in an archive if the stream is live now."""
    stream = transaction.stream
    for kind, alert in stream.alerts.firing.items():
        severity = get_severity(stream.options, kind, stream.latest.capture_time - alert.start_time) or alert.severity
        _put_alert(transaction, alert if severity == alert.severity else replace(alert, severity=severity))


def _put_alert(transaction: Transaction, alert: AlertRecord) -> None:
    if rank_severity(alert.severity) > rank_severity(alert.notified_severity) and is_live(transaction.stream):
        alert = replace(alert, notified_severity=alert.severity)
        hold_notice(transaction, alert)
    state = transaction.stream.alerts
    if state.firing.get(alert.kind) is not alert:
        firing = state.firing | {alert.kind: alert}
        transaction.update_parts(alerts=replace(state, firing=firing, last_id=max(state.last_id, alert.id)))


def _resolve_alert(transaction: Transaction, alert: AlertRecord, capture_time: float) -> None:
    state = transaction.stream.alerts
    firing = {kind: other for kind, other in state.firing.items() if kind != alert.kind}
    transaction.update_parts(alerts=replace(state, firing=firing))
    resolved = replace(alert, end_time=max(alert.start_time, capture_time), resolved_at=time.time())
    alert_history.append_alert(transaction, resolved)
    if alert.notified_severity:  # even in an archive, since the receivers hold it as firing
        hold_notice(transaction, resolved)
