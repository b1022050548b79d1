"""The alerts of a fixed camera."""

import cv2
import numpy as np
import pytest

from tests.models.detection.streams import (
    HEIGHT,
    WIDTH,
    crop_scene,
    draw_background,
    draw_scene,
    occlude_image,
    render_frames,
    transform_image,
)
from tests.service.alerts.simulation import SimulatedStream

HOME = draw_background(0)
UNRELATED = transform_image(draw_background(1), degrees=45, zoom=1.4)  # all backgrounds share one grid of edges
SHIFTED, COVERED = transform_image(HOME, 0.08), occlude_image(HOME, 0, 0.5)
DUSK = {"gain": 0.3}
UNLIT = {"gain": 0.04, "noise_sigma": 2}  # opens environments
NOISE_ONLY = {"gain": 0.02, "noise_sigma": 3}  # stays atypical
TIME_LAPSE_INTERVAL = 1800  # seconds, in which night can fall


def start_camera(**arguments):
    camera = SimulatedStream(**arguments)
    assert camera.send_view(HOME, 48) == set()
    return camera


@pytest.fixture
def camera():
    return start_camera()


def test_a_change_of_light_is_recorded_and_never_notified(camera):
    for _ in range(2):
        assert camera.send_view(HOME, **DUSK) == {"conditions"}
        assert camera.send_view(HOME) == set()
    assert camera.notices == []


@pytest.mark.parametrize(
    ("background", "rendering", "kind"),
    [
        (SHIFTED, {}, "moved"),
        (UNRELATED, {}, "moved"),
        (COVERED, {}, "blocked"),
        (HOME, {"blur_sigma": 1}, "defocused"),
    ],
    ids=["shifted", "unrelated", "covered", "blurred"],
)
def test_a_fault_alerts_each_time_and_lasts_through_a_change_of_light(camera, background, rendering, kind):
    for _ in range(2):
        assert camera.send_view(background, **rendering) == {kind}
        assert camera.send_view(background, **rendering, **DUSK) == {kind}
        assert camera.send_view(HOME) == set()
    assert camera.notices == [f"{kind} firing", f"{kind} resolved"] * 2


@pytest.mark.parametrize("background", [SHIFTED, COVERED], ids=["shifted", "covered"])
def test_a_fault_that_ends_in_a_new_light_is_resolved(camera, background):
    assert camera.send_view(background) <= {"moved", "blocked"}
    assert camera.send_view(HOME, **DUSK) == {"conditions"}


def get_latest_switch(camera):
    return next(event for event in reversed(camera.transaction.new_events) if event.type in ("opened", "returned"))


def test_the_view_index_follows_the_viewpoint_and_not_the_light_or_a_fault(camera):
    visits = [(COVERED, {}), (HOME, DUSK), (SHIFTED, {}), (SHIFTED, DUSK), (UNRELATED, {}), (HOME, {})]
    frame_views = []
    for background, rendering in visits:
        camera.send_view(background, 8, **rendering)
        assert camera.replies[-1].view == camera.frame_views[-1].view
        frame_views.append(camera.frame_views[-1])
    assert frame_views == [(0, True), (0, False), (1, True), (1, True), (2, True), (0, False)]


def test_a_view_with_unreliable_edges_is_not_confused_with_an_unrelated_one():
    """Both views have the same clock, whose edges are the only ones that every frame of the first keeps."""
    camera = SimulatedStream()

    def send_with_clock(backgrounds):
        frames = np.concatenate([render_frames(image, 1, camera.rng, has_people=False) for image in backgrounds])
        frames[:, :8] = np.random.default_rng(0).integers(256, size=(8, WIDTH, 1))
        return camera.send_images(frames)

    def add_ripples():
        return HOME + camera.rng.normal(0, 16, (HEIGHT, WIDTH, 1)).astype(np.float32)

    assert send_with_clock(add_ripples() for _ in range(48)) == set()
    assert send_with_clock([UNRELATED * 0.5] * 16) == {"moved"}
    assert get_latest_switch(camera).reason == "moved, content"


