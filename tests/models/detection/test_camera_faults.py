"""Shift, occlusion and defocus of a fixed camera, at any frame rate."""

import cv2
import numpy as np
import pytest

from tests.models.detection.streams import (
    HEIGHT,
    START_TIME,
    WIDTH,
    Stream,
    draw_background,
    draw_clock,
    occlude_image,
    render_frames,
    transform_image,
)
from typica_models.detection.builtin import compute_builtin_rows

ROOM = draw_background(0)
FRAME_RATES = [5, 1, 1 / 60, 1 / 1800]


def send_clip(stream, background, rng, seconds=60, min_image_count=5, **conditions):
    count = max(min_image_count, round(seconds * stream.frame_rate))
    return stream.send_images(
        draw_clock(render_frames(background, count, rng, has_people=False, **conditions)), batch_size=8
    )


def make_settled_stream(frame_rate, rng, **options):
    stream = Stream(frame_rate=frame_rate, **options)
    send_clip(stream, ROOM, rng, 70, 40)
    return stream


@pytest.mark.parametrize("frame_rate", FRAME_RATES)
@pytest.mark.parametrize("gain", [1, 0.25], ids=["day", "night"])
def test_each_fault_is_classified_and_its_recovery_detected(rng, frame_rate, gain):
    stream = Stream(frame_rate=frame_rate)
    send_clip(stream, ROOM, rng, 70, 40, gain=gain)
    faults = [(transform_image(ROOM, 0.05), 0), (occlude_image(ROOM, 0.5, 1), 0), (ROOM, 1.2)]
    for background, blur_sigma in faults:
        start = stream.sent_count
        send_clip(stream, background, rng, blur_sigma=blur_sigma, gain=gain)
        assert abs(stream.switches[-1].start_position - start) <= 2 * frame_rate
        assert stream.switches[-1].start_time == START_TIME + stream.switches[-1].start_position / frame_rate
        assert send_clip(stream, ROOM, rng, gain=gain)[-1].environment == 0
    assert stream.reasons[::2] == ["moved", "blocked", "softer"]
    assert "blocked" not in stream.reasons[1::2]


@pytest.mark.parametrize("pose", [(0.08, 0, 0, 1), (-0.03, 0.06, 0, 1), (0, 0, 6, 1), (0, 0, -13, 1), (0, 0, 0, 1.08)])
def test_a_movement_is_estimated(rng, pose):
    stream = make_settled_stream(1, rng)
    verdicts = send_clip(stream, transform_image(ROOM, *pose), rng)
    assert next(verdict.atypicality for verdict in verdicts if verdict.state == "opened") > 1
    np.testing.assert_allclose(stream.switches[0].movement, pose, atol=0.012)


@pytest.mark.parametrize(("left", "right"), [(0, 0.5), (0.33, 0.67), (0, 1)])
def test_an_occlusion_has_a_bounding_box(rng, left, right):
    stream = make_settled_stream(1, rng)
    send_clip(stream, occlude_image(ROOM, left, right, 15) + np.linspace(0, 30, 128, dtype=np.float32)[:, None], rng)
    assert stream.reasons == ["blocked"]
    np.testing.assert_allclose(stream.switches[0].box, (left, 0, right, 1), atol=0.26)


