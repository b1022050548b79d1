"""The Prometheus metrics of streams and of the server.

They are read from Redis at each scrape, so every API process gives the same values.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from typica_client.alert_replies import ALERT_KINDS
from typica_client.replies import EventType, FeedHealth, Review
from typica_service.api.context import AppContext
from typica_service.api.permissions import PermittedStreams
from typica_service.features.alerts.kinds import get_severity
from typica_service.features.alerts.silences import is_silenced
from typica_service.features.timeline.staleness import get_feed_health
from typica_service.features.training.jobs import compute_lag
from typica_service.storage import presence
from typica_service.storage.records.alerts import SilenceRecord
from typica_service.storage.repositories.queues import QUEUE_NAMES
from typica_service.storage.silences import read_silences
from typica_service.storage.stream import Stream

# Name → help text, and the label that it has besides `stream`. Names that end in `_total` are counters.
STREAM_METRICS: dict[str, tuple[str, str | None]] = {
    "typica_atypicality": ("Atypicality after the latest batch; the threshold is 1", None),
    "typica_latent_kl": ("The CULT paper's alpha for the latest batch", None),
    "typica_environment": ("Index of the environment that the stream is in", None),
    "typica_environment_status": ("1 for the status of the environment that the stream is in", "status"),
    "typica_environments": ("Environments opened", None),
    "typica_feed_health": ("1 for the feed's health", "health"),
    "typica_cause": ("1 for each fault of the view with which the current visit began", "cause"),
    "typica_brightness_ratio": ("Brightness against the last normal environment", None),
    "typica_sharpness_ratio": ("Sharpness against the last normal environment", None),
    "typica_drift_p_value": ("Of the latest drift check against `expect`", None),
    "typica_estimated_accuracy": ("Of the user's model at that check, estimated without labels", None),
    "typica_reference_accuracy": ("Of the user's model on the reference", None),
    "typica_images_total": ("Images accepted", None),
    "typica_batches_total": ("Batches accepted", None),
    "typica_outliers_total": ("Images that scored at or over the stream's threshold", None),
    "typica_atypical_images_total": ("Images in batches that were atypical", None),
    "typica_events_total": ("Events", "type"),
    "typica_last_batch_timestamp_seconds": ("When the latest batch arrived", None),
    "typica_model_version": ("Version of the latest model", None),
    "typica_training_lag_seconds": ("How long the oldest training job that is due has waited", None),
    "typica_training_rounds_total": ("Training jobs published", None),
    "typica_training_seconds_total": ("Time spent in those jobs", None),
    "typica_queue_images": ("Images that wait for a worker", "queue"),
    "typica_queue_bytes": ("Size of those images", "queue"),
    "typica_reservoir_images": ("Images stored for training", None),
    "typica_record_backlog_images": ("Images whose records wait for the record database", None),
    "typica_record_backlog_bytes": ("Size of those records", None),
    "typica_record_backlog_seconds": ("How long the oldest of them has waited", None),
}
REPORTED_CAUSES = ("moved", "blocked", "softer", "infrared")

type MetricValue = float | dict[str, int] | None  # a dict has one sample for each value of the metric's label


async def render_metrics(context: AppContext, permitted: PermittedStreams) -> bytes:
    streams, registry = await permitted.list_streams(), CollectorRegistry()
    registry.register(_StreamCollector(context, streams))
    registry.register(_AlertCollector(streams, await read_silences(context.connection)))
    if permitted.patterns.matches_all:  # these show the activity of every stream
        workers = await presence.list_workers(context.connection)
        registry.register(_ServerCollector(context, streams, len(workers), await context.purger.get_overdue_seconds()))
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return await asyncio.to_thread(generate_latest, registry)


class _ServerCollector(Collector):
    def __init__(
        self, context: AppContext, streams: Sequence[Stream], worker_count: int, overdue_seconds: float
    ) -> None:
        self._context, self._streams = context, streams
        self._worker_count, self._overdue_seconds = worker_count, overdue_seconds

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("typica_workers", "Workers that are connected", self._worker_count)
        yield GaugeMetricFamily(
            "typica_purge_overdue_seconds",
            "How long deleted images have been due to leave the disk",
            self._overdue_seconds,
        )
        yield self._collect_receiver_failures()

    def _collect_receiver_failures(self) -> Metric:
        family = GaugeMetricFamily(
            "typica_receiver_failures",
            "Consecutive failed attempts to send a notification that is still waiting",
            labels=["receiver", "service"],
        )
        for sender in self._context.senders:
            labels = [str(sender.receiver.number), sender.receiver.service_name]
            family.add_metric(labels, sender.count_failures(self._streams))
        return family


class _AlertCollector(Collector):
    def __init__(self, streams: Sequence[Stream], silences: Sequence[SilenceRecord]) -> None:
        self._streams, self._silences = streams, silences

    def collect(self) -> Iterator[Metric]:
        labels, now = ["stream", "kind", "severity", "silenced"], time.time()
        family = GaugeMetricFamily("typica_alert", "1 for each kind of alert that is firing", labels=labels)
        for stream in self._streams:
            for kind in ALERT_KINDS:
                alert = stream.alerts.firing.get(kind)
                if severity := alert.severity if alert else get_severity(stream.options, kind, 0):
                    silenced = alert is not None and is_silenced(self._silences, stream.name, kind, now)
                    family.add_metric([stream.name, kind, severity, str(silenced).lower()], alert is not None)
        yield family


class _StreamCollector(Collector):
    def __init__(self, context: AppContext, streams: Sequence[Stream]) -> None:
        self._context, self._streams = context, streams

    def collect(self) -> Iterator[Metric]:
        now = time.time()
        values_by_stream = {stream.name: self._get_stream_values(stream, now) for stream in self._streams}
        for name, (help_text, label) in STREAM_METRICS.items():
            family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = family_type(name, help_text, labels=["stream", label] if label else ["stream"])
            for stream_name, values in values_by_stream.items():
                if isinstance(value := values[name], dict):
                    for label_value, number in value.items():
                        family.add_metric([stream_name, label_value], number)
                elif value is not None:
                    family.add_metric([stream_name], value)
            yield family

    def _get_stream_values(self, stream: Stream, now: float) -> dict[str, MetricValue]:
        latest, training, environment = stream.latest, stream.training, stream.get_current_environment()
        status = None if environment is None else stream.get_status(environment)
        health, event_counts = get_feed_health(stream, now), stream.event_counts.by_type
        return {
            "typica_atypicality": latest.atypicality,
            "typica_latent_kl": latest.latent_kl,
            "typica_environment": environment,
            "typica_environment_status": {value: value == status for value in get_args(Review.__value__)},
            "typica_environments": len(stream.environments),
            "typica_feed_health": {value: value == health for value in get_args(FeedHealth.__value__)},
            "typica_cause": {cause: cause in latest.visit_reason.split(", ") for cause in REPORTED_CAUSES},
            "typica_brightness_ratio": latest.brightness_ratio,
            "typica_sharpness_ratio": latest.sharpness_ratio,
            "typica_drift_p_value": stream.drift_check.p_value,
            "typica_estimated_accuracy": stream.drift_check.estimated_accuracy,
            "typica_reference_accuracy": stream.drift_check.reference_accuracy,
            "typica_images_total": stream.ingest.image_count,
            "typica_batches_total": stream.ingest.batch_count,
            "typica_outliers_total": latest.outlier_count,
            "typica_atypical_images_total": latest.atypical_image_count,
            "typica_events_total": {type: event_counts.get(type, 0) for type in get_args(EventType.__value__)},
            "typica_last_batch_timestamp_seconds": stream.ingest.last_arrival_time or None,
            "typica_model_version": stream.model_version,
            "typica_training_lag_seconds": compute_lag(
                self._context.get_pipeline(stream).schedule_jobs(stream, now), now
            ),
            "typica_training_rounds_total": training.job_count,
            "typica_training_seconds_total": training.compute_seconds,
            "typica_queue_images": {name: stream.get_backlog(name).image_count for name in QUEUE_NAMES},
            "typica_queue_bytes": {name: stream.get_backlog(name).byte_count for name in QUEUE_NAMES},
            "typica_reservoir_images": sum(reservoir.image_count for reservoir in stream.list_reservoirs(now)),
            "typica_record_backlog_images": stream.record_outbox.image_count,
            "typica_record_backlog_bytes": stream.record_outbox.byte_count,
            "typica_record_backlog_seconds": stream.record_outbox.get_wait_seconds(now),
        }
