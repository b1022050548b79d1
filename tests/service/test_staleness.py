"""The timeout after which a feed is stale."""

import pytest

from typica_service.domain.structs import replace
from typica_service.features.timeline import staleness
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


def build_stream(arrival_times, explicit_options=()):
    stream = Stream.create_empty("name", "id")
    transaction = Transaction(
        replace(stream, config=replace(stream.config, explicit_options=frozenset(explicit_options)))
    )
    for batch_id, arrival_time in enumerate(arrival_times, 1):
        staleness.record_arrival(transaction, batch_id, arrival_time, arrival_time)
        transaction.update_parts(ingest=replace(transaction.stream.ingest, batch_count=batch_id))
    return transaction.stream


@pytest.mark.parametrize(
    ("arrival_times", "explicit_options", "timeout"),
    [
        ([1, 2, 3], (), 300),
        ([1, 1801, 3601], (), 4500),
        ([1, 2, 3, 9000], (), 300),
        ([1, 1801, 3601], ("stale_after",), 300),
    ],
    ids=["fast", "every half hour", "fast, after an outage", "explicit stale_after"],
)
def test_the_default_timeout_grows_with_the_arrival_interval(arrival_times, explicit_options, timeout):
    stream = build_stream(arrival_times, explicit_options)
    assert [staleness.is_stale(stream, arrival_times[-1] + timeout + offset) for offset in (-1, 1)] == [False, True]