@pytest.mark.parametrize("frame_rate", [1, 1 / 60])
@pytest.mark.parametrize("colour", [(80, 40, 35), (35, 35, 35), (190, 190, 190)], ids=["hand", "cloth", "paper"])
def test_a_shaded_total_occlusion_is_blocked(rng, frame_rate, colour):
    stream = make_settled_stream(frame_rate, rng)
    shading = cv2.resize(rng.normal(1, 0.15, (4, 6)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    send_clip(stream, np.float32(shading[..., None] * colour), rng, noise_sigma=0.5)
    assert stream.reasons == ["blocked"]
    assert send_clip(stream, ROOM, rng)[-1].environment == 0


@pytest.mark.parametrize("frame_rate", [30, 1])
def test_a_30_second_occlusion_causes_no_switch(rng, frame_rate):
    stream = make_settled_stream(frame_rate, rng)
    send_clip(stream, occlude_image(ROOM, 0.2, 0.7), rng, 30, gain=0.8)
    assert send_clip(stream, ROOM, rng, 10)[-1].state == "typical"
    assert stream.transitions == []


@pytest.mark.parametrize("frame_rate", [1 / 5, 1 / 1800])
def test_a_gradual_shift_is_reported_once(rng, frame_rate):
    stream = make_settled_stream(frame_rate, rng)
    for shift in np.linspace(0, 0.1, 100):
        send_clip(stream, transform_image(ROOM, 0, shift), rng, 0)
    assert stream.reasons == ["moved"]
    assert stream.switches[0].movement.y > 0


@pytest.mark.parametrize("frame_rate", [1 / 5, 1 / 1800])
def test_a_gradual_defocus_is_reported_once(rng, frame_rate):
    stream = make_settled_stream(frame_rate, rng)
    settled_tracker = stream.tracker
    send_clip(stream, ROOM, rng, 0, 600, blur_sigma=np.linspace(0.3, 1.2, 600))
    assert stream.reasons == ["softer"]
    rows = compute_builtin_rows(render_frames(ROOM, 1, rng, blur_sigma=1.2))
    ratios = stream.tracker.compute_appearance_ratios(rows, 0)
    assert ratios[0, 1] < 0.6
    assert ratios == pytest.approx(settled_tracker.compute_appearance_ratios(rows, 0), rel=0.01)


def test_an_ignored_screen_causes_no_switch_and_hides_no_shift(rng):
    def draw_screen(background, seed):
        return np.where(np.arange(128)[:, None] < 76, background, draw_background(seed) * np.float32(0.3 + seed % 2))

    stream = Stream(frame_rate=1, ignore=(((0.58, 0), (1, 0), (1, 1), (0.58, 1)),))
    verdicts = [verdict for seed in range(1, 5) for verdict in send_clip(stream, draw_screen(ROOM, seed), rng, 90)]
    assert stream.transitions == []
    assert max(verdict.predictions.score.max() for verdict in verdicts) < 1
    assert not stream.compute_heat_map(draw_clock(render_frames(draw_screen(ROOM, 9), 1, rng))).any()
    send_clip(stream, draw_screen(transform_image(ROOM, 0.05), 5), rng)
    assert stream.reasons == ["moved"]


def test_an_ignored_screen_does_not_hide_that_a_camera_shakes(rng):
    stream = Stream(frame_rate=1, ignore=(((0.58, 0), (1, 0), (1, 1), (0.58, 1)),))
    for x, y in (*rng.normal(0, 0.02, (80, 2)), *[(0.04, 0)] * 20, *rng.normal(0, 0.02, (10, 2))):
        send_clip(
            stream, np.where(np.arange(128)[:, None] < 76, transform_image(ROOM, x, y), draw_background(1)), rng, 0, 1
        )
    assert stream.transitions == []


@pytest.mark.parametrize("seed", range(3))
def test_a_rotation_is_estimated_from_five_shaking_frames(seed):
    stream, rng = Stream(frame_rate=1 / 60), np.random.default_rng(seed)
    for degrees in [0] * 48 + [6] * 5:
        send_clip(stream, transform_image(ROOM, *rng.normal(0, 0.025, 2), degrees), rng, 0, 1)
    assert stream.reasons == ["moved"]
    assert stream.switches[0].movement.degrees == 6


def test_adding_an_ignored_region_causes_no_alarm(rng):
    stream = make_settled_stream(1, rng)
    stream.options = stream.options._replace(ignore=(((0, 0), (0.6, 0), (0.6, 1), (0, 1)),))
    assert {verdict.state for verdict in send_clip(stream, ROOM, rng, 120)} == {"typical"}


def test_ignoring_the_whole_image_gives_finite_scores(rng):
    stream = make_settled_stream(1, rng)
    stream.options = stream.options._replace(ignore=(((0, 0), (1, 0), (1, 1), (0, 1)),))
    assert all(np.isfinite(verdict.predictions.score).all() for verdict in send_clip(stream, ROOM, rng))
    assert stream.transitions == []


@pytest.mark.parametrize("clock_jump", [0, -86_400, 365 * 86_400])
def test_a_stopped_or_adjusted_clock_does_not_extend_durations(stream, rng, clock_jump):
    frames = np.concatenate(
        [
            render_frames(background, count, rng)
            for background, count in ((ROOM, 300), (occlude_image(ROOM, 0, 1), 40), (ROOM, 60))
        ]
    )
    times = START_TIME + np.arange(400) / 10 * (clock_jump != 0) + clock_jump * (np.arange(400) > 310)
    verdicts = stream.send_images(frames, times=times, batch_size=7)
    assert stream.transitions == []
    assert {verdict.health for verdict in verdicts} == {"ok"}