@pytest.mark.parametrize(("x", "zoom"), [(0, 1.6), (0, 1 / 1.6), (0.2, 1.3), (-0.5, 1)])
def test_a_large_pan_or_zoom_is_measured(x, zoom):
    camera, scene = SimulatedStream(), draw_scene()
    camera.send_view(crop_scene(scene), 24)
    assert camera.send_view(crop_scene(scene, x, zoom), 8) == {"moved"}
    event = get_latest_switch(camera)
    assert (event.reason, event.box) == ("moved", None)
    assert (event.movement.x, event.movement.y, event.movement.zoom) == pytest.approx((x, 0, zoom), abs=0.05)


@pytest.mark.parametrize("interval", [10, TIME_LAPSE_INTERVAL])
def test_a_shift_during_an_unlit_night_is_reported_in_the_morning(interval):
    camera = start_camera(interval=interval)
    camera.send_view(HOME, **UNLIT)
    assert camera.replies[-1].view == 0
    assert camera.send_view(SHIFTED, 8) == {"moved"}
    event = get_latest_switch(camera)
    assert (event.reason, event.movement.x) == ("moved", pytest.approx(0.08, abs=0.01))


@pytest.mark.parametrize(
    ("interval", "transmission"),
    [(10, np.linspace(-0.3, 0.3, HEIGHT)), (TIME_LAPSE_INTERVAL, np.zeros(HEIGHT)), (10, np.full(HEIGHT, 0.25))],
    ids=["distant", "dense", "uniform"],
)
def test_fog_is_low_visibility(interval, transmission):
    camera, transmission = start_camera(interval=interval), transmission.clip(0)[:, None, None]
    airlight = np.linspace(125, 110, HEIGHT)[:, None, None]
    assert camera.send_view(np.float32(transmission * HOME + (1 - transmission) * airlight)) == {"low_visibility"}
    assert get_latest_switch(camera).reason.startswith("hazy")
    assert camera.send_view(HOME) == set()
    assert camera.notices == []


