"""The serialization format of every model: safetensors, with non-tensor values as JSON in a header tensor."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

FORMAT_VERSION = 1  # increment it when a stored tensor changes its meaning
HEADER_KEY = "header"


class DivergenceError(ArithmeticError):
    """Training diverged. Discard the model and load its last snapshot."""


def require_finite(tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        # A NaN or infinity propagates through a sum, which is several times cheaper than an elementwise test.
        if not tensor.sum().isfinite():
            raise DivergenceError(f"{name} is not finite")


def serialize_snapshot(kind: str, values: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bytes:
    """Serialize JSON `values` and `tensors` as a model of `kind`. Raise DivergenceError if a tensor is not finite."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    require_finite(cpu_tensors)
    header = json.dumps({"kind": kind, "format": FORMAT_VERSION, "values": values}).encode()
    return safetensors.torch.save(cpu_tensors | {HEADER_KEY: torch.frombuffer(bytearray(header), dtype=torch.uint8)})


def deserialize_snapshot(kind: str, blob: bytes) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the values and CPU tensors in `blob`. Raise ValueError unless it is a snapshot of `kind`."""
    try:
        tensors = safetensors.torch.load(blob)
        header = json.loads(tensors.pop(HEADER_KEY).numpy().tobytes())
    except (SafetensorError, KeyError) as error:
        raise ValueError(f"not a snapshot: {error}") from error
    if (header["kind"], header["format"]) != (kind, FORMAT_VERSION):
        raise ValueError(
            f"expected {kind!r} in format {FORMAT_VERSION}, found {header['kind']!r} in format {header['format']}"
        )
    return header["values"], tensors
