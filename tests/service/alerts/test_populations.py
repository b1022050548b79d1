"""The alerts of streams of varied images, and of parts."""

import numpy as np
import pytest

from tests.feeds import draw_images
from tests.service.alerts.simulation import SimulatedStream, create_transaction, list_notices
from typica_service.features.alerts.state import clear_condition, set_condition
from typica_service.features.timeline.bursts import update_burst_state
from typica_service.storage.records.alerts import Condition
from typica_service.storage.records.batches import StoredReply


def start_population(**options):
    population = SimulatedStream(interval=0.01, batch_size=64, **options)
    assert population.send_images(draw_images(0, 320)) == set()
    return population


@pytest.mark.parametrize(("options", "kind"), [({}, "drift"), ({"inspect": True}, "new_product")])
def test_an_unreviewed_environment_alerts_at_each_visit_until_it_is_accepted(options, kind):
    population = start_population(**options)
    for seed in (1, 2):
        assert population.send_images(draw_images(0, 128, seed)) == set()
        assert population.send_images(draw_images(1, 320, seed)) == {kind}
    assert population.edit_environment(1, status="normal") == set()
    assert population.send_images(draw_images(0, 128, 3)) == set()
    assert population.notices == [f"{kind} firing", f"{kind} resolved"] * 2


def test_drift_from_the_expected_environment_is_one_alert_despite_a_pause():
    population = start_population()
    population.set_options(expect=0)
    for seed in (1, 2):
        assert population.send_images(draw_images(1, 320, seed)) == {"drift"}
        assert population.send_images(draw_images(0, 128, seed)) == {"drift"}
    assert population.send_images(draw_images(0, 320, 3)) == set()
    assert population.send_images(draw_images(1, 320, 3)) == {"drift"}
    assert population.notices == ["drift firing", "drift resolved", "drift firing"]
    assert population.set_options(expect=None) == set()


def test_an_alert_lasts_while_any_source_reports_its_kind():
    transaction = create_transaction()
    set_condition(transaction, "first", Condition("drift", 10))
    set_condition(transaction, "second", Condition("drift", 20))
    clear_condition(transaction, "first", 30)
    assert list_notices(transaction) == ["drift firing"]
    clear_condition(transaction, "second", 40)
    assert list_notices(transaction) == ["drift firing", "drift resolved"]
    alert = transaction.stream.outbox.notices[-1].alert
    assert (alert.id, alert.start_time, alert.end_time) == (1, 10, 40)


def inspect_scores(scores, batch_size, false_alarm_rate):
    """The image at index `i` is captured at time `i`."""
    transaction = create_transaction(inspect=True, false_alarm_rate=false_alarm_rate)
    for batch_id, start in enumerate(range(0, len(scores), batch_size), 1):
        batch = scores[start : start + batch_size]
        times = np.arange(start, start + len(batch), 1.0).tobytes()
        update_burst_state(transaction, batch, StoredReply(batch_id, start, len(batch), times, 0, "typical"))
    return transaction


@pytest.mark.parametrize("batch_size", [1, 7, 200])
def test_a_burst_of_defects_is_one_alert_at_any_batch_size(batch_size):
    scores = np.zeros(200)
    scores[[10, *range(60, 90, 2)]] = 2
    transaction = inspect_scores(scores, batch_size, 0.01)
    assert list_notices(transaction) == ["defects firing", "defects resolved"]
    assert transaction.new_events[0].time.timestamp() == 68


@pytest.mark.parametrize("rate", [0.001, 0.01, 0.05, 0.2])
def test_false_alarms_alone_make_no_burst(rate):
    scores = (np.random.default_rng(0).random(10_000) < rate).astype(float)
    assert inspect_scores(scores, 500, rate).new_events == []
