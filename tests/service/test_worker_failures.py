"""A real worker, with errors injected into its training jobs."""

import sys

from tests.feeds import Feed, draw_images
from tests.processes import Worker, wait_until

FAULTY_WORKER = """
import torch
from typica_models.learning import AutoLearner
from typica_models.snapshots import DivergenceError
from typica_service.cli import main
from typica_service.worker import loop

learn, loop.MIN_BACKOFF_SECONDS = AutoLearner.learn, 0.1

def raise_cuda_error(*_, **__):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")

def learn_with_errors(self, environment, pixels, **options):
    if self.size == (8, 8):  # as CUDA does, every later call fails too
        torch.ones = raise_cuda_error
        raise_cuda_error()
    if self.seed == 0:
        raise DivergenceError("the loss is not finite")
    if self.seed == 1:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return learn(self, environment, pixels, **options)

AutoLearner.learn = learn_with_errors
main()
"""


def test_a_failed_job_is_retried_with_another_seed_and_only_a_lost_device_stops_the_worker(
    server_without_worker, enter_context
):
    server = server_without_worker
    worker = enter_context(Worker(server.redis_url, program=[sys.executable, "-c", FAULTY_WORKER]))
    recoverable_feed = Feed(server.http, "recoverable")
    recoverable_feed.send(draw_images(0, 128))
    status = recoverable_feed.wait_until_trained()
    assert (status["model_version"] > 0, status["training"]["error"]) == (True, None)
    assert sorted(event["reason"] for event in recoverable_feed.events("training_failed")) == [
        "DivergenceError: the loss is not finite",
        "OutOfMemoryError: CUDA out of memory",
    ]
    assert worker.process.poll() is None

    fatal_feed = Feed(server.http, "fatal")
    fatal_feed.send(draw_images(0, 128, side=8))
    assert wait_until(worker.process.poll) == 1
    assert "The worker stops, since cpu no longer computes: CUDA error: an illegal memory access" in worker.output
    training = fatal_feed.get("/status")["training"]
    assert ("illegal memory access" in training["error"], training["progress"]) == (True, None)  # lease released

    enter_context(Worker(server.redis_url))
    assert fatal_feed.wait_until_trained()["model_version"] > 0
