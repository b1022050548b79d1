"""Environments, and their reservoirs of training images."""

from msgspec import field

from typica_client.replies import Review
from typica_service.storage.records.base import CompactRecord, Record


class Reservoir(Record, frozen=True):
    """The images of one environment that are stored until the worker has trained on them."""

    serial: int
    created_at: float = field(name="started")
    expires_at: float = field(name="expires")
    updated_at: float = field(name="time")
    prior_count: int = field(name="before")  # images that the model had learned when this reservoir was created
    capacity: int  # the environment is settled once `total_count` reaches this
    image_count: int = field(default=0, name="count")
    chunk_count: int = field(default=0, name="runs")
    byte_count: int = field(default=0, name="size")
    due_since: float = field(default=0, name="ripe_at")  # when it grew enough to be worth a training job
    due_at_learned_count: int | None = field(default=None, name="ripe_for")  # the images learned at `due_since`

    @property
    def total_count(self) -> int:
        return self.prior_count + self.image_count

    @property
    def is_full(self) -> bool:
        return self.total_count >= self.capacity


class SuppressedSwitch(Record, frozen=True):
    """A switch between two merged environments. It produced no event, and produces one if the merge is undone."""

    origin: int
    start_time: float = field(name="began")
    batch_id: int = field(name="batch")
    reason: str


class Environment(CompactRecord, frozen=True):
    id: int
    first_seen: float
    last_seen: float
    status: Review
    name: str | None = None
    merged_into: int | None = None
    image_count: int = 0
    visit_count: int = 0
    reservoir: Reservoir | None = None
    suppressed_switch: SuppressedSwitch | None = None  # the latest one into this environment
    is_enrolled: bool = False
