"""Which notices make a message, and its text. No test reads a clock."""

import numpy as np
import pytest

from typica_service.domain.errors import FatalError
from typica_service.domain.structs import replace
from typica_service.features.alerts.notifications import grouping, pacing, wording
from typica_service.features.alerts.notifications.filters import ReceiverFilter
from typica_service.features.alerts.notifications.receivers import Receiver, SendResult
from typica_service.storage.records.alerts import AlertRecord, Delivery, Notice, Outbox
from typica_service.storage.records.environments import Environment
from typica_service.storage.stream import Stream

DISTINCT_KINDS = ("moved", "blocked", "frozen", "blank", "stale", "fault")  # so that no topic is flapping
COMPOSER = wording.MessageComposer("", renders_markup=True)


def create_notice(serial, raised_at, kind="blank", *, is_resolution=False, alert_id=None):
    alert = AlertRecord(alert_id or serial, kind, "critical", raised_at, 1, notified_severity="critical")
    return Notice(replace(alert, end_time=raised_at) if is_resolution else alert, raised_at, serial)


def create_flapping_notices(times):
    return [
        create_notice(index + 1, time, is_resolution=bool(index % 2), alert_id=index // 2 + 1)
        for index, time in enumerate(times)
    ]


def create_stream(name="gate", environment_name=None):
    environments = {1: Environment(1, 0, 0, "unreviewed", environment_name)}
    return replace(Stream.create_empty(name, "uid"), environments=environments)


def plan_attempt(notices, delivery, now, since=0):
    outbox = Outbox(tuple(notice for notice in notices if notice.raised_at <= now))
    return pacing.plan_attempt(outbox, delivery, since, now, ReceiverFilter().accepts_notice)


def simulate_messages(notices_by_stream, duration):
    """Returns the time of each message, and its notices by stream."""
    deliveries, messages = dict.fromkeys(notices_by_stream, Delivery()), []
    for now in range(duration):
        attempts = {name: plan_attempt(notices, deliveries[name], now) for name, notices in notices_by_stream.items()}
        for names in grouping.find_due_groups({name: attempt for name, attempt in attempts.items() if attempt}, now):
            deliveries |= {
                name: pacing.record_result(deliveries[name], attempts[name], SendResult(), now) for name in names
            }
            messages.append((now, {name: attempts[name].notices for name in names}))
    return messages


@pytest.mark.parametrize("seed", range(3))
def test_a_flapping_camera_is_summarised_and_no_notice_is_omitted(seed):
    times = np.cumsum(np.random.default_rng(seed).uniform(10, 60, 100))
    notices = create_flapping_notices(times)
    messages = simulate_messages({"gate": notices}, 6000)
    assert [notice for _, covered in messages for notice in covered["gate"]] == notices
    assert len(messages) <= 2 * pacing.FLAP_COUNT + times[-1] / pacing.SUMMARY_INTERVAL + 2


def test_a_new_kind_of_alert_does_not_wait_behind_a_flapping_one():
    notices = [*create_flapping_notices(range(0, 100, 10)), create_notice(11, 200, "moved")]
    time, covered = simulate_messages({"gate": notices}, 300)[-1]
    message = COMPOSER.compose_message([wording.StreamNotices(create_stream(), covered["gate"])])
    assert time == 200
    assert message.title == "gate: the camera has moved, in environment 1 (5 changes)"


def test_alerts_of_one_kind_that_start_together_share_a_message():
    notices = {f"camera-{index}": [create_notice(1, 10 + index, "stale")] for index in range(11)}
    messages = simulate_messages(notices | {"gate": [create_notice(1, 12, "moved")]}, 60)
    assert [(time, list(covered)) for time, covered in messages] == [(15, ["gate"]), (23, list(notices))]


def test_a_steady_sequence_of_alerts_delays_none_beyond_the_limit():
    messages = simulate_messages({str(index): [create_notice(1, index)] for index in range(100)}, 200)
    delays = [time - notices[0].raised_at for time, covered in messages for notices in covered.values()]
    assert (len(delays), max(delays)) == (100, grouping.MAX_WAIT_SECONDS)


def test_a_message_about_many_streams_counts_the_lines_that_it_omits():
    group = [wording.StreamNotices(create_stream(str(index)), [create_notice(1, 0)]) for index in range(60)]
    message = COMPOSER.compose_message(group)
    assert (message.details[-1], len(message.details), len(message.alerts)) == ("And 10 more changes.", 51, 60)


def simulate_targets(notices, is_up, duration):
    """Returns the (time, serial) pairs that each of the targets a, b and c accepted, and the final `Delivery`."""
    delivery, received = Delivery(), {target: [] for target in "abc"}
    for now in range(duration):
        if attempt := plan_attempt(notices, delivery, now):
            attempted = frozenset(received) - attempt.skipped_targets
            accepted = frozenset(target for target in attempted if is_up(target, now))
            for target in accepted:
                received[target] += [(now, notice.serial) for notice in attempt.notices]
            result = SendResult("HTTP 500" if attempted - accepted else None, accepted, attempted - accepted)
            delivery = Delivery.from_bytes(pacing.record_result(delivery, attempt, result, now).to_bytes())
    return received, delivery


def test_a_failing_target_neither_delays_nor_repeats_messages_to_the_others():
    notices = [create_notice(index + 1, 50 * index, kind) for index, kind in enumerate(DISTINCT_KINDS)]
    received, delivery = simulate_targets(
        notices, lambda target, now: target == "a" or (target, now // 200) == ("b", 1), 400
    )
    assert received["a"] == [(notice.raised_at, notice.serial) for notice in notices]
    assert [serial for _, serial in received["b"]] == [1, 2, 3, 4, 5, 6]
    assert received["c"] == []
    assert delivery.failure_count > 5


@pytest.mark.parametrize("seed", range(20))
def test_every_target_gets_every_notice_after_random_outages(seed):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.uniform(0, 300, 15)).tolist()
    notices = [create_notice(index + 1, time, DISTINCT_KINDS[index % 6]) for index, time in enumerate(times)]
    availability = dict(zip("abc", rng.random((3, 15)) < 0.5, strict=True))
    received, delivery = simulate_targets(
        notices, lambda target, now: now >= 300 or availability[target][now // 20], 400
    )
    for pairs in received.values():
        assert {serial for _, serial in pairs} == {notice.serial for notice in notices}
        assert pairs[-1][1] == notices[-1].serial  # the last message shows the current state
    assert (delivery.backlog, delivery.failure_count) == (None, 0)


def test_a_new_receiver_gets_no_earlier_notice():
    notices = [create_notice(1, 10), create_notice(2, 50)]
    assert plan_attempt(notices, Delivery(), now=100, since=20).notices == notices[1:]


def test_a_clock_that_was_set_back_delays_nothing():
    attempt = pacing.plan_attempt(Outbox((create_notice(1, 9e6),)), Delivery(not_before=9e6), 0, 100, lambda _: True)
    assert grouping.find_due_groups({"gate": attempt}, 100) == [["gate"]]


@pytest.mark.parametrize("stream_count", [1, 2])
def test_names_cannot_mention_link_or_add_lines(stream_count):
    name = "@everyone <!channel> [pay](https://example.com) **now**\nSince never"
    member = wording.StreamNotices(create_stream(name, name), [create_notice(1, 0, "fault")])
    message = COMPOSER.compose_message([member] * stream_count)
    for markup in ("@everyone", "<!", "](", "://", "**", "\nSince never"):
        assert markup not in message.title + message.body
    assert message.body.replace("\u200b", "").count(name.replace("\n", " ")) == 2 * stream_count
    assert wording.neutralise_markup("car_park 2-north") == "car_park 2-north"


def test_filters_are_removed_from_the_url_and_other_parameters_are_kept():
    url, receiver_filter = ReceiverFilter.split_url("pagerduty://a@b?severity=error&typica_streams=a%2Cb,c*&x=%20")
    assert url == "pagerduty://a@b?severity=error&x=%20"
    assert [name for name in ("a,b", "a", "cd") if receiver_filter.patterns.matches_name(name)] == ["a,b", "cd"]


@pytest.mark.parametrize("parameter", ["typica_stream=s3cret", "typica_streams=", "typica_severity=s3cret"])
def test_an_invalid_filter_is_an_error_that_holds_no_part_of_the_url(parameter):
    with pytest.raises(FatalError, match="URL 1: the filters are") as error:
        Receiver(1, f"json://127.0.0.1:1/s3cret?{parameter}")
    assert "s3cret" not in str(error.value)
