"""Trains the default VAE on one environment's reservoir at a time, with generative replay of the others."""

import time
from collections.abc import Iterator

from typica_models.learning import AutoLearner
from typica_service.domain.structs import replace
from typica_service.features.training.job_context import JobContext, JobInvalidatedError
from typica_service.features.training.jobs import DEBOUNCE_SECONDS, Job
from typica_service.inference.image_reader import concatenate_pixels
from typica_service.storage.records.environments import Reservoir
from typica_service.storage.records.training import EnvironmentProgress
from typica_service.storage.repositories import reservoirs
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

GROWTH_FACTOR = 1.5  # of an environment's images, which earns it another job; keeps the total cost linear
FIRST_JOB_EFFORT = 0.1  # publishes a first model quickly
INTERIM_JOB_EFFORT = 0.25  # while images keep arriving, since a later job repeats the work


def is_training_due(reservoir: Reservoir, progress: EnvironmentProgress) -> bool:
    return reservoir.is_full or reservoir.total_count >= GROWTH_FACTOR * progress.learned_count


class EnvironmentTrainer:
    def schedule_jobs(self, stream: Stream, now: float) -> Iterator[Job]:
        for environment in stream.environments:
            if (reservoir := stream.get_reservoir(environment, now)) and stream.is_trainable(environment):
                yield from self._schedule_reservoir(stream, environment, reservoir, now)

    def _schedule_reservoir(self, stream: Stream, environment: int, reservoir: Reservoir, now: float) -> Iterator[Job]:
        """Yields alternatives: the worker runs the first that falls due."""
        progress = stream.get_progress(environment)
        is_current = environment == stream.latest.environment
        half_ttl_time = (reservoir.created_at + reservoir.expires_at) / 2
        pause_time = (stream.ingest.last_arrival_time if is_current else reservoir.updated_at) + DEBOUNCE_SECONDS

        def create_job(due_at: float, effort: float, *, releases_images: bool) -> Job:
            is_waiting = reservoir.due_at_learned_count == progress.learned_count
            waiting_since = min(due_at, reservoir.due_since) if is_waiting else due_at
            return Job(self, due_at, waiting_since, environment, effort, releases_images)

        if stream.model_version is None:
            yield create_job(reservoir.created_at + DEBOUNCE_SECONDS / 2, FIRST_JOB_EFFORT, releases_images=False)
        elif reservoir.is_full:
            yield create_job(reservoir.updated_at, 1.0, releases_images=True)
        elif now >= half_ttl_time:  # a slow stream: trains on the images before they expire
            has_work = reservoir.total_count > progress.learned_count or not progress.had_full_effort
            yield create_job(half_ttl_time, float(has_work), releases_images=True)
        elif is_training_due(reservoir, progress) or not progress.had_full_effort:
            yield create_job(pause_time, 1.0, releases_images=not is_current)
            if reservoir.total_count >= 2 * progress.learned_count:
                due_at = max(reservoir.created_at + DEBOUNCE_SECONDS, reservoir.due_since)
                yield create_job(due_at, INTERIM_JOB_EFFORT, releases_images=False)
        elif not is_current and progress.learned_count > reservoir.prior_count:
            yield create_job(pause_time, 0.0, releases_images=True)

    async def run_job(self, context: JobContext, job: Job) -> None:
        environment = job.environment
        reservoir = context.stream.environments[environment].reservoir
        assert reservoir
        chunks = await reservoirs.read_images(context.connection, context.stream, environment) if job.effort else []
        image_count = sum(map(len, chunks))

        def record_progress(transaction: Transaction) -> None:
            stream = transaction.stream
            if not stream.is_trainable(environment):
                raise JobInvalidatedError
            progress = stream.get_progress(environment)
            if image_count:
                progress = EnvironmentProgress(
                    learned_count=max(progress.learned_count, reservoir.prior_count + image_count),
                    had_full_effort=job.effort == 1,
                    released_serial=progress.released_serial,
                    is_settled=job.releases_images and reservoir.is_full,
                )
            if job.releases_images or not image_count:
                if (current := stream.environments[environment].reservoir) and current.serial == reservoir.serial:
                    reservoirs.delete_images(transaction, environment, time.time())
                progress = replace(progress, released_serial=reservoir.serial, had_full_effort=True)
            training = transaction.stream.training
            transaction.update_parts(training=replace(training, progress={**training.progress, environment: progress}))

        if not image_count:
            await context.publish_result(record_progress)
            return
        learner = await context.take_learner(AutoLearner)
        pixels = concatenate_pixels(chunks)
        chunks.clear()  # halves the memory that the job holds
        await context.run_steps(
            learner.learn(environment, pixels, rehearse_self=reservoir.prior_count > 0, effort=job.effort)
        )
        await context.publish_learner(learner, record_progress)
