"""Shares a process's cores and its GPU fairly among streams.

A request is split into small work items, which wait in a queue of their stream. A free thread serves the stream that
was served least recently. On a GPU it also takes compatible items from other streams, and runs them as one batch.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache

from typica_service.domain.errors import ClientDisconnectedError

GPU_THREAD_COUNT = 2  # one prepares its batch while the other's runs
INTERACTIVE_THREADS_PER_CORE = 2
MAX_REMEMBERED_STREAMS = 4096


class Requester(NamedTuple):
    """On whose behalf work runs."""

    stream_name: str
    wait_for_disconnect: Callable[[], Awaitable[None]] | None = None  # returns once the HTTP client has gone


class Operation[Input, Output](NamedTuple):
    """A function from a list of inputs to one output for each."""

    run: Callable[[list[Input]], Sequence[Output]]
    device: str = "cpu"
    max_batch_size: int = 1
    batch_key: Hashable = None  # operations with equal keys, other than None, can run each other's inputs


class _WorkItem(NamedTuple):
    operation: Operation[Any, Any]
    input: object
    future: asyncio.Future[Any]

    def can_join(self, first: _WorkItem) -> bool:
        key = self.operation.batch_key
        return self.operation is first.operation or (key is not None and key == first.operation.batch_key)


class _Lane:
    """A pool of threads, with one FIFO queue for each stream. Its methods run on the event loop."""

    def __init__(self, name: str, thread_count: int) -> None:
        self._executor = ThreadPoolExecutor(thread_count, name)
        self._idle_thread_count = thread_count
        self._queues: dict[str, deque[_WorkItem]] = {}
        self._clock = itertools.count(1)
        self._last_served: LRUCache[str, int] = LRUCache(MAX_REMEMBERED_STREAMS)

    def submit_items(self, stream_name: str, items: Sequence[_WorkItem]) -> None:
        self._queues.setdefault(stream_name, deque()).extend(items)
        self._dispatch_batches()

    def _dispatch_batches(self) -> None:
        while self._idle_thread_count and (batch := self._take_batch()):
            self._idle_thread_count -= 1
            inputs = [item.input for item in batch]
            result = asyncio.get_running_loop().run_in_executor(self._executor, batch[0].operation.run, inputs)
            result.add_done_callback(partial(self._finish_batch, batch))

    def _take_batch(self) -> list[_WorkItem]:
        batch: list[_WorkItem] = []
        for stream_name in sorted(self._queues, key=lambda name: self._last_served.get(name, 0)):
            queue = self._queues[stream_name]
            while queue:
                if queue[0].future.done():  # cancelled
                    queue.popleft()
                elif not batch or (len(batch) < batch[0].operation.max_batch_size and queue[0].can_join(batch[0])):
                    batch.append(queue.popleft())
                    self._last_served[stream_name] = next(self._clock)
                else:
                    break
            if not queue:
                del self._queues[stream_name]
        return batch

    def _finish_batch(self, batch: list[_WorkItem], result: asyncio.Future[Sequence[Any]]) -> None:
        self._idle_thread_count += 1
        error = result.exception()
        for index, item in enumerate(batch):
            if item.future.done():
                continue
            if error:
                item.future.set_exception(error)
            else:
                item.future.set_result(result.result()[index])
        self._dispatch_batches()


class InferenceScheduler:
    def __init__(self, cpu_thread_count: int) -> None:
        self._bulk_lane = _Lane("inference", cpu_thread_count)
        # A request for one image gets a thread at once, and shares the cores with the bulk lane through the OS.
        self._interactive_lane = _Lane("inference-interactive", INTERACTIVE_THREADS_PER_CORE * cpu_thread_count)
        self._gpu_lane = _Lane("inference-gpu", GPU_THREAD_COUNT)
        self._interactive_streams: set[str] = set()

    async def map_inputs[Input, Output](
        self, requester: Requester, operation: Operation[Input, Output], inputs: Sequence[Input]
    ) -> list[Output]:
        """Returns the output of `operation` for each input. Raises ClientDisconnectedError if the client leaves."""
        stream_name = requester.stream_name
        if operation.device != "cpu":
            return await _run_in_lane(self._gpu_lane, requester, operation, inputs)
        if len(inputs) != 1 or stream_name in self._interactive_streams:
            return await _run_in_lane(self._bulk_lane, requester, operation, inputs)
        self._interactive_streams.add(stream_name)
        try:
            return await _run_in_lane(self._interactive_lane, requester, operation, inputs)
        finally:
            self._interactive_streams.discard(stream_name)

    async def run_bulk_work[Output](self, requester: Requester, work: Callable[[], Output]) -> Output:
        """Runs `work` on a core when its stream's turn comes."""
        (output,) = await _run_in_lane(self._bulk_lane, requester, Operation(lambda _: [work()]), [None])
        return output


async def _run_in_lane[Input, Output](
    lane: _Lane, requester: Requester, operation: Operation[Input, Output], inputs: Sequence[Input]
) -> list[Output]:
    loop = asyncio.get_running_loop()
    items = [_WorkItem(operation, value, loop.create_future()) for value in inputs]
    lane.submit_items(requester.stream_name, items)
    outputs = asyncio.gather(*(item.future for item in items))
    disconnect = asyncio.ensure_future((requester.wait_for_disconnect or loop.create_future)())
    try:
        await asyncio.wait((outputs, disconnect), return_when=asyncio.FIRST_COMPLETED)
        if not outputs.done():
            raise ClientDisconnectedError("the client closed the connection")
        return outputs.result()
    finally:
        disconnect.cancel()
        for item in items:
            item.future.cancel()
        outputs.add_done_callback(lambda future: future.cancelled() or future.exception())  # marks it as retrieved
