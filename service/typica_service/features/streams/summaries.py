"""The status and the summary of each stream."""

import time
from collections.abc import Callable, Sequence

import msgspec

from typica_client.alert_replies import Alert
from typica_client.replies import Status, StreamSummary, Training
from typica_service.domain.options import StreamOptions
from typica_service.domain.timestamps import to_datetime
from typica_service.features.alerts.frame_views import get_current_view_index
from typica_service.features.alerts.queries import describe_firing_alerts
from typica_service.features.pipeline import StreamPipeline
from typica_service.features.timeline.staleness import get_feed_health
from typica_service.features.training.jobs import compute_lag
from typica_service.storage import presence
from typica_service.storage.connection import RedisConnection
from typica_service.storage.lease import read_job_progress
from typica_service.storage.repositories.queues import QUEUE_NAMES
from typica_service.storage.silences import read_silences
from typica_service.storage.stream import Stream

type PipelineGetter = Callable[[StreamOptions], StreamPipeline]


async def read_statuses(
    connection: RedisConnection, get_pipeline: PipelineGetter, streams: Sequence[Stream]
) -> list[Status]:
    now, workers = time.time(), await presence.list_workers(connection)
    jobs = {stream.uid: get_pipeline(stream.options).schedule_jobs(stream, now) for stream in streams}
    progress = await read_job_progress(connection, [stream for stream in streams if jobs[stream.uid]])
    return [
        Status(
            stream=stream.name,
            image_count=stream.ingest.image_count,
            environment_count=len(stream.environments),
            model_version=stream.model_version,
            training=Training(
                idle=not jobs[stream.uid],
                device=stream.training.device or (workers[0].device if workers else None),
                progress=progress.get(stream.uid),
                lag_seconds=compute_lag(jobs[stream.uid], now),
                queued_images=max(stream.get_backlog(name).image_count for name in QUEUE_NAMES),
                error=stream.training.error,
            ),
        )
        for stream in streams
    ]


async def read_summaries(
    connection: RedisConnection, get_pipeline: PipelineGetter, streams: Sequence[Stream]
) -> list[StreamSummary]:
    statuses, now = await read_statuses(connection, get_pipeline, streams), time.time()
    silences = await read_silences(connection) if any(stream.alerts.firing for stream in streams) else []
    return [
        _build_summary(stream, get_pipeline(stream.options), status, describe_firing_alerts(stream, silences, now), now)
        for stream, status in zip(streams, statuses, strict=True)
    ]


def _build_summary(
    stream: Stream, pipeline: StreamPipeline, status: Status, alerts: list[Alert], now: float
) -> StreamSummary:
    latest, environment = stream.latest, stream.get_current_environment()
    record = None if environment is None else stream.environments[environment]
    has_batches = stream.ingest.batch_count > 0
    return StreamSummary(
        **msgspec.structs.asdict(status),
        uid=stream.uid,
        revision=stream.revision,
        options=stream.options,
        side=pipeline.extractor.max_side,
        environment=environment,
        name=record.name if record else None,
        status=record.status if record else None,
        state=latest.state if record else "pending" if has_batches else None,
        health=get_feed_health(stream, now),
        burst=stream.burst.is_active and (pipeline.image_scorer.gives_verdicts or stream.options.expect is not None),
        has_memory_bank=any(stream.resolve_alias(id) == environment for id in stream.inspection.banks),
        reason=latest.atypical_reason or latest.visit_reason or None,
        last_seen=to_datetime(stream.ingest.last_arrival_time) if has_batches else None,
        last_captured=to_datetime(latest.capture_time) if record else None,
        atypicality=latest.atypicality,
        brightness_ratio=latest.brightness_ratio,
        sharpness_ratio=latest.sharpness_ratio,
        alerts=alerts,
        view=get_current_view_index(stream, latest.environment) if record else None,
    )
