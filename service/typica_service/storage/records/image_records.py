"""What Redis stores for image records: their outbox, and the index of thumbnails."""

from typing import NamedTuple

from msgspec import field

from typica_client.replies import PartVerdict
from typica_service.storage.records.base import CompactRecord, PackedArray


class OutboxState(CompactRecord, frozen=True):
    """Totals of the entries that wait for the record database."""

    is_enabled: bool = False  # set by the API, so that a worker does not need the database's URL
    entry_count: int = 0
    image_count: int = 0
    byte_count: int = 0
    waiting_since: int = 0  # Unix seconds; not after the arrival of the oldest entry
    drained_count: int = 0  # entries that have left the outbox
    min_vector_position: int = 0  # `learn: off` has deleted the vectors of earlier images
    has_stale_vectors: bool = False  # whether the database may still hold some of those

    @property
    def has_records(self) -> bool:
        return bool(self.entry_count or self.drained_count)

    def get_wait_seconds(self, now: float) -> float:
        """Is positive also after the clock has been set back, or the entries would wait until it caught up."""
        return abs(now - self.waiting_since) if self.entry_count else 0


class OutboxEntry(CompactRecord, frozen=True):
    """The records of one batch, as columns."""

    batch_id: int
    start_position: int
    arrival_time: float
    predictions: bytes  # float32 (image_count, 2): environment and score
    capture_times: bytes = b""  # float64 (image_count,); empty if each is `arrival_time`
    image_ids: list[str] | None = None
    vector_byte_count: int = 0  # size of the batch's `VectorBatch`, if it has one
    flagged_indices: list[int] = field(default_factory=list)
    parts: list[tuple[PartVerdict, str | None]] | None = None  # under `inspect`: verdict, and JSON of `PartDetails`

    @property
    def image_count(self) -> int:
        return len(self.predictions) // 8


class VectorBatch(CompactRecord, frozen=True):
    """The vectors of some or all images of one batch. They are stored apart, so that `learn: off` can delete them."""

    space: str
    vectors: PackedArray  # float16 (N, D)
    attributes: PackedArray | None = None  # float16 (N, A)
    indices: list[int] | None = None  # in the batch; None for all


class SampledImage(NamedTuple):
    score: float
    position: int


class ThumbnailIndex(CompactRecord, frozen=True):
    """The state of the newest hash of thumbnails."""

    first_position: int = 0  # names the hash
    flagged_count: int = 0  # thumbnails of flagged images that are never evicted
    samples: dict[int, tuple[SampledImage, ...]] = field(default_factory=dict)  # by group, highest score first
