"""The worker process."""

import asyncio
import logging
import os
import signal
import socket
from contextlib import suppress

from typica_service.domain.errors import FatalError
from typica_service.domain.settings import Settings
from typica_service.runtime.process_setup import freeze_allocations, prepare_process
from typica_service.storage import presence
from typica_service.storage.connection import REDIS_ERRORS, RedisConnection

log = logging.getLogger(__name__)

NICENESS = 5  # on a shared machine detection has priority, and training still gets about a quarter of a busy core


async def run_worker(settings: Settings, connection: RedisConnection) -> None:
    """Runs training jobs until SIGINT or SIGTERM."""
    os.nice(NICENESS)
    prepare_process(settings.worker_threads or max(1, (os.process_cpu_count() or 1) - 1))
    with freeze_allocations():
        from typica_models.devices import select_device
        from typica_service.features.training.job_context import WorkerResources
        from typica_service.runtime.composition import create_core_services
        from typica_service.worker.loop import DeviceLostError, Worker

    try:
        device = select_device(settings.device)
    except (ValueError, RuntimeError) as error:
        raise FatalError(str(error)) from error
    with suppress(*REDIS_ERRORS):
        await connection.get_client()  # raises FatalError for a newer stored format
    log.info("Training on %s", device)
    services = create_core_services(settings, connection, device)
    worker = Worker(services.store, services.pipelines, WorkerResources(connection, settings, device))
    worker_task = asyncio.create_task(worker.run())
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, worker_task.cancel)  # which releases its leases
    try:
        with suppress(asyncio.CancelledError):
            await worker_task
    except* DeviceLostError as errors:
        first_error: BaseException = errors
        while isinstance(first_error, BaseExceptionGroup):
            first_error = first_error.exceptions[0]
        log.critical("The worker stops, since %s", first_error)
        os._exit(1)  # a broken CUDA context can hang the interpreter's shutdown


async def check_worker(connection: RedisConnection) -> None:
    """Raises FatalError unless a worker on this host is connected to Redis."""
    try:
        workers = await presence.list_workers(connection)
    except REDIS_ERRORS as error:
        raise FatalError(f"Redis is unavailable: {error}") from error
    if all(worker.host != socket.gethostname() for worker in workers):
        raise FatalError("no worker of this host is connected")
