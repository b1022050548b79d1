"""The results that a detector returns. A position is the index of an image in its stream, from 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type State = Literal["typical", "atypical", "opened", "returned"]
type Health = Literal["ok", "frozen", "blank"]
type SwitchKind = Literal["opened", "returned"]

type Box = tuple[float, float, float, float]
"""Left, top, right, bottom, in 0..1."""


class ChangeCause(StrEnum):
    """What changed in the images. The values are stored, and appear in the API's `reason`."""

    NONE = ""  # only for an environment that no change opened
    MOVED = "moved"
    BLOCKED = "blocked"
    HAZY = "hazy"
    INFRARED = "infrared"
    DARKER = "darker"
    BRIGHTER = "brighter"
    SOFTER = "softer"
    SHARPER = "sharper"
    NOISIER = "noisier"
    COLOUR = "colour"
    CONTENT = "content"


def format_reason(causes: Sequence[ChangeCause], detail: str = "") -> str:
    """Returns the API's `reason`: `causes` separated by commas, then `detail` after a semicolon."""
    return "; ".join(filter(None, (", ".join(causes), detail)))


class Predictions(NamedTuple):
    """Each field has one finite entry per image."""

    environment: NDArray[np.int64]
    probability: NDArray[np.float32]
    score: NDArray[np.float32]  # the anomaly score, whose alarm threshold is 1
    percentile: NDArray[np.float32]


class Judgement(NamedTuple):
    """The result of a read-only query."""

    environment: int | None  # None if the images match no known environment
    atypicality: float | None  # None if no environment has a model yet
    predictions: Predictions


class Movement(NamedTuple):
    """The displacement of a camera's image relative to its background model."""

    x: float  # to the right, as a fraction of the width
    y: float  # down, as a fraction of the height
    degrees: float  # clockwise
    zoom: float


class Switch(NamedTuple):
    """A confirmed transition to another environment."""

    kind: SwitchKind
    environment: int
    start_position: int  # of the first image that did not match the previous environment
    causes: tuple[ChangeCause, ...] = ()  # the main cause first
    detail: str = ""  # an explanation that `causes` cannot express
    top_images: tuple[tuple[int, float], ...] = ()  # position and anomaly score, highest score first
    start_time: float | None = None  # capture time of the image at `start_position`
    movement: Movement | None = None  # set if the cause is `MOVED`
    box: Box | None = None  # set if the cause is `BLOCKED`
    confirmed_position: int | None = None  # of the image that confirmed the switch; None for the last of its batch
    preset: int | None = None  # of a patrol, to which `environment` belongs
    is_patrol_move: bool = False  # the camera has arrived at `preset`, and nothing has changed there
    skipped_count: int = 0  # images between `start_position` and `confirmed_position` that show other presets

    @property
    def reason(self) -> str:
        return format_reason(self.causes, self.detail)


class UnopenedChange(NamedTuple):
    """A confirmed change that opens no environment because the stream has `max_environments`."""

    causes: tuple[ChangeCause, ...]  # the main cause first
    start_position: int  # of the first image that showed the change
    start_time: float  # capture time of that image
    movement: Movement | None = None  # set if the cause is `MOVED`
    box: Box | None = None  # set if the cause is `BLOCKED`

    @property
    def reason(self) -> str:
        return format_reason(self.causes)


class Span(NamedTuple):
    """The images at positions `start` to `stop - 1`, confirmed as part of `environment` and so usable for training."""

    environment: int
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class Verdict:
    """The result for one batch."""

    environment: int
    state: State
    atypicality: float | None
    predictions: Predictions
    switches: tuple[Switch, ...] = ()
    confirmed_spans: tuple[Span, ...] = ()
    health: Health = "ok"
    health_since: float | None = None  # capture time of the first frozen or blank image
    causes: tuple[ChangeCause, ...] = ()  # why `state` is "atypical", the main cause first
    detail: str = ""  # an explanation that `causes` cannot express
    unopened: UnopenedChange | None = None  # set on every batch for as long as the change lasts
    transit_indices: frozenset[int] = frozenset()  # of the images of the batch that show no preset of a patrol

    @property
    def reason(self) -> str:
        return format_reason(self.causes, self.detail)
