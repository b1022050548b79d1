"""Upgrades the snapshots that Typica 0.1.0 wrote. Keys here are stored names."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from typica_models.features.fourier import FOURIER_FEATURE_COUNT
from typica_models.learning.classifier import Classifier, compute_logit_scale

if TYPE_CHECKING:
    from typica_models.learning.class_sums import ClassSums


def upgrade_learner_snapshot(method: str, values: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Add to `values` and `tensors` the entries that 0.1.0 did not store for `method`."""
    if method == "auto":
        values.setdefault("structure", 0.0)  # the stream keeps the embedding space that its index was built in
    elif method == "ircl":
        for name, axis_count in (("counts", 1), ("sums", 2), ("squares", 1), ("gram", 2)):
            tensors.setdefault(f"moments.{name}", torch.zeros((0,) * axis_count))


def upgrade_class_sums_snapshot(values: dict[str, Any], tensors: dict[str, Tensor], gram: Tensor) -> None:
    """Add the image count and the squared norms that 0.1.0 did not store. `gram` is the unpacked Gram matrix."""
    counts = [count for _, count in values["counts"]]
    values.setdefault("summed", sum(counts))
    if "squares" not in tensors:
        # All feature vectors have about the same norm, so the overall mean approximates each class's.
        mean_squared_norm = gram.diagonal()[: len(gram) - FOURIER_FEATURE_COUNT - 1].sum() / values["summed"]
        tensors["squares"] = mean_squared_norm * torch.tensor(counts)


def upgrade_classifier(classifier: Classifier, sums: ClassSums) -> Classifier:
    """Add open-set bounds to a `classifier` that 0.1.0 solved from `sums`, keeping its probabilities."""
    logit_scale = compute_logit_scale(len(classifier.classes))
    weights = classifier.weights / logit_scale
    return Classifier(
        classifier.classes, weights, classifier.backbone_dimension, logit_scale, sums.fit_open_set_bounds()
    )
