"""Device selection, and the transfer of images to a device."""

import logging
import re
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor

from typica_models.images import Pixels

log = logging.getLogger(__name__)

MAX_CHUNK_PIXELS = 1 << 19  # per forward pass: larger chunks are hardly faster, and take more memory
MAX_CHUNK_IMAGES = 1024  # the same bound for tiny images, whose activations are larger than their pixels


def select_device(name: str) -> str:
    """Resolve "auto", "cpu", "cuda" or "cuda:N" to a torch device. Raise ValueError if it is absent or fails."""
    if name == "auto":
        if error := _find_cuda_error("cuda"):
            # Using the CPU is expected of a CPU build of torch, and deserves a warning in a CUDA build.
            log.log(logging.WARNING if torch.version.cuda else logging.INFO, "Using the CPU, not CUDA: %s", error)
        return "cpu" if error else "cuda"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", name):
        raise ValueError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    if name != "cpu" and (error := _find_cuda_error(name)):
        raise ValueError(f"device {name!r} is not available: {error}")
    return name


def find_device_error(device: str) -> str | None:
    """Run a test kernel on `device`, and return the error message if it fails.

    torch reports a GPU as available even if the wheel has no kernels for it, and after some errors, such as an illegal
    memory access, every later call in the process fails. Only running a kernel detects these cases.
    """
    try:
        ones = torch.ones(8, 8, device=device)
        total = (ones @ ones).sum().item()
    except RuntimeError as error:
        return str(error).partition("\n")[0] or type(error).__name__
    return None if total == 8**3 else "a test kernel gave a wrong result"


def _find_cuda_error(device: str) -> str | None:
    if not torch.cuda.is_available():
        return "torch finds no GPU, or no driver new enough" if torch.version.cuda else "this torch has no CUDA support"
    device_count = torch.cuda.device_count()
    if int(device.partition(":")[2] or 0) >= device_count:
        return f"torch sees {device_count} CUDA devices"
    return find_device_error(device)


@cache
def get_matmul_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32, which is faster than emulated bfloat16."""
    if device.type == "cuda":
        has_native_bfloat16 = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        has_native_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_native_bfloat16 else torch.float32


def to_device(pixels: Pixels, device: str) -> Tensor:
    """Return `pixels` as a uint8 tensor. On the CPU it shares their memory, unless they are read-only or strided."""
    return torch.from_numpy(np.require(pixels, requirements=("C", "W"))).to(device)


def to_unit_range(pixels: Tensor) -> Tensor:
    """Convert uint8 to float32 in 0..1."""
    return pixels.float().div_(255)


def split_into_chunks(pixels: Pixels) -> Iterator[Pixels]:
    """Yield slices of the batch `pixels`, each within `MAX_CHUNK_PIXELS` and `MAX_CHUNK_IMAGES`."""
    chunk_size = min(MAX_CHUNK_IMAGES, max(1, MAX_CHUNK_PIXELS // (pixels.shape[1] * pixels.shape[2])))
    return (pixels[start : start + chunk_size] for start in range(0, len(pixels), chunk_size))
