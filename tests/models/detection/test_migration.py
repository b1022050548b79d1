"""`format-1-camera.npz` holds the parts of 0.1.0's tracker after a room, dimmed, out of focus, a yard, and the room."""

from pathlib import Path

import numpy as np
import pytest

from tests.models.detection.streams import Stream, draw_background, render_frames, transform_image
from typica_models.detection import Tracker
from typica_models.detection.migration import migrate_format_1

ROOM, YARD = draw_background(0), draw_background(1)
ENVIRONMENTS = [(ROOM, {}), (ROOM, {"gain": 0.5}), (ROOM, {"blur_sigma": 1.0}), (YARD, {})]


@pytest.fixture
def stream():
    stream = Stream()
    with np.load(Path(__file__).with_name("format-1-camera.npz")) as parts:
        stream.tracker = Tracker().apply_changes(
            migrate_format_1({name: part.tobytes() for name, part in parts.items()})
        )
    return stream


def test_migrated_environments_are_distinguished(stream, rng):
    for index, (background, conditions) in enumerate(ENVIRONMENTS):
        judgement = stream.judge_images(render_frames(background, 150, rng, **conditions))
        assert judgement.environment == index
        assert (judgement.predictions.environment == index).all()


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 0), (2, 0, 3, 1, 2), (3, 2, 1, 0)])
def test_returns_are_recognised_and_open_nothing(stream, rng, order):
    for index in order:
        background, conditions = ENVIRONMENTS[index]
        assert stream.send_images(render_frames(background, 160, rng, **conditions))[-1].environment == index
    assert {switch.kind for verdict in stream.verdicts for switch in verdict.switches} == {"returned"}


def test_an_environment_gets_a_background_model_at_the_next_visit(stream, rng):
    stream.send_images(render_frames(ROOM, 100, rng), render_frames(transform_image(ROOM, 0.04), 160, rng))
    (switch,) = (switch for verdict in stream.verdicts for switch in verdict.switches)
    assert (switch.kind, switch.environment, switch.reason) == ("opened", 4, "moved")
