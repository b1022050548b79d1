"""Decides which streamed images may train a product's existing memory bank.

Training screens out a flaw that few images share, but learns one that many share. Rejecting every outlier would
truncate the score distribution and lower the threshold, so isolated outliers are admitted, and runs of them are not.
"""

from collections.abc import Sequence
from typing import NamedTuple

from typica_models.inspection import InspectionResult

OUTLIER_PERCENTILE = 0.99  # the default threshold, whatever the stream's `false_alarm_rate` is
WINDOW_SIZE = 20  # latest images in which outliers are counted
# A patch's floor is its distance to the second nearest other image, so two copies of a flaw do not make it normal.
MAX_ISOLATED_OUTLIERS = 2
MIN_RUN_OUTLIERS = 5  # in the window. During such a run, an image that passes may have a fainter copy of the defect
MAX_OUTLIER_FRACTION = 0.05  # of the training images; screening fails above about 0.08
# A bank of this many images admits no image that scores this high. A smaller one has seen too little variation.
MATURE_IMAGE_COUNT, MAX_ADMITTED_SCORE = 32, 2.0


class Admission(NamedTuple):
    indices: list[int]  # of the admitted results
    outlier_bits: int  # the window after the last result


def is_outlier(result: InspectionResult) -> bool:
    return result.percentile >= OUTLIER_PERCENTILE


def select_training_images(
    results: Sequence[InspectionResult],
    outlier_bits: int,
    *,
    bank_image_count: int,
    sample_count: int,
    outlier_count: int,
) -> Admission:
    """Returns which of `results`, in stream order, are admitted.

    `outlier_bits` has one bit for each of the preceding images, the latest lowest. `sample_count` training images have
    been admitted so far, `outlier_count` of them outliers, and the bank was built from `bank_image_count`.
    """
    indices: list[int] = []
    for index, result in enumerate(results):
        outlier_bits = (outlier_bits << 1 | is_outlier(result)) % (1 << WINDOW_SIZE)
        if result.defect_type is not None:
            is_admitted = False
        elif is_outlier(result):
            max_outlier_count = max(MAX_ISOLATED_OUTLIERS, MAX_OUTLIER_FRACTION * (sample_count + len(indices)))
            is_admitted = (
                outlier_bits.bit_count() <= MAX_ISOLATED_OUTLIERS
                and outlier_count + 1 <= max_outlier_count
                and (bank_image_count < MATURE_IMAGE_COUNT or result.score < MAX_ADMITTED_SCORE)
            )
            outlier_count += is_admitted
        else:
            is_admitted = outlier_bits.bit_count() < MIN_RUN_OUTLIERS
        if is_admitted:
            indices.append(index)
    return Admission(indices, outlier_bits)
