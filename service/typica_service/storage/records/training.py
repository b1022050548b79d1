"""The worker's state for one stream."""

from msgspec import field

from typica_service.storage.records.base import Record
from typica_service.storage.records.streams import QueueName, QueueTotals


class EnvironmentProgress(Record, frozen=True):
    learned_count: int = field(default=0, name="learned")  # images, over all of the environment's reservoirs
    had_full_effort: bool = field(default=True, name="thorough")  # in the last job
    released_serial: int = field(default=0, name="released")  # of the last reservoir that the worker deleted
    is_settled: bool = field(default=False, name="settled")  # a full reservoir has been learned


class ModelSnapshot(Record, frozen=True):
    version: int
    published_at: float = field(name="published")


class WithheldBatches(Record, frozen=True):
    """The labelled batches of one environment that wait for its review."""

    expires_at: float = field(name="expires")
    batch_count: int = field(default=0, name="batches")
    byte_count: int = field(default=0, name="size")


class TrainingState(Record, frozen=True):
    """The part that the holder of the lease writes without conflicting with arriving batches."""

    snapshots: tuple[ModelSnapshot, ...] = ()  # oldest first
    classifier_version: int = field(default=0, name="classifier")
    progress: dict[int, EnvironmentProgress] = field(default_factory=dict)
    consumed: dict[QueueName, QueueTotals] = field(default_factory=dict)
    cult_environment: int | None = field(default=None, name="learning")  # the one that Algorithm 1 is learning
    device: str | None = None
    job_count: int = field(default=0, name="rounds")
    compute_seconds: float = field(default=0, name="seconds")
    consecutive_failures: int = field(default=0, name="failures")
    error: str | None = None
    retry_at: float = 0
    class_counts: dict[str, int] = field(default_factory=dict, name="classes")  # learned images by label
    applied_edit_count: int = field(default=0, name="edit_count")
    withheld: dict[int, WithheldBatches] = field(default_factory=dict)
