"""Invariants of the tracker for any input."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.detection.streams import (
    START_TIME,
    ImagePool,
    Stream,
    count_pending_images,
    draw_background,
    occlude_image,
    render_frames,
    transform_image,
)
from typica_models.detection import Tracker, TrackerOptions
from typica_models.verdict import ChangeCause, format_reason

EMPTY_TRACKER = Tracker()
OPTIONS = TrackerOptions(max_environments=4)


@pytest.fixture(scope="module")
def sources(discs, lines):
    rng = np.random.default_rng(0)
    frame_sets = (
        render_frames(draw_background(0), 300, rng),
        render_frames(draw_background(0), 300, rng, gain=0.5),
        render_frames(transform_image(draw_background(0), 0.05), 300, rng),
        render_frames(occlude_image(draw_background(0), 0, 0.5), 300, rng),
        np.zeros((300, 2, 2, 1), np.uint8),
        rng.integers(0, 256, (300, 3, 2, 3), np.uint8),
    )
    return [discs[:300], discs[300:600], lines[:300], lines[[0] * 300], *map(ImagePool.from_images, frame_sets)]


def make_comparable(verdict):
    """Returns the fields of `verdict` in a form that supports ==."""
    fields = {name: getattr(verdict, name) for name in verdict.__slots__}
    return fields | {"predictions": [column.tolist() for column in verdict.predictions]}


visits = st.lists(st.tuples(st.integers(0, 9), st.sampled_from([1, 7, 30, 75, 150, 300])), min_size=2, max_size=7)
frame_rates = st.sampled_from([None, 30, 0.5])
property_settings = settings(deadline=None, derandomize=True, max_examples=30, database=None)


@property_settings
@given(visits=visits, batch_size=st.sampled_from([3, 7, 16, 50]), frame_rate=frame_rates)
def test_decisions_do_not_depend_on_batch_boundaries(sources, visits, batch_size, frame_rate):
    parts = [sources[source][:count] for source, count in visits]
    single_batch, cut = Stream(frame_rate=frame_rate), Stream(frame_rate=frame_rate)
    single_batch.send_images(*parts, batch_size=10_000)
    cut.send_images(*parts, batch_size=batch_size)
    assert [switch[:4] for switch in cut.switches] == [switch[:4] for switch in single_batch.switches]
    assert cut.confirmed_images == single_batch.confirmed_images
    assert len(dict(cut.confirmed_images)) == len(cut.confirmed_images)


@property_settings
@given(visits=visits, batch_size=st.sampled_from([5, 23, 200]))
def test_a_deserialized_tracker_gives_the_same_verdicts(sources, visits, batch_size):
    pool = ImagePool.concatenate([sources[source][:count] for source, count in visits])
    tracker, replica, stored, lookback_count = EMPTY_TRACKER, EMPTY_TRACKER, {}, 0
    for start in range(0, len(pool), batch_size):
        images = pool[start : start + batch_size]
        after, verdict = tracker.step(images.feature_batch, None, START_TIME, OPTIONS)
        other = EMPTY_TRACKER.apply_changes(stored) if start % 3 else replica
        assert make_comparable(other.step(images.feature_batch, None, START_TIME, OPTIONS)[1]) == make_comparable(
            verdict
        )
        assert all(np.isfinite(column).all() and len(column) == len(images) for column in verdict.predictions)
        assert np.isfinite(verdict.atypicality or 0)
        ratios = after.compute_appearance_ratios(images.feature_batch.rows, verdict.environment)
        assert ratios is None or np.isfinite(ratios).all()
        assert all(span.start >= start - lookback_count for span in verdict.confirmed_spans)

        changes = after.encode_changes(tracker)
        assert all(name in stored for name, part in changes.items() if not part)
        stored = {name: part for name, part in (stored | changes).items() if part}
        tracker, replica, lookback_count = after, replica.apply_changes(changes), count_pending_images(after)
    assert tracker.encode_changes(EMPTY_TRACKER) == stored


def test_a_step_does_not_mutate_its_inputs(stream, discs, lines):
    stream.send_images(discs[:500], lines[:40])
    before, rows = stream.tracker.encode_changes(EMPTY_TRACKER), lines[40:400].rows.copy()
    first, second = (
        stream.tracker.step(ImagePool(rows, lines[40:400].frames).feature_batch, None, START_TIME, OPTIONS)[1]
        for _ in range(2)
    )
    assert first.state == "opened"
    assert make_comparable(first) == make_comparable(second)
    assert stream.tracker.encode_changes(EMPTY_TRACKER) == before
    assert np.array_equal(rows, lines[40:400].rows)


def test_predictions_do_not_depend_on_the_rest_of_the_batch(stream, sources):
    stream.send_images(*sources)
    queries = ImagePool.concatenate([source[:6] for source in sources])
    batched = stream.judge_images(queries).predictions
    unbatched = [stream.judge_images(queries[index : index + 1]).predictions for index in range(len(queries))]
    for column, singles in zip(batched, zip(*unbatched, strict=True), strict=True):
        np.testing.assert_allclose(column, np.concatenate(singles), rtol=1e-3, atol=1e-3, equal_nan=False)
    np.testing.assert_array_equal(stream.send_images(queries, batch_size=100)[0].predictions, batched)


@pytest.mark.parametrize(("batch_size", "max_bytes"), [(1, 1_500), (64, 8_000)])
def test_a_final_drift_model_has_bounded_storage_and_writes(stream, discs, batch_size, max_bytes):
    stream.send_images(discs[:5000], batch_size=1000)
    assert sum(map(len, stream.tracker.encode_changes(EMPTY_TRACKER).values())) < 120_000
    written = []
    for start in range(5000, 5000 + 100 * batch_size, batch_size):
        before = stream.tracker
        stream.send_images(discs[start : start + batch_size], batch_size=batch_size)
        changes = stream.tracker.encode_changes(before)
        assert not any(name.startswith(("model", "sample")) for name in changes)
        written.append(sum(map(len, changes.values())))
    assert np.mean(written) < max_bytes


def test_a_settled_camera_model_has_bounded_writes(rng):
    stream, pool = Stream(frame_rate=10), ImagePool.from_images(render_frames(draw_background(0), 600, rng))
    stream.send_images(pool, pool)
    written = 0
    for index in range(600):
        before = stream.tracker
        stream.send_images(pool[index : index + 1])
        written += sum(map(len, stream.tracker.encode_changes(before).values()))
    assert written / 600 < 300


def test_an_unknown_part_raises_value_error():
    with pytest.raises(ValueError, match="not a part"):
        EMPTY_TRACKER.apply_changes({"weights": b"1"})


@pytest.mark.parametrize(
    ("source_index", "tag", "expected_fields"),
    [
        (0, "Population", {"usual", "gaussian", "count", "neighbours", "enrolled"}),
        (4, "Scene", {"usual", "scores", "sight", "opened_by", "reach", "enrolled"}),
    ],
)
def test_stored_names_are_pinned(stream, sources, source_index, tag, expected_fields):
    stream.send_images(sources[source_index])
    parts = stream.tracker.encode_changes(EMPTY_TRACKER)
    model = msgspec.msgpack.decode(parts["model/0"])
    assert "head" in parts
    assert model.pop("type") == tag
    assert model.keys() == expected_fields
    assert [*model["usual"]] == ["home", "low", "high"]
    nested_fields = {
        "Scene": "anchor recent focus trust shake steps",
        "Population": "mean whitener axes factors spread log_volume radii scores centre inside groups",
    }
    assert [*model["sight" if tag == "Scene" else "gaussian"]] == nested_fields[tag].split()


def test_the_reason_lists_the_causes_and_then_the_detail():
    causes = ChangeCause.DARKER, ChangeCause.COLOUR
    assert format_reason(causes) == "darker, colour"
    assert format_reason(causes, "at the limit") == "darker, colour; at the limit"
    assert format_reason((), "the first images") == "the first images"
