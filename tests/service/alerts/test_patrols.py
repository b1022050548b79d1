"""The views, events and alerts of a camera that cycles through presets."""

import numpy as np
import pytest

from tests.feeds import Feed
from tests.models.detection.streams import START_TIME, crop_scene, draw_scene, occlude_image, render_frames
from tests.service.alerts.simulation import SimulatedStream

SCENE = draw_scene()
PRESET_OFFSETS = (-1, 0, 1)  # in frame widths
PRESETS = [crop_scene(SCENE, offset) for offset in PRESET_OFFSETS]
IN_TRANSIT = [crop_scene(SCENE, offset) for offset in (-0.5, 0.5, 0.3)]
INTERVAL_SECONDS, STOP_FRAME_COUNT = 5.0, 4
RIGHT_HALF = [[0.48, 0], [1, 0], [1, 1], [0.48, 1]]


def render_cycles(cycle_count, rng, replacements=None, **rendering):
    """Each stop is followed by one frame in transit. `replacements` are the backgrounds of some presets."""
    backgrounds = dict(enumerate(PRESETS)) | (replacements or {})
    parts = [
        render_frames(background, count, rng, has_people=False, **rendering)
        for _ in range(cycle_count)
        for preset in range(len(PRESETS))
        for background, count in ((backgrounds[preset], STOP_FRAME_COUNT), (IN_TRANSIT[preset], 1))
    ]
    return np.concatenate(parts)


def send_cycles(camera, cycle_count, replacements=None, **rendering):
    return camera.send_images(render_cycles(cycle_count, camera.rng, replacements, **rendering))


def start_patrol(**options):
    camera = SimulatedStream(interval=INTERVAL_SECONDS, patrol=True)
    camera.set_options(**options)
    assert send_cycles(camera, 6) == set()
    return camera


@pytest.fixture
def camera():
    return start_patrol()


def test_presets_are_views_and_the_moves_between_them_are_no_events(camera):
    events = [(event.type, event.environment) for event in camera.transaction.new_events]
    assert events == [("opened", 0), ("opened", 1), ("opened", 2)]
    assert {record.status for record in camera.stream.environments.values()} == {"normal"}
    assert [frame.view for frame in camera.frame_views[-15:]] == [*[0] * 4, None, *[1] * 4, None, *[2] * 4, None]
    assert {reply.state for reply in camera.replies[4:]} == {"typical"}
    assert camera.stream.latest.outlier_count == 0


@pytest.mark.parametrize(
    ("background", "kind"),
    [
        (occlude_image(PRESETS[1], 0.5, 1), "blocked"),
        (np.broadcast_to(np.linspace(20, 50, 128, dtype=np.float32)[:, None], PRESETS[1].shape), "blocked"),
        (crop_scene(SCENE, 0.05), "moved"),
        (PRESETS[1][::-1], "moved"),
    ],
    ids=["half covered", "covered", "shifted", "unrelated"],
)
def test_a_fault_at_one_preset_is_one_alert_that_lasts_while_the_others_are_shown(camera, background, kind):
    assert send_cycles(camera, 4, {1: background}) == {kind}
    assert camera.stream.alerts.firing[kind].detail.startswith("At preset 1.")
    assert [camera.frame_views[index] for index in (-12, -7, -2)] == [(0, False), (1, True), (2, False)]
    assert send_cycles(camera, 2) == set()
    assert camera.notices == [f"{kind} firing", f"{kind} resolved"]
    counts = [record.image_count for record in camera.stream.environments.values()]
    # The first image of a stop that is not recognised counts as in transit, and so for the previous preset.
    assert (counts[0], counts[1] + counts[3], counts[2]) == pytest.approx((60, 60, 60), abs=5)


def test_a_moved_preset_can_be_accepted_while_another_is_shown(camera):
    send_cycles(camera, 3, {0: crop_scene(SCENE, -0.95)})
    assert camera.edit_environment(camera.stream.alerts.firing["moved"].environment, status="normal") == set()
    assert send_cycles(camera, 2) == {"moved"}


def test_dusk_at_every_preset_is_not_notified(camera):
    assert send_cycles(camera, 3, gain=0.3) == {"conditions"}
    assert send_cycles(camera, 2) == set()
    assert camera.notices == []


@pytest.mark.parametrize(("covered_preset", "expected_kinds"), [(1, set()), (2, {"blocked"})])
def test_an_ignored_region_can_belong_to_one_preset(covered_preset, expected_kinds):
    camera = start_patrol(ignore=[{"polygon": RIGHT_HALF, "view": 1}])
    assert send_cycles(camera, 4, {covered_preset: occlude_image(PRESETS[covered_preset], 0.5, 1)}) == expected_kinds


def test_turning_the_option_off_and_on_learns_the_route_again(camera):
    new_route = {1: PRESETS[1][::-1]}
    assert send_cycles(camera, 4, new_route) == {"moved"}
    camera.set_options(patrol=False)
    assert camera.set_options(patrol=True) == set()
    assert send_cycles(camera, 6, new_route) == set()
    assert [camera.frame_views[index].view for index in (-12, -7, -2)] == [0, 1, 2]
    camera.set_options(patrol=False)
    assert camera.send_view(PRESETS[2]) == set()


def test_a_server_reports_the_view_and_validates_the_options(server, stream):
    ignore = [{"polygon": RIGHT_HALF, "view": 1}]
    feed, frames = (
        Feed(server.http, stream, patrol=True, ignore=ignore, learn="off"),
        render_cycles(2, np.random.default_rng(0)),
    )
    times = START_TIME + INTERVAL_SECONDS * np.arange(len(frames))
    replies = [feed.send(frames[start:end], times=times[start:end])[-1] for start, end in ((0, 20), (20, 24))]
    assert [reply["view"] for reply in replies] == [None, 1]
    summary = feed.get(f"/streams/{feed.name}")
    assert (summary["view"], summary["options"]["ignore"]) == (1, ignore)
    assert [environment["view"] for environment in feed.environments()] == [0, 1, 2]
    for changes in ({"inspect": True}, {"expect": 0}, {"ignore": [{"polygon": RIGHT_HALF, "view": -1}]}):
        assert server.http.put(f"/streams/{feed.name}", json=changes).status_code == 422
