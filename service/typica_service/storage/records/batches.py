"""What is stored of a batch."""

import numpy as np
from msgspec import field
from numpy.typing import NDArray

from typica_client.replies import BatchState, PartVerdict
from typica_service.storage.records.base import CompactRecord, PackedArray, Record
from typica_service.storage.records.inspection import ScoredBoxes


class StoredBatch(Record, frozen=True):
    """An accepted batch, for as long as its images may be needed."""

    id: int
    start_position: int = field(name="start")  # of its first image in the stream
    image_count: int = field(name="count")
    arrival_time: float = field(name="time")
    image_ids: list[str] | None = field(default=None, name="ids")
    pixels: PackedArray | None = None  # at the working size
    labels: list[str] | None = None
    features: PackedArray | None = None  # from a pretrained backbone
    capture_times: PackedArray | None = field(default=None, name="times")  # if the sender gave them
    old_labels: list[str] | None = None  # set for a correction, which has no `id` or `start_position`
    edit_count: int = 0  # class edits that preceded it
    label_warning: str | None = None

    @property
    def end_position(self) -> int:
        return self.start_position + self.image_count

    def get_capture_times(self) -> NDArray[np.float64]:
        if self.capture_times is None:
            return np.full(self.image_count, self.arrival_time)
        return self.capture_times.to_numpy()


class StoredReply(CompactRecord, frozen=True):
    """The reply to a batch. It outlives the pixels, so that events can give the time and the id of its images."""

    batch_id: int
    start_position: int  # of its first image in the stream
    image_count: int
    capture_times: bytes  # float64: one for each image, or one for all
    environment: int
    state: BatchState
    predictions: bytes = b""  # float32 (4, image_count), in the order of the fields of `Predictions`
    atypicality: float | None = None
    latent_kl: float | None = None
    model_version: int | None = None
    image_ids: list[str] | None = None
    reason: str | None = None
    label_warning: str | None = None
    regions: list[ScoredBoxes] | None = None  # under `inspect`
    verdicts: list[PartVerdict] | None = None  # under `inspect`; None in a reply that predates verdicts
    defect_types: list[str | None] | None = None  # None if no image has one
    view: int | None = None

    @property
    def end_position(self) -> int:
        return self.start_position + self.image_count

    def get_capture_times(self) -> NDArray[np.float64]:
        times = np.frombuffer(self.capture_times)
        return times if len(times) == self.image_count else times.repeat(self.image_count)


class Receipt(Record, frozen=True, omit_defaults=True):
    """The request that an idempotency key was used for."""

    fingerprint: bytes  # of the request's content
    batch_id: int = field(name="batch")  # the stream's latest batch after the request
    reply: bytes = b""  # JSON, if the request was not a batch
