"""The JSON of a stream's state, and of an inspected part's result."""

import msgspec

from typica_client.alert_replies import SEVERITIES
from typica_service.domain.timestamps import to_datetime
from typica_service.features.timeline.replies import build_batch_reply
from typica_service.features.timeline.staleness import get_feed_health
from typica_service.storage.records.batches import StoredReply
from typica_service.storage.repositories import mqtt_results
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


def encode_state(stream: Stream, now: float) -> bytes:
    """Has no field that changes with every batch, so a settled stream publishes nothing."""
    environment, alerts = stream.get_current_environment(), stream.alerts.firing
    record = None if environment is None else stream.environments[environment]
    state = {
        "environment": environment,
        "name": record.name if record else None,
        "status": record.status if record else None,
        "health": get_feed_health(stream, now),
        "alerts": sorted(alerts),
        "severity": max((alert.severity for alert in alerts.values()), key=SEVERITIES.index, default=None),
    }
    return msgspec.json.encode(state)


def queue_results(transaction: Transaction, reply: StoredReply) -> None:
    """Adds a message for each part of an inspected batch to the stream's outbox, in the batch's own commit."""
    stream, capture_times = transaction.stream, reply.get_capture_times().tolist()
    for index, prediction in enumerate(build_batch_reply(stream, reply, max_side=0).predictions):
        position = reply.start_position + index
        result = {
            "stream": stream.name,
            "batch_id": str(reply.batch_id),
            "position": position,
            "time": to_datetime(capture_times[index]),
            **msgspec.structs.asdict(prediction),
        }
        mqtt_results.append_result(transaction, position, msgspec.json.encode(result))
