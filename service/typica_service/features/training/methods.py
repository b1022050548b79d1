"""What `auto`, `cult` and `ircl` each learn from. Other code asks a stream's method, and never tests which it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from typica_client.replies import Method
from typica_models.images import Pixels
from typica_models.learning import AutoLearner, Classification, CultLearner, IrclLearner, Learner
from typica_service.domain.errors import ApiError, ConflictError, InvalidInputError, UnavailableError
from typica_service.domain.options import StreamOptions
from typica_service.inference.model_cache import ModelCache
from typica_service.storage.records.streams import QueueName
from typica_service.storage.stream import Stream

type ClassifyFunction = Callable[[Pixels, NDArray[np.float32] | None], Classification]
"""Takes images at the working size, and their vectors from the stream's backbone if it has one."""


class TrainingMethod(ABC):
    learner_type: ClassVar[type[Learner]]
    min_training_input: ClassVar[str]  # from which a first model is trained, for error messages

    @abstractmethod
    def is_learning(self, stream: Stream, environment: int) -> bool:
        """Returns whether further images of `environment` would still be trained on."""

    def count_learned_images(self, stream: Stream, environment: int) -> int:
        return stream.environments[environment].image_count if stream.model_version else 0

    def collects_images(self, stream: Stream, environment: int, now: float) -> bool:
        """Returns whether images of `environment` go into its reservoir."""
        return False

    def learns_labels(self, stream: Stream, environment: int) -> bool:
        """Returns whether labelled images of `environment` may be learned now."""
        return True

    def count_unconfirmed_images(self, stream: Stream) -> int:
        """Returns how many of the latest images must keep their labels queued until their environment is known."""
        return 0

    def select_queues(self, *, is_labelled: bool) -> list[QueueName]:
        """Returns the queues that a batch joins. Raises if the method cannot take the batch."""
        return ["labelled"] if is_labelled else []

    def validate_options(self, options: StreamOptions) -> None:
        if options.learn != "auto":
            raise InvalidInputError(f"method {options.method} trains on every batch, so `learn` must be auto")
        if options.inspect or options.expect is not None:
            raise InvalidInputError(f"`inspect` and `expect` need method auto, and this is {options.method}")

    def require_editable_labels(self) -> None:
        """Raises if a label cannot be changed once it is learned."""
        return

    async def load_classifier(self, stream: Stream, model_cache: ModelCache) -> ClassifyFunction:
        if not stream.get_current_labels().counts:
            raise _build_conflict_error(stream, "has no classifier", "send a batch with `labels`")
        if not stream.training.class_counts:
            raise UnavailableError(f"stream {stream.name!r} has no classifier yet: its labels are still being learned")
        return (await model_cache.load_classifier(stream)).classify

    def explain_missing_model(self, stream: Stream, *, has_jobs: bool) -> ApiError:
        if has_jobs:
            return UnavailableError(f"stream {stream.name!r} has no model yet: it is being trained")
        remedy = f"its image_count is {stream.ingest.image_count}; send it {self.min_training_input}"
        return _build_conflict_error(stream, "has no model", remedy)

    def explain_unlearned_environment(self, stream: Stream, environment: int, *, has_jobs: bool) -> ApiError:
        if has_jobs:
            return UnavailableError(f"the model has not learned environment {environment} yet")
        return _build_conflict_error(stream, f"has not learned environment {environment}", "send more of its images")


class AutoMethod(TrainingMethod):
    """The default. The model learns one environment at a time, so it can leave any of them out."""

    learner_type = AutoLearner
    min_training_input = (
        "at least 256 images that are not blank or repeated (18 if taken 2 s or more apart, 800 at 30 a second)"
    )

    def is_learning(self, stream: Stream, environment: int) -> bool:
        return stream.is_trainable(environment) and not stream.get_progress(environment).is_settled

    def count_learned_images(self, stream: Stream, environment: int) -> int:
        return stream.get_progress(environment).learned_count

    def collects_images(self, stream: Stream, environment: int, now: float) -> bool:
        """Under `learn: approved` images are collected while their environment waits for review."""
        if stream.options.learn == "off" or stream.get_progress(environment).is_settled:
            return False
        if environment not in stream.environments:
            return True
        reservoir = stream.get_reservoir(environment, now)
        return stream.get_status(environment) != "fault" and not (reservoir and reservoir.is_full)

    def learns_labels(self, stream: Stream, environment: int) -> bool:
        return stream.is_trainable(environment)

    def count_unconfirmed_images(self, stream: Stream) -> int:
        return stream.latest.atypical_run_length if stream.options.learn == "approved" else 0

    def validate_options(self, options: StreamOptions) -> None:
        """Every combination of options is valid."""


class CultMethod(TrainingMethod):
    """The CULT paper: a worker runs Algorithm 1 on every batch, in order."""

    learner_type = CultLearner
    min_training_input = "at least 1 image"

    def is_learning(self, stream: Stream, environment: int) -> bool:
        return environment == stream.training.cult_environment

    def select_queues(self, *, is_labelled: bool) -> list[QueueName]:
        return [*super().select_queues(is_labelled=is_labelled), "unjudged"]


class IrclMethod(TrainingMethod):
    """The IRCL paper: the model learns labelled tasks, and is its own classifier."""

    learner_type = IrclLearner
    min_training_input = "at least 1 image with a label"

    def is_learning(self, stream: Stream, environment: int) -> bool:
        return environment == stream.latest.environment and stream.get_backlog("labelled").batch_count > 0

    def select_queues(self, *, is_labelled: bool) -> list[QueueName]:
        if not is_labelled:
            raise InvalidInputError("method ircl needs a label for every image")
        return ["labelled"]

    def require_editable_labels(self) -> None:
        raise ConflictError("method ircl trains labels into a network, which cannot unlearn them; use method auto")

    async def load_classifier(self, stream: Stream, model_cache: ModelCache) -> ClassifyFunction:
        if stream.model_version is None:
            raise self.explain_missing_model(stream, has_jobs=stream.get_backlog("labelled").batch_count > 0)
        learner, _ = await model_cache.load_learner(stream, IrclLearner)
        return lambda pixels, _: learner.classify(pixels)


METHODS: dict[Method, TrainingMethod] = {"auto": AutoMethod(), "cult": CultMethod(), "ircl": IrclMethod()}


def get_method(stream: Stream) -> TrainingMethod:
    return METHODS[stream.options.method]


def _build_conflict_error(stream: Stream, problem: str, remedy: str) -> ConflictError:
    """For a `problem` that waiting will not solve."""
    if stream.options.learn == "off":
        remedy = f"nothing is learned under `learn: off`, so set `learn` to auto, and {remedy}"
    elif excluded_ids := [str(id) for id in stream.environments if not stream.is_trainable(id)]:
        remedy = f"{remedy}, or mark one of the environments that are not learned as normal ({', '.join(excluded_ids)})"
    return ConflictError(f"stream {stream.name!r} {problem}: {remedy}")
