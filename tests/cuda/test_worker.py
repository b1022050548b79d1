"""A worker process with real CUDA errors."""

import sys

from tests.feeds import Feed, draw_images
from tests.processes import Worker, wait_until

FAULTY_WORKER = """
import torch
from typica_models.learning import training
from typica_service.cli import main

run_optimizer_step, calls = training.run_optimizer_step, []

def step_with_errors(*arguments, **options):
    run_optimizer_step(*arguments, **options)
    calls.append(None)
    if len(calls) == 1:
        torch.empty(1 << 50, device="cuda")
    if len(calls) == 2:  # an index out of range, which raises a device-side assert
        torch.ones(1, device="cuda")[torch.full((1,), 9, device="cuda")].item()

training.run_optimizer_step = step_with_errors
main()
"""


def test_a_worker_survives_out_of_memory_and_exits_after_a_fatal_error(start_server, enter_context):
    server = start_server("--no-worker")
    worker = enter_context(Worker(server.redis_url, program=[sys.executable, "-c", FAULTY_WORKER]))
    feed = Feed(server.http, "camera")
    feed.send(draw_images(0, 128))
    assert wait_until(worker.process.poll) == 1
    assert "The worker stops, since cuda no longer computes: CUDA error: device-side assert" in worker.output
    assert "OutOfMemoryError" in min(feed.events("training_failed"), key=lambda event: event["time"])["reason"]

    enter_context(Worker(server.redis_url))
    status = feed.wait_until_trained()
    assert (status["model_version"] > 0, status["training"]["device"]) == (True, "cuda")
