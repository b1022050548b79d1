"""Good images that a user supplies under `inspect`: training images for a memory bank, or feedback on one."""

from typing import NamedTuple

from typica_service.domain.errors import QueueFullError
from typica_service.features.inspection import feedback, samples
from typica_service.storage.repositories import bank_samples
from typica_service.storage.transaction import Transaction


class TrainingEnrolment(NamedTuple):
    pngs: list[bytes]  # all distinct images, or as many as a bank takes
    is_vouched: bool  # only before the first bank exists; afterwards such images are a `FeedbackEnrolment`
    image_ttl: float

    @property
    def trains_detector(self) -> bool:
        return True

    def count_distinct_images(self) -> int:
        return len(self.pngs)

    def store_images(self, transaction: Transaction, environment: int, now: float) -> None:
        """The generative model is left to streamed images, so that the bank is ready sooner."""
        stream, pngs = transaction.stream, self.pngs
        feedback.require_learning(stream)
        if samples.is_over_budget(stream, now):
            raise QueueFullError("earlier images are waiting for the trainer")
        if not self.is_vouched:
            pngs = pngs[: samples.get_remaining_capacity(stream, environment, now, is_enrolled=True)]
        images = [(png, None) for png in pngs]
        bank_samples.add_samples(transaction, environment, images, now, self.image_ttl, is_vouched=self.is_vouched)


class FeedbackEnrolment(NamedTuple):
    drafts: list[feedback.FeedbackDraft]

    @property
    def trains_detector(self) -> bool:
        """The change detector could not forget the images when their feedback is deleted."""
        return False

    def count_distinct_images(self) -> int:
        return len({draft.entry.digest for draft in self.drafts})

    def store_images(self, transaction: Transaction, environment: int, now: float) -> None:
        feedback.add_feedback(transaction, self.drafts)
