"""A stream's latest verdict and its history. Times are capture times, and environment ids ignore merges."""

from msgspec import field

from typica_models.verdict import Health, State
from typica_service.storage.records.base import CompactRecord, Record


class LatestVerdict(CompactRecord, frozen=True):
    batch_id: int = 0  # 0 before the first verdict
    environment: int = 0
    state: State = "typical"
    visit_start_time: float = 0  # a switch between merged environments does not start a visit
    capture_time: float = 0  # of the last image
    health: Health = "ok"
    atypicality: float | None = None
    latent_kl: float | None = None
    brightness_ratio: float | None = None
    sharpness_ratio: float | None = None
    outlier_count: int = 0
    atypical_image_count: int = 0
    visit_reason: str = ""  # what changed when this visit started
    atypical_run_length: int = 0  # images since the last batch that was not atypical
    atypical_since: float = 0
    atypical_reason: str = ""
    unopened_cause: str | None = None  # main cause of a current change for which `max_environments` left no room


class EventCounts(Record, frozen=True):
    by_type: dict[str, int] = field(default_factory=dict)

    @property
    def total(self) -> int:
        """Also the id of the latest event."""
        return sum(self.by_type.values())


class BurstState(CompactRecord, frozen=True):
    flag_bits: int = 0  # one bit for each of the latest images, set if it was flagged; bit 0 is the latest
    is_active: bool = False


class Visit(CompactRecord, frozen=True):
    position: int  # of its first image
    start_time: float
    environment: int
    batch_id: int  # of the batch that confirmed it


class ChartPoint(CompactRecord, frozen=True):
    batch_id: int
    time: float
    image_count: int  # in the stream, up to this point
    environment: int
    state: State
    atypicality: float | None = None
    brightness_ratio: float | None = None
    sharpness_ratio: float | None = None
    latent_kl: float | None = None


class ChartState(CompactRecord, frozen=True):
    """The time range of a stream's chart, and the interval of each tier that points are being added to."""

    first_time: float = 0
    last_time: float = 0
    open_intervals: tuple[tuple[int, float], ...] = ()  # for each tier: the interval's index and its peak atypicality
