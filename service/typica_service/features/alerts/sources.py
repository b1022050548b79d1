"""The conditions of a stream's feed, of its bursts, and of changes that open no environment."""

from collections.abc import Sequence
from typing import NamedTuple

from typica_client.alert_replies import AlertKind
from typica_client.replies import Event
from typica_models.verdict import ChangeCause, Verdict
from typica_service.domain.options import StreamOptions
from typica_service.features.alerts import views
from typica_service.features.alerts.details import describe_event
from typica_service.features.alerts.state import (
    clear_condition,
    reconcile_alerts,
    refresh_alerts,
    set_condition,
    update_conditions,
)
from typica_service.storage.records.alerts import Condition, RecoveryRun
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

EXPECT_SOURCES = ("expect", "drift_test", "darkness")  # whose conditions hold for one value of `expect`
FAULTS_BY_CAUSE: dict[ChangeCause, AlertKind] = {
    ChangeCause.MOVED: "moved",
    ChangeCause.BLOCKED: "blocked",
    ChangeCause.SOFTER: "defocused",
}


class RunLength(NamedTuple):
    """A minimum for consecutive images, in both their count and their capture time."""

    image_count: int
    seconds: float = 0

    def is_reached(self, image_count: int, seconds: float) -> bool:
        return image_count >= self.image_count and abs(seconds) >= self.seconds


# Under `expect`, the atypical images that raise an alert, and the typical ones that resolve it.
POPULATION_RUN = RunLength(256)
CAMERA_RUN = RunLength(5, 51.0)  # longer than a vehicle stands in front of a camera


def observe_event(transaction: Transaction, event: Event) -> None:
    """Call once the stream's state agrees with `event`."""
    stream = transaction.stream
    match event.type:
        case "blank" | "frozen":
            set_condition(transaction, "feed", _create_condition(event.type, event))
        case "stale":
            set_condition(transaction, "stale", _create_condition("stale", event))
        case "burst" if stream.options.inspect:
            set_condition(transaction, "burst", _create_condition("defects", event))
        case "burst" if not views.has_camera_home(stream):
            set_condition(transaction, "expect", _create_condition("drift", event))
        case "recovered":
            is_active_by_source = {
                "feed": stream.latest.health != "ok",
                "stale": stream.ingest.is_stale,
                "burst": stream.burst.is_active,
            }
            ended = [source for source, is_active in is_active_by_source.items() if not is_active]
            update_conditions(transaction, dict.fromkeys(ended), event.time.timestamp())


def observe_verdict(transaction: Transaction, verdict: Verdict, image_count: int, first_capture_time: float) -> None:
    """Call after all events of a batch of `image_count` images."""
    views.update_view_conditions(transaction, verdict.environment, transaction.stream.latest.capture_time)
    if verdict.health == "ok":
        if not verdict.unopened:
            clear_condition(transaction, "limit", transaction.stream.latest.capture_time)
        if transaction.stream.options.expect is not None:
            _compare_with_expected(transaction, verdict, image_count, first_capture_time)
        elif views.has_camera_home(transaction.stream):
            _check_darkness(transaction, verdict)
    refresh_alerts(transaction)


def observe_unopened_change(transaction: Transaction, causes: Sequence[ChangeCause], event: Event) -> None:
    """`event` reports a change that opened no environment because of `max_environments`."""
    kind = _classify_causes(transaction.stream, "limit", causes) or views.get_population_kind(transaction.stream)
    set_condition(transaction, "limit", _create_condition(kind, event))


def observe_options(transaction: Transaction, previous: StreamOptions) -> None:
    stream, capture_time = transaction.stream, transaction.stream.latest.capture_time
    obsolete_sources = [*(EXPECT_SOURCES if stream.options.expect != previous.expect else ())]
    if not stream.options.inspect:
        obsolete_sources.append("burst")
    update_conditions(transaction, dict.fromkeys(obsolete_sources), capture_time)
    if stream.options.patrol != previous.patrol:
        views.reset_presets(transaction)
    if stream.latest.batch_id:
        views.refresh_view_conditions(transaction)
    reconcile_alerts(transaction, capture_time)
    if stream.options.alerts != previous.alerts:
        refresh_alerts(transaction)


def _check_darkness(transaction: Transaction, verdict: Verdict) -> None:
    """Frames that show only sensor noise fit no environment, and may never open one."""
    latest = transaction.stream.latest
    if latest.state != "atypical":
        clear_condition(transaction, "darkness", latest.capture_time)
        return
    is_dark = ChangeCause.DARKER in verdict.causes and ChangeCause.CONTENT in verdict.causes
    if is_dark and CAMERA_RUN.is_reached(latest.atypical_run_length, latest.capture_time - latest.atypical_since):
        condition = Condition("low_visibility", latest.atypical_since, detail=f"Reason: {verdict.reason}.")
        set_condition(transaction, "darkness", condition)


def _compare_with_expected(
    transaction: Transaction, verdict: Verdict, image_count: int, first_capture_time: float
) -> None:
    stream, latest = transaction.stream, transaction.stream.latest
    is_camera, run = views.has_camera_home(stream), RecoveryRun()
    min_run = CAMERA_RUN if is_camera else POPULATION_RUN
    if latest.state == "atypical":
        if min_run.is_reached(latest.atypical_run_length, latest.capture_time - latest.atypical_since):
            kind = _classify_causes(stream, "expect", verdict.causes) or "drift"
            event_id = next((event.id for event in transaction.new_events[-2:] if event.type == "atypical"), None)
            detail = f"Reason: {verdict.reason}." if verdict.reason else ""
            environment = stream.get_current_environment()
            set_condition(transaction, "expect", Condition(kind, latest.atypical_since, environment, event_id, detail))
    elif "expect" in stream.alerts.conditions and (is_camera or stream.options.inspect or not stream.burst.is_active):
        previous = stream.recovery_run if stream.recovery_run.image_count else RecoveryRun(0, first_capture_time)
        run = RecoveryRun(previous.image_count + image_count, previous.start_time)
        if min_run.is_reached(run.image_count, latest.capture_time - run.start_time):
            clear_condition(transaction, "expect", run.start_time)
            run = RecoveryRun()
    if run != stream.recovery_run:
        transaction.update_parts(recovery_run=run)


def _classify_causes(stream: Stream, source: str, causes: Sequence[ChangeCause]) -> AlertKind | None:
    """Returns the kind for a camera's change that has no model of its own, and None for a population's."""
    if not views.has_camera_home(stream):
        return None
    if (current := stream.alerts.conditions.get(source)) and current.kind in FAULTS_BY_CAUSE.values():
        return current.kind  # a fault lasts through any change of light
    if causes and causes[0] in FAULTS_BY_CAUSE:
        return FAULTS_BY_CAUSE[causes[0]]
    if ChangeCause.HAZY in causes:
        return "low_visibility"
    if ChangeCause.CONTENT not in causes:
        return "conditions"
    return "low_visibility" if ChangeCause.DARKER in causes else "moved"


def _create_condition(kind: AlertKind, event: Event) -> Condition:
    return Condition(kind, event.began.timestamp(), event.environment, event.id, describe_event(event))
