"""The result of any classifier, and checks of a batch's labels against it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_models.tails import compute_binomial_tail

MAX_CHECKED_LABELS = 64  # per batch: trades sensitivity to a small fraction of wrong labels against ingest latency
MIN_CLASS_IMAGES = 10  # below it, labels of a class are not checked
MIN_CONFIDENCE = 0.8  # the probability from which a prediction counts as contradicting a label
TOLERATED_ERROR_RATE = 0.1  # of confident predictions on correct labels: trades false warnings against missed ones
SIGNIFICANCE_LEVEL = 2e-3  # the p-value of a batch's contradictions, at that error rate, from which it gets a warning
MIN_SINGLETON_LABELS = 8  # new labels with one image each, from which they look like file names and not classes


class Classification(NamedTuple):
    classes: Sequence[str]
    probabilities: NDArray[np.float32]  # (N, classes)
    known: NDArray[np.bool_]  # (N,): whether an image is within the open-set bound of one of its top classes

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.probabilities.argmax(1)]

    def get_top_labels(self, count: int) -> list[list[tuple[str, float]]]:
        """Return each image's `count` most probable labels with their probabilities, in descending order."""
        order = np.argsort(-self.probabilities, 1, kind="stable")[:, :count]
        rows = zip(order.tolist(), np.take_along_axis(self.probabilities, order, 1).tolist(), strict=True)
        return [[(self.classes[index], probability) for index, probability in zip(*row, strict=True)] for row in rows]


def check_label_agreement(
    classification: Classification, labels: Sequence[str], class_counts: Mapping[str, int]
) -> str | None:
    """Return a warning if `labels` contradict `classification` significantly often. New classes are not checked."""
    checked_classes = {label for label in classification.classes if class_counts.get(label, 0) >= MIN_CLASS_IMAGES}
    confident = classification.known & (classification.probabilities.max(1) >= MIN_CONFIDENCE)
    rows = [row for row in zip(labels, classification.labels, confident, strict=True) if row[0] in checked_classes]
    conflicts = Counter(
        (given, predicted) for given, predicted, is_confident in rows if is_confident and given != predicted
    )
    if compute_binomial_tail(conflicts.total(), len(rows), TOLERATED_ERROR_RATE) > SIGNIFICANCE_LEVEL:
        return None
    (given, predicted), _ = conflicts.most_common(1)[0]
    return (
        f"{conflicts.total()} of {len(rows)} labels checked disagree with what was learned, "
        f"most often {given!r} on images that look like {predicted!r}"
    )


def check_singleton_labels(labels: Sequence[str], class_counts: Mapping[str, int]) -> str | None:
    """Return a warning if most `labels` are new classes of one image, although an existing class has many images."""
    singletons = [label for label, count in Counter(labels).items() if count == 1 and label not in class_counts]
    largest_count = max(class_counts.values(), default=0)
    if len(singletons) < max(MIN_SINGLETON_LABELS, len(labels) / 2) or largest_count < MIN_CLASS_IMAGES:
        return None
    return f"{len(singletons)} of {len(labels)} labels are new classes of one image each, such as {singletons[0]!r}"
