"""Waits for a condition by polling."""

from collections.abc import Callable

import tenacity

POLL_INTERVAL_SECONDS = 0.25


def poll_until[Value](fetch_value: Callable[[], Value], is_done: Callable[[Value], bool], timeout: float) -> Value:
    """Returns the first value that satisfies `is_done`, or the latest one once `timeout` seconds have passed."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_not_result(is_done),
        wait=tenacity.wait_fixed(POLL_INTERVAL_SECONDS),
        stop=tenacity.stop_after_delay(timeout),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    return retrying(fetch_value)
