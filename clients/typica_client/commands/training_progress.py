"""Waits for a stream's training for as long as it makes progress."""

import logging
import math
import time

from typica_client.client import Client
from typica_client.errors import TypicaError
from typica_client.polling import poll_until
from typica_client.replies import Status

STALL_TIMEOUT_SECONDS = 600
LOG_INTERVAL_SECONDS = 5

log = logging.getLogger("typica_client")


def wait_for_training(client: Client) -> Status:
    """Logs progress until training is idle. Raises if nothing changes for STALL_TIMEOUT_SECONDS."""
    status, last_log_time = client.status(), -math.inf
    while not status.training.idle:
        if time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
            progress, last_log_time = status.training.progress, time.monotonic()
            log.info("training: %s", "queued" if progress is None else f"{progress:.0%}")
        status = _wait_for_progress(client, status)
    return status


def _wait_for_progress(client: Client, previous_status: Status) -> Status:
    def has_progressed(status: Status) -> bool:
        # `progress` restarts with each training job, so any change counts, except in a job that keeps failing.
        training = status.training
        return training.idle or (training.progress != previous_status.training.progress and not training.error)

    status = poll_until(client.status, has_progressed, STALL_TIMEOUT_SECONDS)
    if not has_progressed(status):
        cause = status.training.error or "check that a worker is running"
        raise TypicaError(f"training has made no progress for {STALL_TIMEOUT_SECONDS:g} s: {cause}")
    return status
