"""Builds the reply for a comparison."""

from collections.abc import Sequence

from typica_client.drift_replies import Drift, DriftCluster
from typica_models.comparison import Comparison

ACCURACY_DECIMALS = 4
MAX_RELIABLE_UNFAMILIAR_SHARE = 0.5


def build_drift_reply(
    comparison: Comparison, image_ids: Sequence[str | None], record_ids: Sequence[str], notes: Sequence[str]
) -> Drift:
    """`image_ids` and `record_ids` are those of the current images; offline there are no `record_ids`."""
    accuracy, view, notes = comparison.accuracy, comparison.views[-1], list(notes)
    estimate = accuracy.estimated_accuracy if accuracy else None
    if accuracy and accuracy.unfamiliar_share > MAX_RELIABLE_UNFAMILIAR_SHARE:
        notes.append(
            f"About {accuracy.unfamiliar_share:.0%} of the images are unlike the reference, so the true accuracy may "
            "be far from the estimate. Label a sample to measure it."
        )
    clusters = [
        DriftCluster(
            len(indices),
            cause.value,
            [image_ids[index] for index in indices],
            [record_ids[index] for index in indices] if record_ids else [],
        )
        for cause, indices in comparison.clusters
    ]
    return Drift(
        drifted=comparison.drifted,
        p_value=comparison.p_value,
        image_count=len(view.vectors) - view.reference_count,
        reference_count=view.reference_count,
        causes=[cause.value for cause in comparison.causes],
        reference_accuracy=round(accuracy.reference_accuracy, ACCURACY_DECIMALS) if accuracy else None,
        estimated_accuracy=None if estimate is None else round(estimate, ACCURACY_DECIMALS),
        clusters=clusters,
        notes=notes,
    )
