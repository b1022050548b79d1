"""Changes of light, colour and focus on a fixed camera."""

import cv2
import numpy as np
import pytest

from tests.models.detection.streams import (
    HEIGHT,
    ImagePool,
    Stream,
    draw_background,
    occlude_image,
    render_frames,
    transform_image,
)

ROOM, YARD = draw_background(0), transform_image(draw_background(1), 0.07, 0.1, 25)
GREY = ROOM.mean(2, keepdims=True).repeat(3, 2)


@pytest.fixture(scope="module")
def room():
    return ImagePool.from_images(render_frames(ROOM, 600, np.random.default_rng(0)))


def test_transient_objects_are_typical_in_any_order(stream, room, rng):
    verdicts = stream.send_images(room, batch_size=16)
    assert {verdict.state for verdict in verdicts[1:]} == {"typical"}
    assert max(verdict.predictions.score.max() for verdict in verdicts) < 1
    assert all(stream.judge_images(room.sample_images(rng, size)).environment == 0 for size in (1, 2, 3, 16, 64) * 10)


def test_auto_exposure_opens_nothing_and_is_soon_no_outlier(stream, rng):
    verdicts = stream.send_images(
        render_frames(ROOM, 900, rng, gain=np.where(np.arange(900) % 300 > 230, 0.5, 1)), batch_size=20
    )
    assert stream.transitions == []
    assert max(verdict.predictions.score.max() for verdict in verdicts[20:]) < 1


def render_shaking_frames(rng, x, deviation, step_count):
    return [
        render_frames(transform_image(ROOM, x + dx, dy), 4, rng, has_people=False)
        for dx, dy in rng.normal(0, deviation, (step_count, 2))
    ]


def test_shake_opens_nothing_but_a_shift_does(stream, rng):
    stream.send_images(*render_shaking_frames(rng, 0, 0.008, 150))
    assert stream.transitions == []
    stream.send_images(*render_shaking_frames(rng, 0.06, 0.008, 150))
    assert stream.reasons == ["moved"]


@pytest.mark.parametrize("gust_step_count", [4, 40])
def test_a_model_fitted_during_a_gust_is_refitted(stream, rng, gust_step_count):
    stream.send_images(
        *render_shaking_frames(rng, 0.05, 0.012, gust_step_count), *render_shaking_frames(rng, 0, 0.04, 150)
    )
    assert stream.transitions == []
    stream.send_images(*render_shaking_frames(rng, -0.16, 0.012, 120))
    assert stream.reasons == ["moved"]


def test_a_camera_that_starts_with_the_wrong_exposure_has_one_environment(stream, room, rng):
    verdicts = stream.send_images(render_frames(ROOM, 32, rng, gain=0.5), room)
    assert stream.transitions == []
    assert verdicts[-1].state == "typical"


@pytest.mark.parametrize(
    ("cause", "background", "conditions"),
    [
        ("content", YARD, {}),
        ("darker", ROOM, {"gain": 0.6}),
        ("darker", ROOM, {"gain": 0.2}),
        ("brighter", ROOM, {"gain": 1.5}),
        ("softer", ROOM, {"blur_sigma": 1.0}),
        ("noisier", ROOM, {"noise_sigma": 25}),
        ("softer", ROOM / 3 + 60, {"has_people": False}),
        ("colour", ROOM * np.float32([1.1, 1, 0.6]), {}),
        ("infrared", GREY, {"has_people": False}),
    ],
)
def test_new_conditions_open_and_the_old_ones_return(stream, room, rng, cause, background, conditions):
    stream.send_images(room, render_frames(background, 500, rng, **conditions), room[:100], batch_size=16)
    assert stream.transitions == [("opened", 1), ("returned", 0)]
    assert cause in stream.reasons[0]
    assert not {"moved", "blocked"} & {found for switch in stream.switches for found in switch.causes}
    np.testing.assert_allclose([switch.start_position for switch in stream.switches], [600, 1100], atol=16)


def test_a_return_tolerates_a_slightly_lower_gain(stream, room, rng):
    stream.send_images(
        room, render_frames(ROOM, 200, rng, gain=0.5), room[:100], render_frames(ROOM, 400, rng, gain=0.4)
    )
    assert stream.transitions == [("opened", 1), ("returned", 0), ("returned", 1)]


