"""Runs a training step as a CUDA graph: its kernels are captured once, and then replayed with one launch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Generator

WARM_UP_STEP_COUNT = 3  # eager steps in which CUDA's libraries allocate workspaces, which is not allowed during capture

# Graphs share cuBLAS's workspace, and torch frees it when any of them is destroyed. So only one may exist at a time.
_GRAPH_LOCK = threading.Lock()


@contextmanager
def capture_step(step: Callable[[], None], generator: Generator) -> Iterator[Callable[[], None]]:
    """Yield a replacement for `step`, whose randomness must all come from `generator`.

    Other threads may use the device meanwhile.
    """
    graph, side_stream, call_count = torch.cuda.CUDAGraph(), _get_side_stream(generator.device), 0

    def run_step() -> None:
        nonlocal call_count
        call_count += 1
        if call_count <= WARM_UP_STEP_COUNT:
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream):
                step()
            torch.cuda.current_stream().wait_stream(side_stream)
            return
        if call_count == WARM_UP_STEP_COUNT + 1:
            graph.register_generator_state(generator)
            with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
                step()
        graph.replay()

    with _GRAPH_LOCK, torch.cuda.device(generator.device):
        try:
            yield run_step
        finally:
            graph.reset()


@cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    """Cached because every stream that is ever used retains its own workspaces."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
