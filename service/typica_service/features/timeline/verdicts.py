"""Records a verdict in a stream's timeline, whichever detector gave it."""

from collections.abc import Sequence

from typica_models.detection import FeatureBatch
from typica_models.thresholds import flag_scores
from typica_models.verdict import Verdict
from typica_service.domain.structs import replace
from typica_service.features.alerts.frame_views import get_current_view_index
from typica_service.features.alerts.sources import observe_verdict
from typica_service.features.timeline.appearance import measure_appearance
from typica_service.features.timeline.bursts import update_burst_state
from typica_service.features.timeline.chart import add_chart_points, split_into_points
from typica_service.features.timeline.events import add_event
from typica_service.features.timeline.replies import ImageScores, pack_predictions
from typica_service.features.timeline.top_images import find_top_images
from typica_service.features.timeline.unopened import record_unopened_change
from typica_service.features.timeline.visits import apply_switches
from typica_service.storage.records.batches import StoredBatch, StoredReply
from typica_service.storage.records.timeline import LatestVerdict
from typica_service.storage.repositories import recent_batches
from typica_service.storage.transaction import Transaction

MIN_ATYPICAL_RUN_LENGTH = 256  # consecutive atypical images that make an event; fewer would log every passing car
HEALTH_REASONS = {
    "ok": "the feed is live again",
    "frozen": "the feed repeats one frame",
    "blank": "the feed shows nothing",
}


def find_earliest_position(verdict: Verdict, batch: StoredBatch) -> int:
    """Returns the position of the oldest image whose capture time or id `record_verdict` needs."""
    top_positions = (position for switch in verdict.switches for position, _ in switch.top_images)
    undated_positions = (switch.start_position for switch in verdict.switches if switch.start_time is None)
    return min([batch.start_position, *top_positions, *undated_positions])


def record_verdict(
    transaction: Transaction,
    verdict: Verdict,
    scores: ImageScores,
    batch: StoredBatch,
    features: FeatureBatch | None,
    latent_kl: float | None,
    earlier_replies: Sequence[StoredReply] = (),
) -> StoredReply:
    """Updates environments, events and the chart, and stores the reply. `earlier_replies` directly precede it."""
    previous, capture_times = transaction.stream.latest, batch.get_capture_times()
    reply = StoredReply(
        batch_id=batch.id,
        start_position=batch.start_position,
        image_count=batch.image_count,
        capture_times=(capture_times[:1] if batch.capture_times is None else capture_times).tobytes(),
        environment=verdict.environment,
        state=verdict.state,
        predictions=pack_predictions(scores.predictions, transaction.stream.get_aliases()),
        atypicality=None if verdict.atypicality is None else float(verdict.atypicality),
        latent_kl=latent_kl,
        model_version=transaction.stream.model_version,
        image_ids=batch.image_ids,
        label_warning=batch.label_warning,
        regions=scores.regions,
        verdicts=scores.verdicts,
        defect_types=scores.defect_types,
    )
    previous_stream = transaction.stream
    switch = apply_switches(transaction, verdict, [*earlier_replies, reply])

    stream, first_time = transaction.stream, float(capture_times[0])
    state = "typical" if verdict.state == "returned" and switch is None else verdict.state  # it made no event
    if state == "typical" and not previous.batch_id and (verdict.atypicality or 0) >= 1:
        state = "atypical"  # the detector reports the start in an enrolled environment as `returned`, whatever the fit
    is_atypical = state == "atypical"
    point_ranges = split_into_points(batch)
    ratios = measure_appearance(previous_stream, stream, verdict, batch, features, point_ranges)
    latest = replace(
        stream.latest,
        batch_id=batch.id,
        environment=verdict.environment,
        state=state,
        visit_start_time=stream.latest.visit_start_time if previous.batch_id or switch else first_time,
        capture_time=float(capture_times[-1]),
        health=verdict.health,
        atypicality=reply.atypicality,
        latent_kl=latent_kl,
        brightness_ratio=ratios[-1].brightness,
        sharpness_ratio=ratios[-1].sharpness,
        outlier_count=previous.outlier_count + int(flag_scores(scores.measured_scores, stream.options.threshold).sum()),
        atypical_image_count=previous.atypical_image_count + is_atypical * batch.image_count,
        atypical_run_length=previous.atypical_run_length + batch.image_count if is_atypical else 0,
        atypical_since=(previous.atypical_since if previous.atypical_run_length else first_time) if is_atypical else 0,
        atypical_reason=verdict.reason if is_atypical else "",
    )
    transaction.update_parts(latest=latest)
    reason = latest.atypical_reason or (switch.reason if switch else None)
    reply = replace(reply, environment=stream.resolve_alias(verdict.environment), state=state, reason=reason or None)
    _add_state_events(transaction, previous, verdict, scores, reply)
    record_unopened_change(transaction, verdict, reply)
    if verdict.health == "ok" and (scores.verdicts is not None or stream.options.expect is not None):
        update_burst_state(transaction, scores.measured_scores, reply)
    observe_verdict(transaction, verdict, batch.image_count, first_time)
    if batch.image_count - 1 not in verdict.transit_indices:
        reply = replace(reply, view=get_current_view_index(transaction.stream, verdict.environment))
    recent_batches.put_reply(transaction, reply, batch.arrival_time)
    add_chart_points(transaction, verdict, scores.measured_scores, batch, point_ranges, ratios, previous.environment)
    return reply


def _add_state_events(
    transaction: Transaction, previous: LatestVerdict, verdict: Verdict, scores: ImageScores, reply: StoredReply
) -> None:
    """Adds an event for a change of the feed's health, or for a long run of atypical images."""
    latest = transaction.stream.latest
    if latest.health != previous.health:
        add_event(
            transaction,
            "recovered" if latest.health == "ok" else latest.health,
            HEALTH_REASONS[latest.health],
            latest.capture_time,
            environment=reply.environment,
            batch_id=reply.batch_id,
            start_time=verdict.health_since,
        )
    elif latest.health == "ok" and previous.atypical_run_length < MIN_ATYPICAL_RUN_LENGTH <= latest.atypical_run_length:
        add_event(
            transaction,
            "atypical",
            verdict.reason,
            latest.capture_time,
            environment=reply.environment,
            batch_id=reply.batch_id,
            start_time=latest.atypical_since,
            top_images=find_top_images(reply, scores.measured_scores),
        )
