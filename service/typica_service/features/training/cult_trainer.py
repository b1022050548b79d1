"""Algorithm 1 of the CULT paper, which both judges and learns each queued batch, in order."""

from collections.abc import Iterator

from typica_models.learning import CultLearner
from typica_service.domain.structs import replace
from typica_service.features.records.recorder import record_queued_batch
from typica_service.features.timeline.replies import ImageScores
from typica_service.features.timeline.verdicts import record_verdict
from typica_service.features.training.job_context import JobContext
from typica_service.features.training.jobs import Job
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_BATCHES_PER_JOB = 32  # more would keep the first sender waiting


class CultTrainer:
    def schedule_jobs(self, stream: Stream, now: float) -> Iterator[Job]:
        if (backlog := stream.get_backlog("unjudged")).batch_count:
            yield Job(self, backlog.time, backlog.time, is_urgent=True)

    async def run_job(self, context: JobContext, job: Job) -> None:
        batches, remove_batches = await context.read_queue("unjudged", MAX_BATCHES_PER_JOB)
        learner = await context.take_learner(CultLearner)
        options, max_environments = context.stream.options, context.settings.max_environments
        results = []

        def observe_batches() -> Iterator[float]:
            for batch in batches:
                assert batch.pixels
                pixels = batch.pixels.to_numpy()
                latent_kl = learner.estimate_latent_kl(pixels)
                verdict = learner.observe(
                    pixels, lambda0=options.lambda0, lambda1=options.lambda1, max_environments=max_environments
                )
                results.append((verdict, batch, pixels, latent_kl))
                yield len(results) / len(batches)

        def record_verdicts(transaction: Transaction) -> None:
            remove_batches(transaction)
            for verdict, batch, pixels, latent_kl in results:
                reply = record_verdict(
                    transaction, verdict, ImageScores.from_predictions(verdict.predictions), batch, None, latent_kl
                )
                record_queued_batch(transaction, batch, reply, pixels, context.settings.image_ttl)
            environment = max(transaction.stream.environments) if learner.is_learning else None
            transaction.update_parts(training=replace(transaction.stream.training, cult_environment=environment))

        await context.run_steps(observe_batches())
        await context.publish_learner(learner, record_verdicts, exclusive=True)
