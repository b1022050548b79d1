"""Runs the jobs that are due, the longest waiting first, each under a lease on its stream."""

import asyncio
import logging
import math
import time
from contextlib import suppress

from typica_models.devices import find_device_error
from typica_service.domain.structs import replace
from typica_service.features.timeline.events import add_event
from typica_service.features.training.job_context import JobContext, JobInvalidatedError, WorkerResources
from typica_service.features.training.jobs import Job
from typica_service.ingest.pipeline_factory import PipelineFactory
from typica_service.storage import presence
from typica_service.storage.connection import REDIS_ERRORS
from typica_service.storage.lease import Lease, LeaseLostError
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction

log = logging.getLogger(__name__)

FULL_SCAN_INTERVAL_SECONDS = 5.0  # a wake message can be missed, and some jobs fall due by time alone
RETRY_DELAY_SECONDS = 1.0  # after an outage, or on finding a stream leased to another worker
MAX_RENEWAL_INTERVAL_SECONDS = 0.5  # a renewal also reports progress
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 5.0, 3600.0
MAX_ERROR_LENGTH = 500


class DeviceLostError(Exception):
    """After a fatal CUDA error every later call in the process fails, so the worker must exit and be restarted."""


class Worker:
    def __init__(self, store: StreamStore, pipelines: PipelineFactory, resources: WorkerResources) -> None:
        self._store = store
        self._pipelines = pipelines
        self._resources = resources
        self._settings = resources.settings
        self._next_jobs: dict[str, Job] = {}  # by stream name
        self._running_names: set[str] = set()
        self._changed_names: set[str] = set()
        self._wake_event = asyncio.Event()

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._receive_wake_messages())
                    await self._dispatch_jobs(tasks)
            except* REDIS_ERRORS as errors:
                log.warning("Redis is unavailable: %s", errors.exceptions[0])
            self._running_names.clear()
            await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def _receive_wake_messages(self) -> None:
        async for name in presence.subscribe_worker(self._resources.connection, self._resources.device):
            self._mark_changed(name)

    def _mark_changed(self, name: str) -> None:
        self._changed_names.add(name)
        self._wake_event.set()

    async def _dispatch_jobs(self, tasks: asyncio.TaskGroup) -> None:
        next_scan_time = 0.0
        while True:
            self._wake_event.clear()
            if time.monotonic() >= next_scan_time:
                self._changed_names.update(await self._store.list_names())
                next_scan_time = time.monotonic() + FULL_SCAN_INTERVAL_SECONDS
            for name in self._changed_names - self._running_names:
                self._changed_names.discard(name)
                await self._update_next_job(name)

            now = time.time()
            for name, job in sorted(self._next_jobs.items(), key=lambda item: item[1].waiting_since):
                has_slot = job.is_urgent or len(self._running_names) < self._settings.worker_streams
                if job.due_at <= now and has_slot:
                    del self._next_jobs[name]
                    self._running_names.add(name)
                    tasks.create_task(self._serve_stream(name))
            next_due_at = min((job.due_at for job in self._next_jobs.values() if job.due_at > now), default=math.inf)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(next_due_at - now, next_scan_time - time.monotonic())):
                    await self._wake_event.wait()

    async def _update_next_job(self, name: str) -> None:
        self._next_jobs.pop(name, None)
        try:
            if (stream := await self._store.find_stream(name)) and (job := self._select_job(stream)):
                self._next_jobs[name] = job
        except REDIS_ERRORS:
            raise
        except Exception:
            log.exception("Stream %r cannot be read", name)

    def _select_job(self, stream: Stream) -> Job | None:
        now = time.time()
        jobs = self._pipelines.get_pipeline(stream.options).schedule_jobs(stream, now)
        if not jobs:
            return None
        if due_jobs := [job for job in jobs if job.due_at <= now]:
            job = min(due_jobs, key=lambda job: (job.waiting_since, -job.effort))
        else:
            job = min(jobs, key=lambda job: job.due_at)
        return job._replace(due_at=max(job.due_at, stream.training.retry_at))

    async def _serve_stream(self, name: str) -> None:
        stream = self._store.get_cached(name)
        lease = stream and await Lease.try_acquire(self._store, stream, self._settings.lease_seconds)
        if lease:
            try:
                async with asyncio.TaskGroup() as tasks:
                    renewal = tasks.create_task(self._renew_periodically(lease))
                    await self._run_due_job(lease)
                    renewal.cancel()
            except* LeaseLostError:
                log.info("Stream %r: job abandoned, since its lease expired or the stream was erased", name)
            finally:
                with suppress(*REDIS_ERRORS):
                    await lease.release()
        self._running_names.discard(name)
        self._wake_event.set()
        asyncio.get_running_loop().call_later(0 if lease else RETRY_DELAY_SECONDS, self._mark_changed, name)

    async def _renew_periodically(self, lease: Lease) -> None:
        while True:
            await asyncio.sleep(min(MAX_RENEWAL_INTERVAL_SECONDS, self._settings.lease_seconds / 4))
            await lease.renew()

    async def _run_due_job(self, lease: Lease) -> None:
        stream = await lease.load_stream()  # another worker may have run the job since it was selected
        job = self._select_job(stream)
        if job is None or job.due_at > time.time():
            return
        context = JobContext(self._resources, lease, stream)
        try:
            await job.trainer.run_job(context, job)
        except JobInvalidatedError:
            log.info("Stream %r: job discarded, since its images may no longer be learned", stream.name)
        except (LeaseLostError, *REDIS_ERRORS):
            raise
        except Exception as error:
            device_error = await context.run_in_thread(lambda: find_device_error(context.device))
            try:
                await lease.renew()  # raises if the stream has been erased, which explains any failure
                log.exception("Stream %r: job discarded", stream.name)
                reason = f"{type(error).__name__}: {error}"[:MAX_ERROR_LENGTH]
                await lease.commit_edit(lambda transaction: _record_failure(transaction, reason), exclusive=True)
            finally:
                if device_error:
                    raise DeviceLostError(f"{context.device} no longer computes: {device_error}") from error


def _record_failure(transaction: Transaction, reason: str) -> None:
    training, now = transaction.stream.training, time.time()
    failure_count = training.consecutive_failures
    backoff = min(MIN_BACKOFF_SECONDS * 2 ** min(failure_count, 20), MAX_BACKOFF_SECONDS)
    transaction.update_parts(
        training=replace(training, consecutive_failures=failure_count + 1, error=reason, retry_at=now + backoff)
    )
    add_event(transaction, "training_failed", reason, now)