def test_a_region_whose_things_are_rearranged_is_not_blocked(camera):
    smooth, rearranged = cv2.blur(HOME, (9, 9)), HOME.copy()
    rearranged[:, WIDTH // 2 :] = (smooth + np.roll(HOME - smooth, (7, 9), (0, 1)))[:, WIDTH // 2 :]
    assert camera.send_view(rearranged) == {"conditions"}


def test_a_batch_that_holds_a_whole_fault_records_it():
    camera = start_camera(batch_size=64)
    frames = [render_frames(background, 16, camera.rng, has_people=False) for background in (SHIFTED, HOME)]
    assert camera.send_images(np.concatenate(frames)) == set()
    assert camera.notices == ["moved firing", "moved resolved"]


def test_a_move_back_after_an_accepted_move_alerts_and_can_be_accepted(camera):
    camera.send_view(SHIFTED)
    assert camera.edit_environment(1, status="normal") == set()
    assert camera.send_view(HOME) == {"moved"}
    assert camera.edit_environment(0, name="Before") == {"moved"}
    assert camera.edit_environment(camera.stream.alerts.firing["moved"].environment, status="normal") == set()
    assert camera.send_view(SHIFTED) == {"moved"}


def test_accepting_a_view_that_the_camera_has_left_raises_nothing(camera):
    camera.send_view(SHIFTED)
    camera.send_view(HOME)
    assert camera.edit_environment(1, status="normal") == set()


@pytest.mark.parametrize(
    ("accept", "undo"),
    [({"status": "normal"}, {"status": "unreviewed"}), ({"merged_into": 0}, {"merged_into": None})],
    ids=["status", "merge"],
)
def test_undoing_an_acceptance_raises_the_alert_again(camera, accept, undo):
    camera.send_view(SHIFTED)
    assert camera.edit_environment(1, **accept) == set()
    assert camera.edit_environment(1, **undo) == {"moved"}


def test_a_fault_mark_alerts_only_if_no_other_kind_explains_it(camera):
    camera.send_view(HOME, **DUSK)
    assert camera.edit_environment(1, status="fault") == {"fault"}
    camera.send_view(HOME)
    camera.send_view(SHIFTED)
    assert camera.edit_environment(2, status="fault") == {"moved"}
    assert camera.set_options(alerts={"moved": "off"}) == {"fault"}


def test_a_return_to_a_moved_view_in_other_light_gives_no_reason_about_the_light(camera):
    camera.send_view(SHIFTED, **DUSK)
    camera.send_view(HOME)
    assert camera.send_view(SHIFTED, **DUSK) == {"moved"}
    assert "darker" not in camera.stream.alerts.firing["moved"].detail


def test_an_unlit_night_hides_the_view_and_does_not_resolve_a_move():
    camera = start_camera(interval=TIME_LAPSE_INTERVAL)
    assert camera.send_view(HOME, **UNLIT) == {"low_visibility"}
    assert camera.send_view(HOME) == set()
    assert camera.send_view(SHIFTED) == {"moved"}
    assert "moved" in camera.send_view(SHIFTED, **UNLIT)
    assert "moved" in camera.edit_environment(1, status="normal")  # accepts the night, not the move
    assert camera.notices == ["moved firing"]


@pytest.mark.parametrize("night", [UNLIT, NOISE_ONLY], ids=["unlit", "noise"])
def test_low_visibility_is_notified_after_24_hours(night):
    camera = start_camera(interval=TIME_LAPSE_INTERVAL)
    camera.send_view(HOME, 44, **night)
    assert camera.notices == []
    camera.send_view(HOME, 16, **night)
    assert camera.stream.alerts.firing["low_visibility"].severity == "warning"
    camera.send_view(HOME)
    assert camera.notices == ["low_visibility firing", "low_visibility resolved"]


def test_overrides_apply_to_the_alerts_that_are_firing(camera):
    camera.send_view(HOME, **DUSK)
    camera.set_options(alerts={"conditions": "warning"})
    assert camera.notices == ["conditions firing"]
    assert camera.set_options(alerts={"conditions": "off"}) == set()
    assert camera.notices == ["conditions firing", "conditions resolved"]


@pytest.mark.parametrize("reason", ["limit", "expect"])
def test_a_change_that_opens_no_environment_alerts_by_its_cause(reason):
    camera = start_camera(max_environments=1 if reason == "limit" else 256)
    if reason == "expect":
        camera.set_options(expect=0)
    assert camera.send_view(HOME, 24, **DUSK) == {"conditions"}
    assert camera.send_view(HOME, 24) == set()
    assert camera.send_view(SHIFTED, 24) == {"moved"}
    assert camera.send_view(SHIFTED, 24, **DUSK) == {"moved"}
    assert camera.send_view(HOME, 24) == set()
    assert camera.notices == ["moved firing", "moved resolved"]
    assert len(camera.stream.environments) == 1


def test_raising_the_limit_on_environments_continues_the_alert():
    camera = start_camera(max_environments=1)
    camera.send_view(SHIFTED, 24)
    camera.max_environments = 2
    assert camera.send_view(SHIFTED) == {"moved"}
    assert (camera.notices, camera.stream.alerts.firing["moved"].environment) == (["moved firing"], 1)


@pytest.mark.parametrize("background", [HOME, SHIFTED], ids=["quiet", "firing"])
def test_an_unchanged_state_writes_no_alert_part(camera, background):
    camera.send_view(background)
    previous = camera.stream
    camera.send_view(background)
    assert not {"alerts", "views", "outbox", "recovery_run"} & camera.stream.serialize_changes(previous).keys()
