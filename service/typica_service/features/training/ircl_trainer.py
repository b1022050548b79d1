"""The IRCL paper's training: all queued labelled batches form one task."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from typica_models.learning import IrclLearner
from typica_service.domain.structs import replace
from typica_service.features.training.job_context import JobContext
from typica_service.features.training.jobs import Job, schedule_label_jobs
from typica_service.inference.image_reader import concatenate_pixels
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_DELAY_SECONDS = 300.0  # that labels wait for a pause in the input, since IRCL learns best from a whole task


@dataclass(frozen=True)
class IrclTrainer:
    max_queue_bytes: int

    def schedule_jobs(self, stream: Stream, now: float) -> Iterator[Job]:
        return schedule_label_jobs(self, stream, MAX_DELAY_SECONDS, self.max_queue_bytes)

    async def run_job(self, context: JobContext, job: Job) -> None:
        batches, remove_batches = await context.read_queue("labelled")
        learner = await context.take_learner(IrclLearner)
        pixels = concatenate_pixels([batch.pixels.to_numpy() for batch in batches if batch.pixels])
        labels = [label for batch in batches for label in batch.labels or ()]

        def count_classes(transaction: Transaction) -> None:
            remove_batches(transaction)
            training = transaction.stream.training
            class_counts = Counter(training.class_counts)
            class_counts.update(labels)
            transaction.update_parts(training=replace(training, class_counts=dict(class_counts)))

        await context.run_steps(learner.learn(pixels, labels))
        await context.publish_learner(learner, count_classes)