def test_single_frames_are_assigned_among_conditions_of_one_camera(stream, room, rng):
    others = [render_frames(ROOM, 300, rng, **conditions) for conditions in ({"gain": 0.5}, {"blur_sigma": 1.0})]
    stream.send_images(room, *others)
    for environment, frames in enumerate([room, *others]):
        assert (stream.judge_images(frames).predictions.environment == environment).all()


@pytest.mark.parametrize(("frame_rate", "length"), [(10, 400), (1, 400), (1 / 60, 60)])
def test_gradual_dimming_opens_one_environment_and_then_only_returns(rng, frame_rate, length):
    stream, plateau_length = Stream(frame_rate=frame_rate), max(length // 2, 40)
    gains = np.concatenate([np.ones(plateau_length), np.geomspace(1, 0.15, length), np.full(plateau_length, 0.15)])
    first = render_frames(ROOM, len(gains), rng, gain=gains, noise_sigma=0.7)
    stream.send_images(first)
    assert stream.transitions == [("opened", 1)]
    assert plateau_length < stream.switches[0].start_position < plateau_length + length / 2
    later = stream.send_images(first[::-1], first)
    assert stream.transitions[1:] == [("returned", 0), ("returned", 1)]
    assert np.mean([verdict.state == "atypical" for verdict in later]) < 0.1


def test_the_heat_map_is_low_on_typical_cells_and_agrees_with_the_score(stream, room, rng):
    stream.send_images(room)
    assert max(stream.compute_heat_map(room[index : index + 1]).max() for index in range(0, 600, 10)) < 0.2
    marked_frames = render_frames(ROOM, 1, rng)
    marked_frames[0, :18, 96:] = 10
    heat = stream.compute_heat_map(marked_frames)
    assert stream.judge_images(marked_frames).predictions.score[0] < 1
    assert 0.4 < heat[:2, 6:].min() <= heat.max() < 0.5
    assert heat[4:].max() == heat[:, :4].max() == 0

    occluded_frames = render_frames(occlude_image(ROOM, 0, 0.45, 5), 1, rng)
    assert stream.judge_images(occluded_frames).predictions.score[0] > 1
    assert (
        stream.compute_heat_map(occluded_frames)[:, :3].mean()
        > 0.9
        > 0.1
        > stream.compute_heat_map(occluded_frames)[:, 4:].mean()
    )


def test_one_shifted_or_half_replaced_frame_is_atypical_and_lights_the_heat_map(stream, room, rng):
    stream.send_images(room)
    replaced = ROOM.copy()
    replaced[:, 64:] += (YARD - cv2.blur(YARD, (9, 9)) - ROOM + cv2.blur(ROOM, (9, 9)))[:, 64:]  # only the texture
    for background, first_column in ((transform_image(ROOM, 0.04), 0), (replaced, 4)):
        frames = render_frames(background, 1, rng, has_people=False)
        judgement, heat = stream.judge_images(frames), stream.compute_heat_map(frames)
        assert judgement.environment is None
        assert judgement.atypicality > 1
        assert heat[:, first_column:].mean() > 0.8
        assert not heat[:, :first_column].any()


def test_a_murky_view_without_edges_is_a_quiet_camera(rng):
    stream, murk = Stream(frame_rate=1), np.linspace(80, 60, HEIGHT)[:, None, None] + np.zeros_like(ROOM)
    gains = 1 + 0.1 * np.sin(np.arange(200) / 20)
    frames = (gains[:, None, None, None] * murk + rng.normal(0, 2, (200, *ROOM.shape))).astype(np.uint8)
    verdicts = stream.send_images(frames, batch_size=4)
    assert {verdict.state for verdict in verdicts[1:]} == {"typical"}


def test_a_camera_and_varied_images_can_share_a_stream(stream, room, discs):
    stream.send_images(room, discs[:400], room[:200], discs[400:600])
    assert stream.transitions == [("opened", 1), ("returned", 0), ("returned", 1)]
    assert stream.judge_images(room[:20], discs[700:720]).predictions.environment.tolist() == [0] * 20 + [1] * 20


def test_the_false_alarm_rate_does_not_affect_which_environments_open(room, rng):
    dimmed = ImagePool.from_images(render_frames(ROOM, 300, rng, gain=0.78))
    for rate in (1e-6, 0.2):
        stream = Stream(false_alarm_rate=rate)
        stream.send_images(room, dimmed, render_frames(ROOM, 300, rng, gain=0.4))
        assert stream.reasons == ["darker"]
