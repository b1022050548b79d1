"""The stored state of inspection: memory banks, their training samples, flagged parts, and users' feedback."""

from msgspec import field

from typica_client.replies import EvidenceKind, FeedbackKind
from typica_service.storage.records.base import CompactRecord, Record


class ScoredBox(CompactRecord, frozen=True):
    box: tuple[float, float, float, float]
    score: float
    evidence: EvidenceKind | None = None


type ScoredBoxes = list[ScoredBox]
"""Highest score first."""


class Sample(CompactRecord, frozen=True):
    """One training image of a memory bank."""

    digest: bytes  # of its PNG, and its field in the hash
    byte_count: int
    position: int | None = None  # in the stream; None if a user supplied it
    is_vouched: bool = False  # a user has confirmed that it is good, so the bank must pass it
    is_outlier: bool = False  # against the memory bank that existed when it arrived


class SampleSet(Record, frozen=True):
    """The stored training images of one environment's memory bank."""

    created_at: float = field(name="started")
    samples: tuple[Sample, ...] = field(default=(), name="entries")
    updated_at: float = field(default=0, name="time")
    edit_count: int = field(default=0, name="edits")
    learned_edit_count: int = field(default=0, name="learned")  # edits that the published bank reflects
    waiting_since: float = 0  # time of the oldest edit that it does not


class BankMetadata(Record, frozen=True):
    serial: int  # unique in its stream
    backbone_version: str = field(name="backbone")
    image_count: int = field(name="images")
    sample_set_created_at: float | None = field(name="source")  # identifies the set that can rebuild it, if one can


class InspectionState(Record, frozen=True):
    sample_sets: dict[int, SampleSet] = field(default_factory=dict, name="samples")
    banks: dict[int, BankMetadata] = field(default_factory=dict, name="memories")
    last_bank_serial: int = field(default=0, name="published")
    outlier_bits: int = 0  # one for each of the latest candidates for training; bit 0 is the latest


class FlaggedPart(CompactRecord, frozen=True):
    position: int
    image_id: str | None
    capture_time: float
    environment: int
    score: float
    regions: ScoredBoxes
    expires_at: float  # of its image; also names the hash that holds it
    is_accepted: bool = False  # a user has marked it as good
    defect_type: str | None = None


class FlaggedParts(Record, frozen=True):
    parts: tuple[FlaggedPart, ...] = ()  # oldest first


class FeedbackEntry(CompactRecord, frozen=True):
    """One image that a user accepted as good or taught as a defect. Its patch features are stored under its `id`."""

    id: int
    kind: FeedbackKind
    environment: int
    time: float
    digest: bytes  # of the image's PNG at the inspected size
    byte_count: int  # of its patch features
    label: str | None = None
    image_id: str | None = None
    position: int | None = None  # in the stream, if it was a flagged part


class FeedbackState(Record, frozen=True):
    entries: tuple[FeedbackEntry, ...] = ()  # oldest first
    last_id: int = 0  # ids are never reused
