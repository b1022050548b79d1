"""A camera whose stream has `max_environments` environments."""

from unittest.mock import patch

import numpy as np
import pytest

from tests.models.detection.streams import (
    START_TIME,
    Stream,
    draw_background,
    occlude_image,
    render_frames,
    transform_image,
)
from typica_models.detection import Tracker
from typica_models.detection.camera.model import CameraModel

ROOM = draw_background(0)


@pytest.fixture
def stream(rng):
    stream = Stream(frame_rate=1, max_environments=1)
    stream.send_images(render_frames(ROOM, 70, rng, has_people=False))
    return stream


@pytest.mark.parametrize(
    ("reason", "image"), [("blocked", occlude_image(ROOM, 0.5, 1)), ("moved", transform_image(ROOM, 0.05))]
)
def test_the_verdict_carries_the_cause_until_the_fault_ends(stream, rng, reason, image):
    verdicts = stream.send_images(render_frames(image, 200, rng, has_people=False), batch_size=5)[10:]
    assert {(verdict.state, verdict.unopened.reason) for verdict in verdicts} == {("atypical", reason)}
    assert verdicts[-1].reason.startswith(f"{reason}; this looks like a new environment, but the limit of 1 ")
    (start_position,) = {verdict.unopened.start_position for verdict in verdicts}
    change = verdicts[-1].unopened
    assert abs(start_position - 70) <= 2
    assert change.start_time == START_TIME + start_position
    assert (change.box is not None, change.movement is not None) == (reason == "blocked", reason == "moved")

    stream.tracker = Tracker().apply_changes(stream.tracker.encode_changes(Tracker()))
    assert stream.send_images(render_frames(image, 1, rng, has_people=False))[0].unopened == change
    last = stream.send_images(render_frames(ROOM, 10, rng, has_people=False))[-1]
    assert (last.state, last.unopened, stream.transitions) == ("typical", None, [])


def test_a_second_fault_replaces_the_cause(stream, rng):
    assert stream.send_images(render_frames(ROOM, 100, rng, gain=0.5, has_people=False))[-1].unopened.reason == "darker"
    change = stream.send_images(render_frames(occlude_image(ROOM, 0.5, 1), 100, rng, gain=0.5, has_people=False))[
        -1
    ].unopened
    assert change.reason == "blocked"
    assert change.start_position > 100


def test_a_persistent_fault_fits_no_model_and_is_classified_at_intervals(stream, rng):
    frames = render_frames(occlude_image(ROOM, 0.5, 1), 170, rng, has_people=False)
    stream.send_images(frames[:50])
    with (
        patch.object(CameraModel, "fit") as fit,
        patch.object(
            CameraModel, "find_confirmed_change", autospec=True, side_effect=CameraModel.find_confirmed_change
        ) as classify,
    ):
        stream.send_images(frames[50:], batch_size=1)
    assert fit.call_count == 0
    assert 1 <= classify.call_count <= 120 / 11


def test_raising_the_limit_opens_the_environment(stream, rng):
    frames = render_frames(occlude_image(ROOM, 0.5, 1), 64, rng, has_people=False)
    stream.send_images(frames[:60])
    stream.options = stream.options._replace(max_environments=2)
    last = stream.send_images(frames[60:])[-1]
    assert (last.state, last.unopened, stream.reasons) == ("opened", None, ["blocked"])
    np.testing.assert_allclose(stream.switches[0].start_position, 70, atol=2)
