"""Detects bursts of flagged images on streams whose images are judged one by one."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from typica_models.tails import compute_binomial_tail
from typica_models.thresholds import flag_scores
from typica_service.features.timeline.events import add_event
from typica_service.features.timeline.top_images import find_top_images
from typica_service.storage.records.batches import StoredReply
from typica_service.storage.records.timeline import BurstState
from typica_service.storage.transaction import Transaction

START_WINDOW_IMAGES = 20  # a burst starts when enough of this many consecutive images are flagged
MIN_FLAGGED_COUNT = 5
FALSE_BURST_PROBABILITY = 1e-5  # that false alarms alone start a burst in one window
END_WINDOW_IMAGES = 40  # a burst ends when at most one of this many consecutive images is flagged
MAX_FALSE_ALARM_RATE = 0.2  # of normal images; a threshold that flags more is treated as flagging this fraction


@cache
def compute_burst_threshold(false_alarm_rate: float) -> int:
    """Returns the number of flagged images in a window that starts a burst."""
    return next(
        count
        for count in range(MIN_FLAGGED_COUNT, START_WINDOW_IMAGES + 1)
        if compute_binomial_tail(count, START_WINDOW_IMAGES, false_alarm_rate) < FALSE_BURST_PROBABILITY
    )


def update_burst_state(transaction: Transaction, scores: NDArray[np.float32], reply: StoredReply) -> None:
    """Adds the `scores` of the batch that `reply` answers, and an event for each start or end of a burst."""
    stream, capture_times = transaction.stream, reply.get_capture_times()
    flag_bits, is_active = stream.burst.flag_bits, stream.burst.is_active
    options = stream.options
    # A score is proportional to -log p under `inspect`, and otherwise to its square root.
    exponent = min(options.threshold, 1) ** (1 if options.inspect else 2)
    min_count = compute_burst_threshold(min(options.false_alarm_rate**exponent, MAX_FALSE_ALARM_RATE))
    for index, is_flagged in enumerate(flag_scores(scores, options.threshold).tolist()):
        flag_bits = (flag_bits << 1 | is_flagged) % (1 << END_WINDOW_IMAGES)
        window_bits = flag_bits % (1 << START_WINDOW_IMAGES)
        if is_active == (flag_bits.bit_count() > 1 if is_active else window_bits.bit_count() >= min_count):
            continue
        is_active = not is_active
        transaction.update_parts(burst=BurstState(flag_bits, is_active))
        first_index = max(0, index + 1 - window_bits.bit_length()) if is_active else index
        start_reason = f"{window_bits.bit_count()} of the last {START_WINDOW_IMAGES} images were flagged"
        add_event(
            transaction,
            "burst" if is_active else "recovered",
            start_reason if is_active else "the burst of flagged images is over",
            float(capture_times[index]),
            environment=reply.environment,
            batch_id=reply.batch_id,
            start_time=float(capture_times[first_index]),
            top_images=find_top_images(reply, scores[first_index : index + 1], first_index) if is_active else [],
        )
    if flag_bits != transaction.stream.burst.flag_bits:
        transaction.update_parts(burst=BurstState(flag_bits, is_active))
