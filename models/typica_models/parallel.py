"""Thread pools for tensor work. One item per core scales better than all cores on one item, and never busy-waits."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Final

import torch

_CPU_POOL: Final = ThreadPoolExecutor(max(1, (os.process_cpu_count() or 1) // torch.get_num_threads()), "cpu")
_GPU_POOL: Final = ThreadPoolExecutor(1, "gpu")  # one item at a time, which bounds GPU memory


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], device: str | torch.device
) -> list[Result]:
    """Apply `function` to `items` in the pool for `device`, and return the results in order.

    `function` must not call `map_in_parallel`: it would deadlock, waiting for the pool thread that it occupies.
    """
    return list((_CPU_POOL if torch.device(device).type == "cpu" else _GPU_POOL).map(function, items))
