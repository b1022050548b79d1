"""A stream's alerts, the notices about them, and the progress of each receiver through those notices."""

from msgspec import field

from typica_client.alert_replies import AlertKind, DailyPeriod, Severity
from typica_service.storage.records.base import CompactRecord, Record


class Condition(CompactRecord, frozen=True):
    """One source's finding that something is wrong."""

    kind: AlertKind
    start_time: float  # capture time
    environment: int | None = None
    event_id: int | None = None
    detail: str = ""


class AlertRecord(CompactRecord, frozen=True):
    id: int
    kind: AlertKind
    severity: Severity
    start_time: float  # capture time
    environment: int | None = None
    event_id: int | None = None
    detail: str = ""
    notified_severity: Severity | None = None  # of the latest notice about it
    end_time: float | None = None  # capture time
    resolved_at: float | None = None  # the server's time


class AlertState(Record, frozen=True):
    """An alert fires while any of `conditions` has its kind, unless the `alerts` option turns that kind off."""

    conditions: dict[str, Condition] = field(default_factory=dict)  # by source
    firing: dict[AlertKind, AlertRecord] = field(default_factory=dict)
    last_id: int = 0


class ViewTraits(CompactRecord, frozen=True):
    """What an environment shows. A view has the id of the first environment that showed it."""

    view: int | None  # None if too few edges are visible to identify it
    kind: AlertKind = "conditions"  # of the alert that fires while the environment is unreviewed
    inherited_from: int | None = None  # the environment in which its fault began, if that is another
    is_camera: bool = True  # False for a population


class ViewState(Record, frozen=True):
    traits: dict[int, ViewTraits] = field(default_factory=dict)  # by environment
    home_view: int | None = None  # None before the first verdict
    current_view: int = 0  # the latest that could be identified
    fault_environment: int | None = None  # whose occlusion or defocus lasts
    environment: int = 0  # in an entry of `presets`: the one that the preset is in
    presets: dict[int, ViewState] = field(default_factory=dict)  # under `patrol`, in place of the fields above
    preset_by_environment: dict[int, int] = field(default_factory=dict)
    patrol_serial: int = 0  # counts the changes of `patrol`, each of which discards the presets


class RecoveryRun(CompactRecord, frozen=True):
    """The consecutive typical images of a stream that has deviated from its expected environment."""

    image_count: int = 0
    start_time: float = 0


class Notice(CompactRecord, frozen=True):
    """An alert as it was when it started, became more severe, or was resolved."""

    alert: AlertRecord
    raised_at: float  # the server's time
    serial: int = 0  # from 1, once it is released

    @property
    def is_resolution(self) -> bool:
        return self.alert.end_time is not None

    @property
    def topic(self) -> str:
        """Notices with one topic are repeats of each other."""
        return f"{self.alert.kind} {'resolved' if self.is_resolution else 'firing'}"


class Outbox(Record, frozen=True):
    notices: tuple[Notice, ...] = ()  # the latest that were released to the receivers, oldest first
    held: tuple[Notice, ...] = ()  # not yet checked against the silences, or covered by one


class CaptureLag(CompactRecord, frozen=True):
    """The delay from capture to arrival, and the arrival time since which it has been steady. Zero if it is short."""

    seconds: float = 0
    since: float = 0


class SilenceRecord(Record, frozen=True):
    id: str
    streams: list[str]  # patterns
    kinds: list[AlertKind] | None
    comment: str
    start_time: float  # the server's time, like `end_time`
    end_time: float | None
    daily: DailyPeriod | None


class Backlog(CompactRecord, frozen=True):
    """The targets of a receiver's URL that have missed notices which its other targets accepted."""

    serial: int  # of the last notice that every target has accepted
    accepted_targets: frozenset[str] = frozenset()  # digests
    failed_targets: frozenset[str] = frozenset()
    not_before: float = 0  # time of the next retry
    failures: int = 0  # consecutive


class Delivery(CompactRecord, frozen=True):
    serial: int = 0  # of the last notice that the receiver has accepted
    recent_topics: tuple[tuple[float, str], ...] = ()  # the time and topic of its recent messages
    not_before: float = 0  # the end of a sender's lease, or the time of the next retry
    failures: int = 0  # consecutive attempts that no target accepted
    backlog: Backlog | None = None

    @property
    def failure_count(self) -> int:
        """Consecutive failed attempts at any target."""
        return max(self.failures, self.backlog.failures if self.backlog else 0)


class Deliveries(Record, frozen=True):
    by_receiver: dict[str, Delivery] = field(default_factory=dict)
