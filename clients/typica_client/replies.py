"""The JSON replies of the API. The server encodes these structs, and builds its OpenAPI document from them.

The client ignores fields that a newer server adds.
"""

from datetime import datetime
from typing import Annotated, Literal, get_args

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from typica_client.alert_replies import Alert
from typica_client.stream_options import Learn as Learn
from typica_client.stream_options import Method as Method
from typica_client.stream_options import StreamOptions as StreamOptions

type Review = Literal["unreviewed", "normal", "fault"]
type BatchState = Literal["typical", "atypical", "opened", "returned", "pending"]
type FeedHealth = Literal["ok", "stale", "frozen", "blank"]
type PartVerdict = Literal["pass", "fail", "unknown"]
type EvidenceKind = Literal["surface", "layout", "color", "taught"]
type FeedbackKind = Literal["good", "defect"]
type Role = Literal["read", "ingest", "operator"]
type Space = Literal["latent", "backbone"]
type EventType = Literal[
    "opened",
    "returned",
    "atypical",
    "frozen",
    "blank",
    "stale",
    "burst",
    "object",
    "recovered",
    "reviewed",
    "merged",
    "training_failed",
]

Box = Annotated[tuple[float, float, float, float], Meta(description="Left, top, right and bottom, in 0..1")]
ImageId = Annotated[str | None, Meta(description="The sender's id, if it gave one")]
MaxSide = Annotated[int, Meta(description="The long side to which a sender may downscale this stream's frames")]
ViewIndex = Annotated[
    int | None,
    Meta(description="A camera's viewpoint, whatever the light; under `patrol`, its preset. null for a population"),
]


class Problem(Struct, frozen=True, omit_defaults=True):
    detail: str
    image: Annotated[int | None, Meta(description="Index of the image that caused the error, if one did")] = None


class Region(Struct, frozen=True):
    box: Box
    score: float
    evidence: Annotated[
        EvidenceKind | None, Meta(description="What failed the part here; null if no memory bank inspected it")
    ] = None


class Prediction(Struct, frozen=True, omit_defaults=True):
    id: ImageId
    environment: int
    probability: float
    score: Annotated[float, Meta(description="Anomaly score in that environment, to compare with `threshold`")]
    percentile: Annotated[float, Meta(description="Fraction of that environment's normal images that score lower")]
    regions: Annotated[list[Region] | None, Meta(description="Under `inspect`: highest first, if flagged")] = None
    verdict: Annotated[
        PartVerdict | None, Meta(description="Under `inspect`. Only the memory bank of a `normal` product gives `pass`")
    ] = None
    defect_type: Annotated[
        str | None, Meta(description="Under `inspect`: the label of the taught defect that a failed part resembles")
    ] = None


class BatchReply(Struct, frozen=True):
    stream: str
    batch_id: str
    count: int
    environment: int
    state: BatchState
    atypicality: Annotated[float | None, Meta(description="The threshold is 1; null while nothing is known")]
    latent_kl: Annotated[float | None, Meta(description="The CULT paper's α; null without a model or with one image")]
    model_version: int | None
    reason: Annotated[str | None, Meta(description="Why the state is not `typical`")]
    side: MaxSide
    label_warning: Annotated[str | None, Meta(description="Set if the labels disagree strongly with what was learned")]
    predictions: list[Prediction]
    view: ViewIndex = None


class CurrentEnvironment(BatchReply, frozen=True, kw_only=True):
    name: str | None
    status: Review
    learning: bool
    since: datetime
    health: FeedHealth


class JudgementReply(Struct, frozen=True):
    environment: Annotated[int | None, Meta(description="null if the images fit no known environment")]
    atypicality: float | None
    predictions: list[Prediction]


class Embeddings(Struct, frozen=True):
    """Two vectors are comparable only if their `space` and `space_version` are equal."""

    embeddings: NDArray[np.float32]
    model_version: Annotated[int | None, Meta(description="null for a backbone's vectors, which never change")]
    space: Annotated[str, Meta(extra_json_schema={"enum": list(get_args(Space.__value__))})]
    space_version: Annotated[str, Meta(description="An opaque identifier")]


class Guess(Struct, frozen=True):
    label: str
    probability: float


class Classes(Struct, frozen=True):
    labels: list[str]
    probabilities: list[float]
    known: Annotated[list[bool], Meta(description="False for an image that is unlike those of every likely class")]
    top: Annotated[list[list[Guess]] | None, Meta(description="With `?top=`, each image's likeliest labels")]


class LearnedClass(Struct, frozen=True):
    label: str
    image_count: Annotated[int, Meta(description="Includes the images that wait for the trainer")]


class LearnedClasses(Struct, frozen=True):
    classes: list[LearnedClass]


class CorrectionReply(LearnedClasses, frozen=True):
    moved_count: Annotated[
        int, Meta(description="Images that changed class. The others had already left their old one")
    ]


class FlaggedPart(Struct, frozen=True):
    id: Annotated[str, Meta(description="Its position in the stream")]
    image_id: ImageId
    time: datetime
    environment: int
    score: float
    regions: list[Region]
    defect_type: str | None = None


class FlaggedParts(Struct, frozen=True):
    parts: list[FlaggedPart]


class FeedbackEntry(Struct, frozen=True):
    id: int
    kind: Annotated[FeedbackKind, Meta(description="A part that was accepted as good, or a taught defect")]
    label: Annotated[str | None, Meta(description="The type of a taught defect; null for a good part")]
    time: Annotated[datetime, Meta(description="When the feedback was given")]
    environment: int
    image_id: ImageId


