"""Which notices are released to the receivers, and when."""

from datetime import datetime

import pytest

from tests.service.alerts.simulation import create_transaction
from typica_client.alert_replies import DailyPeriod
from typica_service.domain.structs import replace
from typica_service.features.alerts import liveness, outbox
from typica_service.features.alerts.silences import is_active, is_silenced
from typica_service.storage.records.alerts import AlertRecord, Notice, Outbox, SilenceRecord

SILENCE = SilenceRecord("id", ["ga*"], None, "", start_time=100, end_time=200, daily=None)


def simulate_alert(start_time, end_time, check_times):
    """Returns the (check time, topic) of each notice that is released, for an alert under SILENCE."""
    transaction, released = create_transaction(), []
    alert = AlertRecord(1, "blank", "critical", start_time)
    notices = [Notice(alert, start_time), Notice(replace(alert, end_time=end_time), end_time)]
    for now in check_times:
        current = transaction.stream.outbox
        due, notices = [n for n in notices if n.raised_at <= now], [n for n in notices if n.raised_at > now]
        transaction.update_parts(outbox=Outbox(current.notices, (*current.held, *due)))
        outbox.release_notices(transaction, [SILENCE], now)
        released += [(now, notice.topic) for notice in transaction.stream.outbox.notices[len(released) :]]
    assert transaction.stream.outbox.held == ()
    return released


@pytest.mark.parametrize(
    ("start_time", "end_time", "expected"),
    [
        (110, 150, []),
        (110, 250, [(200, "blank firing"), (250, "blank resolved")]),
        (50, 150, [(50, "blank firing"), (150, "blank resolved")]),
        (210, 250, [(210, "blank firing"), (250, "blank resolved")]),
    ],
    ids=["inside", "outlasts", "began-before", "after"],
)
def test_a_silence_holds_only_the_alerts_that_start_under_it(start_time, end_time, expected):
    assert simulate_alert(start_time, end_time, range(0, 300, 10)) == expected
    after_outage = simulate_alert(start_time, end_time, [1000])
    assert [topic for _, topic in after_outage] == [topic for _, topic in expected]


def test_a_silence_applies_to_its_streams_and_kinds():
    silences = [replace(SILENCE, streams=["gate-*", "[a]?"], kinds=["stale"])]
    names = ["gate-1", "gate", "[a]?", "ab"]
    assert [name for name in names if is_silenced(silences, name, "stale", 150)] == ["gate-1", "[a]?"]
    assert not is_silenced(silences, "gate-1", "moved", 150)


@pytest.mark.parametrize(
    ("start", "end", "time", "expected"),
    [
        ("22:00", "06:00", "2027-01-15T20:59Z", False),
        ("22:00", "06:00", "2027-01-15T21:00Z", True),
        ("22:00", "06:00", "2027-01-16T04:59Z", True),
        ("22:00", "06:00", "2027-01-16T05:00Z", False),
        ("22:00", "06:00", "2027-07-15T20:00Z", True),  # daylight saving time
        ("22:00", "06:00", "2027-07-16T04:00Z", False),
        ("12:00", "13:00", "2027-01-15T11:30Z", True),
        ("12:00", "13:00", "2027-01-15T12:30Z", False),
    ],
)
def test_a_daily_silence_follows_its_time_zone(start, end, time, expected):
    silence = replace(SILENCE, end_time=None, daily=DailyPeriod(start, end, "Europe/Paris"))
    assert is_active(silence, datetime.fromisoformat(time).timestamp()) == expected


def test_a_full_outbox_keeps_the_alert_that_is_firing():
    transaction, firing = create_transaction(), AlertRecord(0, "moved", "critical", 0)
    outbox.hold_notice(transaction, firing)
    for alert_id in range(1, outbox.MAX_NOTICES):
        alert = AlertRecord(alert_id, "blank", "critical", 0)
        outbox.hold_notice(transaction, alert)
        outbox.hold_notice(transaction, replace(alert, end_time=1))
    assert len(transaction.stream.outbox.held) <= outbox.MAX_NOTICES
    assert transaction.stream.outbox.held[0].alert == firing


@pytest.mark.parametrize(("speed", "expected"), [(1, True), (30, False)])
def test_a_wrong_clock_is_live_and_a_replayed_archive_is_not(speed, expected):
    transaction = create_transaction()
    for elapsed in range(0, 900, 10):
        transaction.update_parts(ingest=replace(transaction.stream.ingest, last_arrival_time=1e6 + elapsed))
        liveness.record_capture_lag(transaction, 1e6 + elapsed, elapsed * speed)
    assert liveness.is_live(transaction.stream) == expected
