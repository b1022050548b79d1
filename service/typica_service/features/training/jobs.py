"""Training jobs. A schedule is a pure function of the stream's state, so the API and every worker agree on it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from typica_service.features.training.job_context import JobContext
from typica_service.storage.stream import EMPTY_TOTALS, Stream

DEBOUNCE_SECONDS = 1.0  # without a batch, after which a burst of input counts as finished
TRICKLE_FRACTION = 1 / 20  # of the learned images; fewer queued images change little, so they are accumulated
TRICKLE_INTERVAL_SECONDS = 15.0


class Trainer(Protocol):
    """Trains one kind of model for a stream."""

    def schedule_jobs(self, stream: Stream, now: float) -> Iterable[Job]:
        """Returns the jobs that the accepted input calls for, whether they are due now or later."""

    async def run_job(self, context: JobContext, job: Job) -> None:
        """Reads the job's input, trains, and publishes the model in the commit that consumes that input."""


class Job(NamedTuple):
    trainer: Trainer
    due_at: float
    waiting_since: float
    environment: int = 0
    effort: float = 1.0  # fraction of a full job's steps; 0 only deletes images
    releases_images: bool = False  # whether it deletes the environment's stored images at its end
    is_urgent: bool = False  # a sender waits for its result, so it ignores the worker's limit on concurrent streams


def compute_lag(jobs: Sequence[Job], now: float) -> float:
    """Returns the seconds for which the oldest due job has waited."""
    return max((now - job.waiting_since for job in jobs if job.due_at <= now), default=0.0)


def schedule_label_jobs(trainer: Trainer, stream: Stream, max_delay: float, max_queue_bytes: int) -> Iterator[Job]:
    """Schedules class edits and labelled batches for the next pause in their input, but within `max_delay` seconds."""
    if edits := stream.get_pending_class_edits():
        due_at = min(edits[-1].time + DEBOUNCE_SECONDS, edits[0].time + max_delay)
        yield Job(trainer, due_at, due_at)
    backlog = stream.get_backlog("labelled")
    if not backlog.batch_count:
        return
    consumed = stream.training.consumed.get("labelled", EMPTY_TOTALS)
    due_at = stream.ingest.enqueued["labelled"].time + DEBOUNCE_SECONDS
    if backlog.image_count < TRICKLE_FRACTION * consumed.image_count:
        due_at = max(due_at, consumed.time + TRICKLE_INTERVAL_SECONDS)
    due_at = min(due_at, backlog.time + max_delay)
    if backlog.byte_count > max_queue_bytes / 2:
        due_at = backlog.time
    yield Job(trainer, due_at, due_at)