class FeedbackEntries(Struct, frozen=True):
    feedback: list[FeedbackEntry]


class Training(Struct, frozen=True):
    idle: Annotated[bool, Meta(description="No training is due for the accepted input, and its model is being served")]
    device: Annotated[str | None, Meta(description="Where the stream trains; null until a worker has been seen")]
    progress: Annotated[float | None, Meta(description="Of the running job, in 0..1")]
    lag_seconds: Annotated[float, Meta(description="How long the oldest job that is due has waited")]
    queued_images: int
    error: Annotated[str | None, Meta(description="Why the last job was discarded")]


class Status(Struct, frozen=True):
    stream: str
    image_count: int
    environment_count: int
    model_version: int | None
    training: Training


class StreamSummary(Status, frozen=True):
    uid: Annotated[str, Meta(description="Opaque. A stream that is erased and created again gets a new one")]
    revision: Annotated[int, Meta(description="Increases with each change of options, environments or pins")]
    options: StreamOptions
    side: MaxSide
    environment: Annotated[int | None, Meta(description="null, like most that follow, before the first batch")]
    name: Annotated[str | None, Meta(description="The environment's name")]
    status: Review | None
    state: BatchState | None
    health: FeedHealth | None
    burst: Annotated[bool, Meta(description="Whether a `burst` of flagged images is going on")]
    has_memory_bank: Annotated[bool, Meta(description="Whether the current environment has a memory bank")]
    reason: Annotated[str | None, Meta(description="Why it is atypical, or else what changed when this visit began")]
    last_seen: Annotated[datetime | None, Meta(description="When the latest batch arrived")]
    last_captured: Annotated[datetime | None, Meta(description="When its last image was taken")]
    atypicality: float | None
    brightness_ratio: Annotated[float | None, Meta(description="Relative to the last `normal` environment")]
    sharpness_ratio: float | None
    alerts: Annotated[list[Alert], Meta(description="Those that are firing, the most severe first")] = []
    view: ViewIndex = None


class Streams(Struct, frozen=True):
    streams: list[StreamSummary]
    role: Annotated[Role, Meta(description="Of the caller's key; `operator` unless it is an issued key")] = "operator"


class Environment(Struct, frozen=True):
    id: int
    name: str | None
    status: Review
    merged_into: int | None
    enrolled: Annotated[bool, Meta(description="Whether it was given as a set of images, which streams do not alter")]
    image_count: int
    visits: int
    first_seen: datetime
    last_seen: datetime
    learning: Annotated[bool, Meta(description="Whether its images are still collected for training")]
    learned_images: Annotated[int, Meta(description="How many the model has trained on; above 0, it has samples")]
    view: ViewIndex = None


class Environments(Struct, frozen=True):
    environments: list[Environment]


class ScoredImage(Struct, frozen=True):
    id: ImageId
    batch_id: str
    index: Annotated[int, Meta(description="In that batch, from 0")]
    score: float


class Movement(Struct, frozen=True):
    x: Annotated[float, Meta(description="To the right, as a fraction of the image's width")]
    y: Annotated[float, Meta(description="Downwards, as a fraction of its height")]
    degrees: float
    zoom: Annotated[float, Meta(description="A factor, so 1 is no zoom")]


class Event(Struct, frozen=True):
    id: int
    # A string, so that an older client can read the types that a newer server adds.
    type: Annotated[str, Meta(extra_json_schema={"enum": list(get_args(EventType.__value__))})]
    time: datetime
    began: Annotated[datetime, Meta(description="When the first image of the change was taken")]
    environment: int | None
    batch_id: str | None
    reason: str
    top_images: list[ScoredImage]
    movement: Annotated[Movement | None, Meta(description="Of a view that has `moved`")] = None
    box: Annotated[Box | None, Meta(description="Where a view is `blocked`, or where an `object` is")] = None
    picture: Annotated[bool, Meta(description="Whether `GET /events/{id}/picture` has one now")] = False
    zone: Annotated[str | None, Meta(description="Of an `object`, and of the event that resolves it")] = None


class Events(Struct, frozen=True):
    events: list[Event]
    next: Annotated[
        int | None, Meta(description="The next page's `after`, or `before` if newest first; null at the end")
    ]


class Point(Struct, frozen=True):
    batch_id: str
    time: datetime
    image_count: Annotated[int, Meta(description="Images in the stream up to this point")]
    environment: int
    state: BatchState
    atypicality: float | None
    latent_kl: float | None
    brightness_ratio: float | None
    sharpness_ratio: float | None


class Visit(Struct, frozen=True):
    environment: int
    start: Annotated[datetime, Meta(description="When its first image was taken")]
    end: Annotated[datetime, Meta(description="When the next visit began, or the latest image was taken")]


class History(Struct, frozen=True):
    points: Annotated[list[Point], Meta(description="Oldest first")]
    visits: Annotated[list[Visit], Meta(description="Those that overlap the range, oldest first")]


class AccessKey(Struct, frozen=True):
    id: str
    name: str
    role: Role
    streams: Annotated[list[str], Meta(description="Stream names, in which `*` matches any text")]
    created: datetime


class IssuedKey(AccessKey, frozen=True):
    key: Annotated[str, Meta(description="The secret. The server stores only its digest")]


class AccessKeys(Struct, frozen=True):
    keys: list[AccessKey]


class ModelVersion(Struct, frozen=True):
    version: int
    pinned: bool
    published: datetime


class ModelVersions(Struct, frozen=True):
    models: list[ModelVersion]
