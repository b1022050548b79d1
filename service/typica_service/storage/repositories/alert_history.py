"""The latest resolved alerts of a stream. Those that are firing are in its state."""

from collections.abc import Sequence

from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.alerts import AlertRecord
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_RESOLVED_ALERTS = 1000  # in each of a stream's two lists


@declare_keys
def list_keys(stream: Stream) -> list[str]:
    return [stream.keys.alerts, stream.keys.info_alerts]


def append_alert(transaction: Transaction, alert: AlertRecord) -> None:
    """`info` alerts have a list of their own, so that daily changes of light evict no record of a fault."""
    keys = transaction.stream.keys
    key = keys.info_alerts if alert.severity == "info" else keys.alerts
    transaction.add_command("RPUSH", key, alert.to_bytes())
    transaction.add_command("LTRIM", key, -MAX_RESOLVED_ALERTS, -1)


async def read_alerts(connection: RedisConnection, stream: Stream) -> Sequence[AlertRecord]:
    """May include an alert that was resolved after `stream` was loaded."""
    lists = await connection.run_pipeline([("LRANGE", key, 0, -1) for key in list_keys(stream)])
    return [AlertRecord.from_bytes(data) for entries in lists for data in entries]
