"""What a leased training job uses to read its input, compute, and publish its result."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from cachetools import LRUCache

from typica_models.learning import Learner
from typica_service.domain.settings import Settings
from typica_service.domain.structs import replace
from typica_service.storage.connection import RedisConnection
from typica_service.storage.keys import BlobName
from typica_service.storage.lease import Lease
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.records.streams import QueueName
from typica_service.storage.records.training import ModelSnapshot
from typica_service.storage.repositories import blobs, queues
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

type Edit = Callable[[Transaction], None]


class JobInvalidatedError(Exception):
    """While the job ran, its input was deleted or a user excluded it from training."""


class WorkerResources:
    """What all jobs of one worker process share."""

    def __init__(self, connection: RedisConnection, settings: Settings, device: str) -> None:
        self.connection = connection
        self.settings = settings
        self.device = device
        # One thread with a FIFO queue: jobs that submit one slice of steps at a time take turns.
        self.training_executor = ThreadPoolExecutor(1, "training")
        self.learners: LRUCache[tuple[str, int], Learner] = LRUCache(2 * settings.worker_streams)  # by uid and version


class JobContext:
    def __init__(self, resources: WorkerResources, lease: Lease, stream: Stream) -> None:
        self.connection, self.settings, self.device = resources.connection, resources.settings, resources.device
        self.stream = stream
        self._resources = resources
        self._lease = lease
        self._compute_seconds = 0.0

    def set_progress(self, fraction: float) -> None:
        self._lease.progress = fraction

    @contextmanager
    def measure_compute_time(self) -> Iterator[None]:
        start_time = time.perf_counter()
        try:
            yield
        finally:
            self._compute_seconds += time.perf_counter() - start_time

    async def run_in_thread[Result](self, work: Callable[[], Result], *, is_long: bool = False) -> Result:
        """Runs `work` on the training thread. Work that `is_long` gets another, or it would starve the other jobs."""

        def run_timed() -> Result:
            with self.measure_compute_time():
                return work()

        executor = None if is_long else self._resources.training_executor
        return await asyncio.get_running_loop().run_in_executor(executor, run_timed)

    async def run_steps(self, steps: Iterator[float]) -> None:
        """Exhausts `steps`, which yields its progress in 0..1, and lets other jobs run between its slices."""
        while (progress := await self.run_in_thread(lambda: next(steps, None))) is not None:
            self.set_progress(progress)

    async def take_learner[L: Learner](self, learner_type: type[L]) -> L:
        """Returns the latest model, or a new one. It leaves the cache, so that a failed job's updates are dropped."""
        stream = self.stream
        seed_offset = stream.training.consecutive_failures  # the same random draws would fail again
        if stream.model_version is None:
            size = stream.options.image_size
            assert size
            return await self.run_in_thread(lambda: learner_type.create_untrained(size, self.device, seed_offset))
        cached = self._resources.learners.pop((stream.uid, stream.model_version), None)
        if isinstance(cached, learner_type):
            learner = cached
        else:
            blob = await blobs.read_blob(self.connection, stream, "model", stream.model_version)
            learner = await self.run_in_thread(lambda: learner_type.from_bytes(blob, self.device))
        learner.seed += seed_offset
        return learner

    async def read_queue(self, name: QueueName, max_batches: int | None = None) -> tuple[list[StoredBatch], Edit]:
        """Returns the oldest batches of a queue, and the edit that removes exactly those."""
        queued_count = self.stream.get_backlog(name).batch_count
        batch_count = min(queued_count, max_batches or queued_count)
        head = await queues.read_head(self.connection, self.stream, name, batch_count)
        if len(head.batches) < batch_count:
            raise JobInvalidatedError

        def remove_batches(transaction: Transaction) -> None:
            if transaction.stream.training.consumed.get(name) != self.stream.training.consumed.get(name):
                raise JobInvalidatedError  # the queue has been cleared
            queues.remove_head(transaction, name, head, time.time())

        return head.batches, remove_batches

    async def publish_learner(self, learner: Learner, edit: Edit, *, exclusive: bool = False) -> None:
        """Commits `learner` as the next model version together with `edit`. Raises if a weight is not finite."""
        version = (self.stream.model_version or 0) + 1

        def add_snapshot(transaction: Transaction) -> None:
            blobs.install_blob(transaction, "model", version)
            training = transaction.stream.training
            snapshots = (*training.snapshots, ModelSnapshot(version, time.time()))
            transaction.update_parts(training=replace(training, snapshots=snapshots))
            blobs.prune_snapshots(transaction)
            edit(transaction)

        blob = await self.run_in_thread(learner.to_bytes)
        await self.publish_result(add_snapshot, {"model": blob}, exclusive=exclusive)
        self._resources.learners[self.stream.uid, version] = learner

    async def publish_result(
        self, edit: Edit, staged_blobs: Mapping[BlobName, bytes] = {}, *, exclusive: bool = False
    ) -> None:
        """Commits `edit`, which installs `staged_blobs`, and records the job as successful. See `Lease.commit_edit`."""

        def record_success(transaction: Transaction) -> None:
            training = transaction.stream.training
            transaction.update_parts(
                training=replace(
                    training,
                    device=self.device,
                    job_count=training.job_count + bool(staged_blobs),
                    compute_seconds=training.compute_seconds + self._compute_seconds,
                    consecutive_failures=0,
                    error=None,
                )
            )
            edit(transaction)

        await self._lease.commit_edit(record_success, staged_blobs, exclusive=exclusive)
