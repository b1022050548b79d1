"""The object detector, on synthetic footage in which a person passes every few minutes."""

import numpy as np
import pytest

from tests.models.detection.streams import START_TIME, draw_background, occlude_image, render_frames, transform_image
from tests.models.objects.scenes import FULL_FRAME, add_object, add_shadow, assert_box_fits
from typica_models.objects import ObjectDetector, Zone, ZoneLayout, compute_box

EMPTY = draw_background(0)
OCCUPIED = add_object(EMPTY)
LEFT_HALF, RIGHT_HALF = ((0, 0), (0.5, 0), (0.5, 1), (0, 1)), ((0.5, 0), (1, 0), (1, 1), (0.5, 1))


class Camera:
    """Takes a frame every `interval` seconds. `reports` has every object that has been reported, by serial."""

    def __init__(self, *zones, interval=6.0, ignore=()):
        self.layout = ZoneLayout(zones or (Zone("all", FULL_FRAME, 60),), ignore)
        self.detector, self.interval, self.time = ObjectDetector(), interval, START_TIME
        self.rng, self.reports = np.random.default_rng(0), {}

    def send_view(self, background, count=16, **rendering):
        """Returns the kinds of the objects that are unresolved afterwards."""
        return self.send_frames(render_frames(background, count, self.rng, **{"has_people": False} | rendering))

    def send_frames(self, frames):
        for frame in frames:
            self.time += self.interval
            self.detector = self.detector.process_frame(frame, self.time, self.layout)
            self.reports |= self.detector.model.get_reported_objects()
        return [tracked.kind for tracked in self.detector.model.get_reported_objects().values()]

    def get_box(self, serial=1):
        return compute_box(self.reports[serial].compute_frame_mask(self.detector.model.size))


