"""The parts of a stream that hold its configuration and count its input."""

from typing import Literal

from msgspec import field

from typica_service.domain.options import StreamOptions
from typica_service.storage.records.base import CompactRecord, Record

type QueueName = Literal["labelled", "unjudged"]
type BackboneVector = Literal["pooled", "unit"]  # the class token plus the mean of all tokens, or the class token alone


class StreamConfig(Record, frozen=True):
    name: str
    options: StreamOptions
    descriptor_version: str | None = field(default=None, name="descriptor")  # None until the first image
    explicit_options: frozenset[str] = field(default=frozenset(), name="chosen")  # names of those that a user set
    created_at: float = field(default=0, name="created")
    previous_levels: tuple[tuple[int, int], ...] = ()  # replaced by automatic widening, oldest first
    backbone_vector: BackboneVector = "pooled"  # what `/embed` returns; the default keeps older streams' indexes valid
    embedding_dimension: int | None = None  # of the user's `embeddings`, if the first batch had them
    class_count: int | None = None  # columns of the user's `probabilities`, from the first batch that had them

    @property
    def level_history(self) -> tuple[tuple[int, int], ...]:
        """The levels that apply to images of 9 to 16 bits, oldest first. Levels that a user has set apply alone."""
        if (levels := self.options.levels) is None:
            return ()
        return (levels,) if "levels" in self.explicit_options else (*self.previous_levels, levels)


class QueueTotals(Record, frozen=True):
    """Running totals of the batches that have entered, or left, a queue."""

    batch_count: int = field(default=0, name="batches")
    image_count: int = field(default=0, name="images")
    byte_count: int = field(default=0, name="size")
    time: float = 0  # when the last of those batches arrived


class IngestState(CompactRecord, frozen=True):
    """Totals of the accepted batches."""

    batch_count: int = 0
    image_count: int = 0
    last_arrival_time: float = 0
    arrival_intervals: tuple[int, ...] = ()  # seconds before each of the latest batches; tells slow feeds from dead
    is_stale: bool = False  # whether a `stale` event has reported the current gap
    enqueued: dict[QueueName, QueueTotals] = field(default_factory=dict)
    non_empty_since: dict[QueueName, float] = field(default_factory=dict)
    cached_frame_count: int = 0


class Generation(CompactRecord, frozen=True):
    serial: int = 0
    created_at: float = 0
    byte_count: int = 0
    image_count: int = 0


class Generations(CompactRecord, frozen=True):
    """The current generation of each `GenerationalMap`."""

    by_map_name: dict[str, Generation] = field(default_factory=dict)


class KeyExpiries(Record, frozen=True):
    """When each key that holds images expires. Reservoirs and withheld batches record their own expiry."""

    by_key: dict[str, float] = field(default_factory=dict, name="at")


class PinnedVersions(Record, frozen=True):
    versions: frozenset[int] = frozenset()
