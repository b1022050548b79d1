"""A stream's reference sets, the content vectors of its sampled images, and its latest drift check."""

from msgspec import field

from typica_service.storage.records.base import CompactRecord, Record


class ReferenceImage(CompactRecord, frozen=True):
    vector: bytes  # float16, in the space of the stream's records
    attributes: bytes  # float16
    label: int  # a column index of the probabilities, or -1


class ReferenceSet(Record, frozen=True):
    """A uniform sample of an enrolled environment: the images with the lowest digests."""

    space: str
    digests: tuple[int, ...]  # ascending
    updated_at: float
    has_pending_images: bool = False  # that wait for the content backbone


class References(Record, frozen=True):
    by_environment: dict[int, ReferenceSet] = field(default_factory=dict)
    backbone_version: str | None = None  # that computed every stored content vector


class ContentVector(CompactRecord, frozen=True):
    position: int
    arrival_time: float
    vector: bytes  # float16


class DriftCheck(Record, frozen=True):
    count: int = 0  # of the checks in the stream's life, which decides the next one's significance level
    environment: int | None = None  # the option `expect`
    start_position: int = 0  # of the first image since `expect` was set
    end_position: int = 0  # the stream's image count at the latest check
    time: float = 0
    p_value: float | None = None
    reference_accuracy: float | None = None
    estimated_accuracy: float | None = None
