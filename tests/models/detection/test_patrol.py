"""Invariants of the tracker under `patrol`."""

import numpy as np
import pytest

from tests.models.detection.streams import (
    START_TIME,
    ImagePool,
    Stream,
    crop_scene,
    draw_scene,
    occlude_image,
    render_frames,
)
from typica_models.detection import Tracker, TrackerOptions

SCENE = draw_scene()
PRESETS = [crop_scene(SCENE, offset) for offset in (-1, 0, 1)]
FRAME_RATE = 0.2  # images per second


def render_stops(backgrounds):
    rng = np.random.default_rng(0)
    return np.concatenate([render_frames(background, 4, rng, has_people=False) for background in backgrounds])


@pytest.fixture(scope="module")
def frames():
    return ImagePool.from_images(render_stops(PRESETS * 7 + [PRESETS[0], occlude_image(PRESETS[1], 0, 0.5)] * 4))


def test_decisions_depend_on_neither_batch_boundaries_nor_serialization(frames):
    whole = Stream(frame_rate=FRAME_RATE, patrol=True)
    whole.send_images(frames, batch_size=len(frames))
    cut, stored = Stream(frame_rate=FRAME_RATE, patrol=True), {}
    for start in range(0, len(frames), 5):
        cut.tracker = previous = Tracker().apply_changes(stored)
        cut.send_images(frames[start : start + 5])
        stored |= cut.tracker.encode_changes(previous)
    assert [(switch.preset, switch.reason) for switch in whole.switches if not switch.is_patrol_move] == [
        (1, "blocked")
    ]
    assert cut.switches == whole.switches
    assert cut.confirmed_images == whole.confirmed_images


def test_a_slow_pan_is_no_preset():
    stream, rng = Stream(frame_rate=5, patrol=True), np.random.default_rng(0)
    offsets = [-1] * 10 + np.linspace(-1, 0, 40).tolist() + [0] * 10  # 12% of the width per second
    verdict = stream.send_images(*(render_frames(crop_scene(SCENE, x), 1, rng) for x in offsets), batch_size=60)[0]
    assert len(stream.tracker.snapshot.presets) == 2
    assert verdict.transit_indices >= set(range(20, 45))


def test_a_route_may_visit_a_preset_twice():
    stream = Stream(frame_rate=FRAME_RATE, patrol=True)
    stream.send_images(render_stops([PRESETS[index] for index in (0, 1, 0, 2)] * 2))
    assert [switch.preset for switch in stream.switches] == [0, 1, 0, 2] * 2


def test_presets_count_towards_the_limit_on_environments(frames):
    options = TrackerOptions(max_environments=2, patrol=True)
    times = START_TIME + np.arange(len(frames)) / FRAME_RATE
    tracker, verdict = Tracker().step(frames.feature_batch, times, START_TIME, options)
    assert list(tracker.snapshot.registry.models) == [0, 1]
    assert verdict.unopened


def test_one_image_is_judged_within_its_preset(frames):
    stream = Stream(frame_rate=FRAME_RATE, patrol=True, ignore_by_preset={2: (((0, 0), (0.5, 0), (0.5, 1), (0, 1)),)})
    stream.send_images(frames[:84])
    covered = [render_stops([occlude_image(preset, 0, 0.48)])[:1] for preset in PRESETS]
    assert [stream.judge_images(image).environment for image in covered] == [None, None, 2]
    assert [bool(stream.compute_heat_map(image).any()) for image in covered] == [True, True, False]