@pytest.mark.parametrize("interval", [2, 6, 900])
@pytest.mark.parametrize(("before", "after", "kind"), [(EMPTY, OCCUPIED, "appeared"), (OCCUPIED, EMPTY, "removed")])
def test_a_change_is_reported_once_and_until_it_is_reversed(interval, before, after, kind):
    camera, count = Camera(interval=interval), max(6, 90 // interval)
    assert camera.send_view(before, count) == []
    change_time = camera.time
    assert camera.send_view(after, 3 * count) == [kind]
    assert_box_fits(camera.get_box())
    assert 0 < camera.reports[1].start_time - change_time <= max(6, interval)
    assert camera.send_view(before, 2 * count) == []
    assert len(camera.reports) == 1


@pytest.mark.parametrize("min_seconds", [12, 60, 300])
def test_a_change_must_last_for_min_seconds(min_seconds):
    camera = Camera(Zone("all", FULL_FRAME, min_seconds), interval=min(6, min_seconds / 6))
    count = round(min_seconds / camera.interval)
    for background, frame_count in ((EMPTY, 16), (OCCUPIED, count - 1), (EMPTY, 16), (OCCUPIED, count)):
        camera.send_view(background, frame_count)
    assert camera.reports == {}
    assert camera.send_view(OCCUPIED, 2) == ["appeared"]


def test_only_zones_are_watched_and_ignored_regions_are_not_stored():
    ignored = ((0.6, 0), (1, 0), (1, 0.5), (0.6, 0.5))
    camera = Camera(Zone("right", RIGHT_HALF, 60), ignore=(ignored,))
    camera.send_view(EMPTY)
    assert camera.send_view(add_object(add_object(OCCUPIED, 0.8, 0.2), 0.7, 0.8)) == ["appeared"]
    assert_box_fits(camera.get_box(), 0.7, 0.8)
    assert not any(sample.pixels[:30, -40:].any() for sample in camera.detector.window.samples)


def test_each_zone_has_its_own_duration():
    camera = Camera(Zone("quick", LEFT_HALF, 60), Zone("slow", RIGHT_HALF, 200))
    camera.send_view(EMPTY)
    assert camera.send_view(add_object(OCCUPIED, 0.8), 20) == ["appeared"]
    assert camera.send_view(add_object(OCCUPIED, 0.8), 20) == ["appeared"] * 2
    assert sorted(tracked.zone for tracked in camera.reports.values()) == ["quick", "slow"]


def test_an_accepted_object_is_reported_when_it_leaves():
    camera = Camera()
    camera.send_view(EMPTY)
    camera.send_view(OCCUPIED)
    camera.detector = camera.detector._replace(model=camera.detector.model.drop_objects([1]))
    assert camera.send_view(OCCUPIED, 24) == []
    assert camera.send_view(EMPTY) == ["removed"]


def test_people_who_pass_are_no_objects_and_hide_none():
    camera = Camera(interval=1)
    assert camera.send_view(EMPTY, 300, has_people=True) == []
    assert camera.send_view(add_object(EMPTY, 0.5), 300, has_people=True) == ["appeared"]
    assert list(camera.reports) == list(camera.detector.model.get_reported_objects())


def test_a_person_who_waited_during_the_first_window_is_not_reported_as_removed():
    camera = Camera()
    for background, count in ((EMPTY, 2), (OCCUPIED, 8), (EMPTY, 30)):
        camera.send_view(background, count)
    assert camera.reports == {}


def test_a_person_who_stands_and_sways_is_no_object():
    camera = Camera()
    camera.send_view(EMPTY)
    for shift in camera.rng.uniform(-0.015, 0.015, 24):
        camera.send_view(add_object(EMPTY, 0.2 + shift, seed=int(1000 * abs(shift))), 1)
    assert camera.reports == {}


DISTURBANCES = {
    "a sharp shadow": add_shadow(EMPTY, 0.5, 0.5),
    "a bluish shadow": add_shadow(EMPTY, (0.45, 0.48, 0.54), 1),
    "a soft shadow": add_shadow(EMPTY, 0.5, 6),
    "a patch of sun": add_shadow(EMPTY, 1.5, 1),
    "dimming": 0.3 * EMPTY,
    "infrared": EMPTY[..., :1].repeat(3, 2),
    "fog": 0.2 * EMPTY + 140,
    "a small shift": transform_image(EMPTY, 0.015),
    "a large shift": transform_image(EMPTY, 0.08, 0.05),
    "a rotation": transform_image(EMPTY, degrees=5),
    "a cover": occlude_image(EMPTY, 0.5, 1),
}


@pytest.mark.parametrize("disturbed", DISTURBANCES.values(), ids=DISTURBANCES)
def test_a_change_of_light_or_view_is_no_object(disturbed):
    camera = Camera()
    for background in (EMPTY, disturbed, EMPTY):
        camera.send_view(background, 20)
    assert camera.reports == {}
    assert camera.send_view(OCCUPIED) == ["appeared"]


@pytest.mark.parametrize(
    "hidden",
    [0.02 * OCCUPIED, 0.3 * OCCUPIED, 0.1 * OCCUPIED + 140, occlude_image(EMPTY, 0, 0.5), draw_background(1)],
    ids=["darkness", "dimming", "fog", "a cover", "another view"],
)
@pytest.mark.parametrize("is_removed", [False, True])
def test_an_object_outlasts_a_loss_of_sight_unless_it_has_gone(hidden, is_removed):
    camera = Camera()
    camera.send_view(EMPTY)
    camera.send_view(OCCUPIED)
    assert camera.send_view(hidden, 20) == ["appeared"]
    assert camera.send_view(EMPTY if is_removed else OCCUPIED, 20) == ([] if is_removed else ["appeared"])
    assert len(camera.reports) == 1


@pytest.mark.parametrize("night_gain", [0.02, 0.3])
def test_a_removal_at_night_is_found(night_gain):
    camera = Camera()
    camera.send_view(OCCUPIED)
    camera.send_view(EMPTY, gain=night_gain)
    assert camera.send_view(EMPTY, 20) == ["removed"]


def test_an_object_is_followed_through_nightfall():
    camera = Camera()
    camera.send_view(EMPTY)
    assert camera.send_view(OCCUPIED, 60, gain=np.geomspace(1, 0.3, 60)) == ["appeared"]
    assert camera.send_view(EMPTY, gain=0.3) == []
    assert len(camera.reports) == 1


def test_a_nudged_object_is_still_one_change():
    camera = Camera()
    for background in (EMPTY, OCCUPIED, add_object(EMPTY, 0.23)):
        camera.send_view(background, 24)
    assert len(camera.reports) == 1
    assert camera.send_view(EMPTY, 24) == []


def test_grey_frames_a_new_resolution_and_a_clock_that_is_set_back_lose_nothing():
    camera = Camera()
    empty, occupied = (render_frames(image, 16, camera.rng, has_people=False)[..., 1:2] for image in (EMPTY, OCCUPIED))
    camera.send_frames(empty)
    camera.time -= 3600
    assert camera.send_frames(occupied.repeat(2, 1).repeat(2, 2)) == ["appeared"]


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (16, 16), (200, 7)])
def test_frames_of_any_shape_are_accepted(shape):
    camera = Camera()
    for seed in range(2):
        frame = np.random.default_rng(seed).integers(60, 200, (*shape, 3), np.uint8)
        camera.send_frames([frame] * 14)
    assert camera.detector.model.backgrounds
