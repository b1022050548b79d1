"""A classifier's accuracy on unlabelled images, from its probabilities.

Calibrated confidence is right for familiar images in any mix of classes, and far too high for unfamiliar ones.
Confidence optimal transport (COT; Lu et al., 2023) is right for unfamiliar images, and takes a new mix of classes
for errors. So the estimate blends the two by the share of images that are unfamiliar. Neither sees confident errors
that keep the mix of classes, so the estimate is capped by the model's agreement with the nearest labelled images.
"""

from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_models.comparison.config import COMPARISON
from typica_models.comparison.pooling import PooledView, find_neighbors
from typica_models.comparison.sets import ImageSet
from typica_models.detection.layout import Doubles, Floats

MIN_PROBABILITY = 1e-12
LOG_TEMPERATURE_RANGE = -3.0, 3.0
BISECTION_STEPS = 16


class AccuracyEstimate(NamedTuple):
    reference_accuracy: float  # measured
    estimated_accuracy: float | None  # None if no current image has probabilities
    unfamiliar_share: float = 0.0  # of the current images; the higher, the less certain the estimate


def estimate_accuracy(reference: ImageSet, current: ImageSet, view: PooledView) -> AccuracyEstimate | None:
    """Returns None unless some reference images have both probabilities and labels."""
    if reference.probabilities is None or reference.labels is None:
        return None
    if not (is_labelled := (reference.labels >= 0) & ~np.isnan(reference.probabilities[:, 0])).any():
        return None
    known, labels = reference.probabilities[is_labelled], reference.labels[is_labelled]
    accuracy = float(np.mean(known.argmax(1) == labels))
    if current.probabilities is None or np.isnan(current.probabilities[:, 0]).all():
        return AccuracyEstimate(accuracy, None)
    temperature = _fit_temperature(known, accuracy)
    known = _apply_temperature(known, temperature)
    unknown = _apply_temperature(current.probabilities[~np.isnan(current.probabilities[:, 0])], temperature)
    # The offset is 0 unless no temperature can calibrate the model, as when its probabilities are all 0 or 1.
    confidence = float(unknown.max(1).mean()) + accuracy - float(known.max(1).mean())
    class_shares = np.bincount(labels, minlength=known.shape[1]) / len(labels)
    transported = min(confidence, _compute_transported_confidence(unknown, class_shares))
    predictions = reference.probabilities.argmax(1), current.probabilities.argmax(1)
    share = _estimate_unfamiliar_share(view, *predictions)
    weight = share * share * (3 - 2 * share)  # smoothstep: under a large shift, images that seem familiar are not
    estimate = (1 - weight) * confidence + weight * transported
    if (ratio := _compute_agreement_ratio(view, reference, current, accuracy)) is not None:
        estimate = min(estimate, accuracy * ratio)
    return AccuracyEstimate(accuracy, float(np.clip(estimate, 0, 1)), share)


def _compute_agreement_ratio(view: PooledView, reference: ImageSet, current: ImageSet, accuracy: float) -> float | None:
    """Returns how often a prediction matches the labels of the nearest reference images, relative to the reference.

    Returns None if `view` says too little about the classes.
    """
    assert reference.labels is not None and reference.probabilities is not None and current.probabilities is not None
    reference_indices, current_indices = np.split(view.image_indices, [view.reference_count])
    probabilities = np.concatenate([reference.probabilities[reference_indices], current.probabilities[current_indices]])
    has_prediction, labels = ~np.isnan(probabilities[:, 0]), reference.labels[reference_indices]
    labelled_rows = np.flatnonzero(labels >= 0)
    reference_rows = labelled_rows[has_prediction[labelled_rows]]
    current_rows = np.flatnonzero(view.is_current & has_prediction)
    if min(len(reference_rows), len(current_rows)) < COMPARISON.min_agreement_images:
        return None
    _, neighbors = find_neighbors(view.vectors, view.vectors[labelled_rows], COMPARISON.agreement_neighbors + 1)
    matches = labels[labelled_rows[neighbors]] == probabilities.argmax(1)[:, None]
    expected = float(matches[reference_rows, 1:].mean())  # column 0 is the image itself
    if expected <= COMPARISON.min_agreement_fraction * accuracy:
        return None
    return float(matches[current_rows, :-1].mean()) / expected


def _apply_temperature(probabilities: Floats, temperature: float) -> Floats:
    logits = np.log(np.maximum(probabilities, MIN_PROBABILITY)) / np.float32(temperature)
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))


def _fit_temperature(probabilities: Floats, accuracy: float) -> float:
    """Returns the temperature at which mean confidence equals `accuracy`, shrunk from 1 as a finite sample requires."""
    target = (accuracy * len(probabilities) + 0.5) / (len(probabilities) + 1)
    low, high = LOG_TEMPERATURE_RANGE
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        is_overconfident = _apply_temperature(probabilities, np.exp(middle)).max(1).mean() > target
        low, high = (middle, high) if is_overconfident else (low, middle)
    return float(np.exp(low))


def _compute_transported_confidence(probabilities: Floats, class_shares: Doubles) -> float:
    """Returns the mean probability of the best assignment of images to classes in the proportions `class_shares`."""
    step = ceil(probabilities.size / COMPARISON.max_transport_elements)
    rows = np.random.default_rng(0).permutation(len(probabilities))[::step]
    gains, shares = probabilities[rows][:, class_shares > 0].astype(np.float64), class_shares[class_shares > 0]
    kernel, class_scales = np.exp((gains - 1) / COMPARISON.transport_entropy), np.ones(len(shares))
    for _ in range(COMPARISON.transport_iterations):
        class_scales = shares / (kernel.T @ (1 / (len(kernel) * (kernel @ class_scales))))
    plan = kernel * class_scales
    return float(((plan * gains).sum(1) / plan.sum(1)).mean())


def _estimate_unfamiliar_share(
    view: PooledView, reference_classes: NDArray[np.intp], current_classes: NDArray[np.intp]
) -> float:
    """Storey's estimator: a fraction q of the familiar images lies below the reference's q-quantile of novelty.

    The quantiles are those of the predicted class, since a more varied class may have become more common.
    One standard error is subtracted, so that sampling noise does not count as a shift.
    """
    reference_novelty, current_novelty = np.split(view.novelty, [view.reference_count])
    reference_classes = reference_classes[view.image_indices[~view.is_current]]
    current_classes = current_classes[view.image_indices[view.is_current]]
    quantiles = np.array(COMPARISON.familiar_quantiles)
    thresholds = np.tile(np.quantile(reference_novelty, quantiles), (len(current_novelty), 1))
    # The reference images behind each threshold: the current set may draw on a few classes only.
    support_counts = np.full(len(current_novelty), float(len(reference_novelty)))
    class_counts = np.bincount(reference_classes)
    for label in np.flatnonzero(class_counts >= COMPARISON.min_class_images):
        if (is_member := current_classes == label).any():
            support_counts[is_member] = class_counts[label] / is_member.mean()
            thresholds[is_member] = np.quantile(reference_novelty[reference_classes == label], quantiles)
    familiar_share = float(((current_novelty[:, None] <= thresholds).mean(0) / quantiles).min())
    standard_error = sqrt(float(np.mean(1 / support_counts)) + 1 / len(current_novelty))
    return max(0.0, 1 - familiar_share / (1 - standard_error))
