"""Logging, thread pools and garbage collection, set up at the start of each process."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager


def configure_logging() -> None:
    """Logs Typica at level INFO, and libraries at level WARNING."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("typica_service").setLevel(logging.INFO)


def prepare_process(thread_count: int) -> None:
    """Call before importing numpy or torch, which size their thread pools on import."""
    configure_logging()
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(variable, str(thread_count))


@contextmanager
def freeze_allocations() -> Iterator[None]:
    """Excludes the objects created up to the end of the block from garbage collection. Use it around large imports.

    Otherwise the collector traverses all of torch many times during the import, and later during requests.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
