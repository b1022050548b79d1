"""A bounded queue of frames between the thread that reads a source and the thread that sends it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from typica_client.sources.base import Batch, SourceOptions, get_byte_count

MAX_FRAMES = 256
MAX_BATCHES = 2  # the queue's limit in bytes, as a multiple of `batch_bytes`


class Frame(NamedTuple):
    image: NDArray[Any] | bytes
    id: str
    time: float


class FrameQueue:
    """When it is full, a file's reader blocks. A live source cannot wait, so its oldest frame is dropped."""

    def __init__(self, options: SourceOptions, is_live: bool) -> None:
        self.dropped_count = 0
        self.stop_event = threading.Event()
        self._options = options
        self._is_live = is_live
        self._frames: deque[Frame] = deque()
        self._byte_count = 0
        self._nonempty_since = 0.0
        self._is_finished = False
        self._error: Exception | None = None
        self._condition = threading.Condition()

    def put_frame(self, frame: Frame) -> None:
        with self._condition:
            while self._is_full() and not self.stop_event.is_set():
                if self._is_live:
                    self._pop_frame()
                    self.dropped_count += 1
                else:
                    self._condition.wait()
            if not self._frames:
                self._nonempty_since = time.monotonic()
            self._frames.append(frame)
            self._byte_count += get_byte_count(frame.image)
            if self._is_batch_ready() or len(self._frames) == 1:
                self._condition.notify_all()

    def read_batches(self, produce_frames: Callable[[], None]) -> Generator[Batch]:
        """Runs `produce_frames` in a thread, yields its frames as batches, and re-raises its exception.

        `produce_frames` must return once `stop_event` is set.
        """
        thread_name = threading.current_thread().name
        producer = threading.Thread(target=self._run_producer, args=(produce_frames,), name=thread_name, daemon=True)
        producer.start()
        try:
            while frames := self._take_batch():
                times = None if self._options.times == "none" else [frame.time for frame in frames]
                yield Batch([frame.image for frame in frames], [frame.id for frame in frames], None, "NHWC", times)
            if self._error:
                raise self._error
        finally:
            self.stop_event.set()
            with self._condition:
                self._condition.notify_all()
            producer.join(1 if self._is_live else None)  # a blocked read from a camera cannot be interrupted

    def _run_producer(self, produce_frames: Callable[[], None]) -> None:
        try:
            produce_frames()
        except Exception as error:
            self._error = error
        with self._condition:
            self._is_finished = True
            self._condition.notify_all()

    def _take_batch(self) -> list[Frame]:
        with self._condition:
            self._condition.wait_for(lambda: self._frames or self._is_finished)
            flush_timeout = self._nonempty_since + self._options.flush_after - time.monotonic()
            self._condition.wait_for(self._is_batch_ready, flush_timeout if self._is_live else None)
            frames: list[Frame] = []
            min_remaining_bytes = self._byte_count - self._options.batch_bytes
            while self._frames and len(frames) < self._options.batch_size and self._byte_count > min_remaining_bytes:
                frames.append(self._pop_frame())
            self._condition.notify_all()
            return frames

    def _pop_frame(self) -> Frame:
        self._byte_count -= get_byte_count(self._frames[0].image)
        return self._frames.popleft()

    def _is_full(self) -> bool:
        return (
            len(self._frames) >= max(MAX_FRAMES, self._options.batch_size)
            or self._byte_count >= MAX_BATCHES * self._options.batch_bytes
        )

    def _is_batch_ready(self) -> bool:
        return (
            self._is_finished
            or len(self._frames) >= self._options.batch_size
            or self._byte_count >= self._options.batch_bytes
        )
