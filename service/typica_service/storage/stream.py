"""A stream at one version. It is stored in named parts, so that a commit or a reload transfers only what changed."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, TypedDict

import msgspec

from typica_client.replies import Review
from typica_models.detection import Tracker
from typica_service.domain.errors import GoneError, NotFoundError
from typica_service.domain.options import StreamOptions
from typica_service.domain.structs import replace
from typica_service.storage.keys import StreamKeys
from typica_service.storage.records.alerts import AlertState, CaptureLag, Deliveries, Outbox, RecoveryRun, ViewState
from typica_service.storage.records.base import Record
from typica_service.storage.records.drift import DriftCheck, References
from typica_service.storage.records.environments import Environment, Reservoir
from typica_service.storage.records.image_records import OutboxState, ThumbnailIndex
from typica_service.storage.records.inspection import FeedbackState, FlaggedParts, InspectionState
from typica_service.storage.records.labels import ClassEdit, LabelState
from typica_service.storage.records.objects import ObjectState
from typica_service.storage.records.pictures import EventImageIndex
from typica_service.storage.records.streams import (
    Generations,
    IngestState,
    KeyExpiries,
    PinnedVersions,
    QueueName,
    QueueTotals,
    StreamConfig,
)
from typica_service.storage.records.timeline import BurstState, ChartState, EventCounts, LatestVerdict
from typica_service.storage.records.training import EnvironmentProgress, TrainingState

ENVIRONMENT_PREFIX = "environment/"
TRACKER_PREFIX = "tracker/"
EMPTY_TOTALS = QueueTotals()


class Stream(msgspec.Struct, frozen=True):
    """Each field that holds a `Record` is one part, stored under the field's `name`."""

    uid: str
    keys: StreamKeys
    config: StreamConfig = msgspec.field(name="setup")
    version: int = 0  # incremented by every commit that writes a part
    revision: int = 0  # incremented by every change that a user makes, which a running job must then check
    ingest: IngestState = msgspec.field(default=IngestState(), name="intake")
    labels: LabelState = LabelState()
    generations: Generations = Generations()
    expiries: KeyExpiries = KeyExpiries()
    chart: ChartState = msgspec.field(default=ChartState(), name="peaks")
    latest: LatestVerdict = LatestVerdict()
    event_counts: EventCounts = msgspec.field(default=EventCounts(), name="events")
    training: TrainingState = TrainingState()
    pins: PinnedVersions = PinnedVersions()
    event_images: EventImageIndex = msgspec.field(default=EventImageIndex(), name="album")
    alerts: AlertState = AlertState()
    views: ViewState = ViewState()
    recovery_run: RecoveryRun = RecoveryRun()
    outbox: Outbox = Outbox()
    deliveries: Deliveries = Deliveries()
    lag: CaptureLag = CaptureLag()
    burst: BurstState = msgspec.field(default=BurstState(), name="flags")
    inspection: InspectionState = InspectionState()
    flagged: FlaggedParts = FlaggedParts()
    feedback: FeedbackState = FeedbackState()
    record_outbox: OutboxState = msgspec.field(default=OutboxState(), name="records")
    thumbnails: ThumbnailIndex = ThumbnailIndex()
    references: References = References()
    drift_check: DriftCheck = DriftCheck()
    objects: ObjectState = ObjectState()
    environments: Mapping[int, Environment] = {}
    tracker: Tracker | None = None  # large, so it is loaded only on request
    tracker_version: int = 0
    tracker_part_names: frozenset[str] = frozenset()  # as stored, so that a reload can tell which were deleted

    @classmethod
    def create_empty(cls, name: str, uid: str, options: StreamOptions | None = None) -> Self:
        return cls(uid, StreamKeys(uid), StreamConfig(name, options or StreamOptions()))

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def options(self) -> StreamOptions:
        return self.config.options

    @property
    def model_version(self) -> int | None:
        return self.training.snapshots[-1].version if self.training.snapshots else None

    def resolve_model_version(self, version: int | None) -> int:
        """Returns `version`, or the latest if it is None. Raises if that version cannot be served."""
        latest = self.model_version or 0
        if not 1 <= (version := latest if version is None else version) <= latest:
            raise NotFoundError(f"there is no model version {version}; the latest is {latest or 'yet to be trained'}")
        if all(snapshot.version != version for snapshot in self.training.snapshots):
            raise GoneError(f"model version {version} is no longer stored; pin a version to keep it")
        return version

    def get_environment(self, environment: int) -> Environment:
        if environment not in self.environments:
            raise NotFoundError(f"stream {self.name!r} has no environment {environment}")
        return self.environments[environment]

    def resolve_alias(self, environment: int) -> int:
        """Follows merges, and returns the id under which `environment` is reported."""
        while (target := self.environments[environment].merged_into) is not None:
            environment = target
        return environment

    def get_aliases(self) -> dict[int, int]:
        merged_ids = (id for id, environment in self.environments.items() if environment.merged_into is not None)
        return {id: self.resolve_alias(id) for id in merged_ids}

    def get_current_environment(self) -> int | None:
        """Returns the reported id of the latest verdict's environment, or None before the first verdict."""
        return self.resolve_alias(self.latest.environment) if self.latest.batch_id else None

    def get_status(self, environment: int) -> Review:
        return self.environments[self.resolve_alias(environment)].status

    def is_trainable(self, environment: int) -> bool:
        status = self.get_status(environment)
        return {"auto": status != "fault", "approved": status == "normal", "off": False}[self.options.learn]

    def get_progress(self, environment: int) -> EnvironmentProgress:
        return self.training.progress.get(environment) or EnvironmentProgress()

    def get_reservoir(self, environment: int, now: float) -> Reservoir | None:
        """Returns None if the environment has no reservoir, or it has expired, or the worker has deleted it."""
        reservoir = self.environments[environment].reservoir
        if reservoir is None or reservoir.expires_at <= now:
            return None
        return reservoir if reservoir.serial > self.get_progress(environment).released_serial else None

    def list_reservoirs(self, now: float) -> list[Reservoir]:
        return [reservoir for id in self.environments if (reservoir := self.get_reservoir(id, now))]

    def is_key_retained(self, key: str, now: float) -> bool:
        """Returns whether `key` is registered with `storage.retention`, and has not expired."""
        return self.expiries.by_key.get(key, 0) > now

    def get_backlog(self, queue_name: QueueName) -> QueueTotals:
        """Returns the totals of what is queued. Its `time` is the oldest batch's arrival, or a little earlier."""
        enqueued = self.ingest.enqueued.get(queue_name, EMPTY_TOTALS)
        consumed = self.training.consumed.get(queue_name, EMPTY_TOTALS)
        return QueueTotals(
            enqueued.batch_count - consumed.batch_count,
            enqueued.image_count - consumed.image_count,
            enqueued.byte_count - consumed.byte_count,
            max(self.ingest.non_empty_since.get(queue_name, 0), consumed.time),
        )

    def get_pending_class_edits(self) -> tuple[ClassEdit, ...]:
        return tuple(edit for edit in self.labels.edits if edit.serial > self.training.applied_edit_count)

    def get_current_labels(self) -> LabelState:
        """Images can leave the queue without being learned, so the worker's counts apply whenever it is empty."""
        counts, edits = self.labels.counts, self.get_pending_class_edits()
        if not self.get_backlog("labelled").batch_count:
            counts = self.training.class_counts
            for edit in edits:
                counts = edit.apply_to(counts)
        return replace(self.labels, counts=counts, edits=edits)

    def serialize_changes(self, previous: Self) -> dict[str, bytes]:
        """Returns the parts that differ from `previous`, by stored name. An empty value means a deleted part.

        Records are immutable, so they are compared by identity.
        """
        parts = {
            stored_name: record.to_bytes()
            for attribute, stored_name, _ in _PARTS
            if (record := getattr(self, attribute)) is not getattr(previous, attribute)
        }
        if self.environments is not previous.environments:
            for id, environment in self.environments.items():
                if environment is not previous.environments.get(id):
                    parts[f"{ENVIRONMENT_PREFIX}{id}"] = environment.to_bytes()
        if self.tracker is not None and previous.tracker is not None:
            parts |= {
                TRACKER_PREFIX + name: data for name, data in self.tracker.encode_changes(previous.tracker).items()
            }
        return parts

    def with_committed_version(self, version: int, written_names: Iterable[str], deleted_names: Iterable[str]) -> Self:
        if self.tracker is None or self.tracker_version != self.version:
            return replace(self, version=version)
        names = self.tracker_part_names.union(name for name in written_names if name.startswith(TRACKER_PREFIX))
        return replace(
            self, version=version, tracker_version=version, tracker_part_names=names.difference(deleted_names)
        )

    def with_parts(self, parts: Mapping[str, bytes]) -> Self:
        """Returns a copy with the stored `parts` applied, except those of the tracker."""
        changes: dict[str, Any] = {
            attribute: record_type.from_bytes(parts[stored_name])
            for attribute, stored_name, record_type in _PARTS
            if stored_name in parts
        }
        if changed := [
            Environment.from_bytes(data) for name, data in parts.items() if name.startswith(ENVIRONMENT_PREFIX)
        ]:
            changes["environments"] = {**self.environments, **{environment.id: environment for environment in changed}}
        return replace(self, **changes)


_PARTS: list[tuple[str, str, type[Record]]] = [
    (field.name, field.encode_name, field.type)
    for field in msgspec.structs.fields(Stream)
    if isinstance(field.type, type) and issubclass(field.type, Record)
]


class StreamChanges(TypedDict, total=False):
    """The fields of `Stream` that `Transaction.update_parts` may replace."""

    config: StreamConfig
    ingest: IngestState
    labels: LabelState
    generations: Generations
    expiries: KeyExpiries
    chart: ChartState
    latest: LatestVerdict
    event_counts: EventCounts
    training: TrainingState
    pins: PinnedVersions
    event_images: EventImageIndex
    alerts: AlertState
    views: ViewState
    recovery_run: RecoveryRun
    outbox: Outbox
    deliveries: Deliveries
    lag: CaptureLag
    burst: BurstState
    inspection: InspectionState
    flagged: FlaggedParts
    feedback: FeedbackState
    record_outbox: OutboxState
    thumbnails: ThumbnailIndex
    references: References
    drift_check: DriftCheck
    objects: ObjectState
    tracker: Tracker
