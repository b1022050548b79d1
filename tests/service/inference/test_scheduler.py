"""The order in which the inference scheduler serves streams. Work blocks on events, so nothing here is timed."""

import asyncio
import random
import threading

import pytest

from typica_service.domain.errors import ClientDisconnectedError
from typica_service.inference.scheduler import GPU_THREAD_COUNT, InferenceScheduler, Operation, Requester


class GatedWork:
    """An operation's function that records its batches, and blocks until `gate` is set."""

    def __init__(self):
        self.batches, self.gate = [], threading.Event()

    def __call__(self, inputs):
        self.batches.append(inputs)
        assert self.gate.wait(60)
        return inputs

    async def wait_for_batches(self, count):
        async with asyncio.timeout(60):
            while len(self.batches) < count:  # noqa: ASYNC110
                await asyncio.sleep(0.001)


async def start_request(scheduler, requester, operation, inputs):
    task = asyncio.create_task(scheduler.map_inputs(requester, operation, inputs))
    await asyncio.sleep(0)
    return task


def test_streams_take_turns_however_much_each_has_queued():
    async def run_requests():
        scheduler, work = InferenceScheduler(1), GatedWork()
        tasks = [
            await start_request(scheduler, Requester(name), Operation(work), [name] * count)
            for name, count in (("a", 50), ("a", 50), ("b", 3), ("c", 3))
        ]
        work.gate.set()
        await asyncio.gather(*tasks)
        return "".join(batch[0] for batch in work.batches)

    assert asyncio.run(run_requests()) == "abc" * 3 + "a" * 97


def test_one_image_is_served_while_every_bulk_thread_is_busy():
    async def run_requests():
        scheduler, work = InferenceScheduler(2), GatedWork()
        tasks = [await start_request(scheduler, Requester(f"bulk-{i}"), Operation(work), range(64)) for i in range(6)]
        await work.wait_for_batches(2)
        async with asyncio.timeout(60):
            assert await scheduler.map_inputs(Requester("line"), Operation(list), ["part"]) == ["part"]
        assert len(work.batches) == 2
        work.gate.set()
        await asyncio.gather(*tasks)

    asyncio.run(run_requests())


def test_the_queued_work_of_a_disconnected_client_is_dropped():
    async def run_requests():
        scheduler, work, disconnected = InferenceScheduler(1), GatedWork(), asyncio.Event()
        abandoned = await start_request(scheduler, Requester("a", disconnected.wait), Operation(work), range(100))
        await work.wait_for_batches(1)
        disconnected.set()
        with pytest.raises(ClientDisconnectedError):
            await abandoned
        work.gate.set()
        assert await scheduler.map_inputs(Requester("a"), Operation(work), ["x", "y"]) == ["x", "y"]
        return work.batches

    assert asyncio.run(run_requests()) == [[0], ["x"], ["y"]]


def test_a_gpu_batch_spans_the_requests_that_share_a_key():
    async def run_requests():
        scheduler, work = InferenceScheduler(1), GatedWork()
        keys = [*(f"busy-{index}" for index in range(GPU_THREAD_COUNT)), "x", "y", "x", "x", "x"]
        tasks = [
            await start_request(scheduler, Requester(f"stream-{index}"), Operation(work, "cuda", 3, key), [key])
            for index, key in enumerate(keys)
        ]
        work.gate.set()
        assert await asyncio.gather(*tasks) == [[key] for key in keys]
        return sorted(batch for batch in work.batches if not batch[0].startswith("busy"))

    assert asyncio.run(run_requests()) == [["x"], ["x", "x", "x"], ["y"]]


@pytest.mark.parametrize("seed", range(5))
def test_each_request_gets_its_own_outputs_or_its_own_error(seed):
    rng = random.Random(seed)

    def invert_values(values):
        return [1 / value for value in values]

    async def run_requests(requests):
        scheduler = InferenceScheduler(2)
        calls = (
            scheduler.map_inputs(
                Requester(rng.choice("abc")),
                Operation(invert_values, rng.choice(["cpu", "cuda"]), rng.randint(1, 4)),
                values,
            )
            for values in requests
        )
        return await asyncio.gather(*calls, return_exceptions=True)

    requests = [[rng.randrange(12) for _ in range(rng.randrange(6))] for _ in range(40)]
    for values, result in zip(requests, asyncio.run(run_requests(requests)), strict=True):
        assert isinstance(result, ZeroDivisionError) if 0 in values else result == invert_values(values)
