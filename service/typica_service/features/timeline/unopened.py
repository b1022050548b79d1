"""Events for a change that opens no environment because the stream is at `max_environments`."""

from typica_models.verdict import Verdict
from typica_service.domain.structs import replace
from typica_service.features.alerts import sources
from typica_service.features.timeline.events import add_event
from typica_service.storage.records.batches import StoredReply
from typica_service.storage.transaction import Transaction

RECOVERY_REASON = "the images match a known environment again"


def record_unopened_change(transaction: Transaction, verdict: Verdict, reply: StoredReply) -> None:
    """Adds an `atypical` event when `verdict.unopened` appears or its main cause changes, and `recovered` after it."""
    latest, unopened = transaction.stream.latest, verdict.unopened
    cause = unopened.causes[0].value if unopened else None
    if cause == latest.unopened_cause or verdict.health != "ok":
        return
    transaction.update_parts(latest=replace(latest, unopened_cause=cause))
    if unopened:
        event = add_event(
            transaction,
            "atypical",
            f"{unopened.reason}; the limit on environments is reached, so none was opened",
            latest.capture_time,
            environment=reply.environment,
            batch_id=reply.batch_id,
            start_time=unopened.start_time,
            movement=unopened.movement,
            box=unopened.box,
        )
        sources.observe_unopened_change(transaction, unopened.causes, event)
    elif verdict.state != "opened":  # or else the limit was raised, and the change has its environment now
        add_event(
            transaction,
            "recovered",
            RECOVERY_REASON,
            latest.capture_time,
            environment=reply.environment,
            batch_id=reply.batch_id,
        )
