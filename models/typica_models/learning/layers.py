"""Layers that can grow, and that are initialized from an explicit generator, never from torch's global one."""

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn


def pad_in_place(tensor: Tensor, shape: Sequence[int]) -> None:
    """Zero-pad `tensor` to `shape`, so that a network's outputs and an optimizer's references stay valid."""
    if tensor.shape != tuple(shape):
        padded = tensor.new_zeros(tuple(shape))
        padded[tuple(slice(length) for length in tensor.shape)] = tensor.detach()
        tensor.data = padded


def load_resized_state(module: nn.Module, state_dict: Mapping[str, Tensor]) -> None:
    """Like `module.load_state_dict`, but the module's tensors take the shapes of those in `state_dict`."""
    for name, tensor in module.state_dict(keep_vars=True).items():
        tensor.data = state_dict[name].detach().to(tensor.device, copy=True)


def sample_initial_weights(shape: Sequence[int], fan_in: int, generator: Generator) -> Tensor:
    """Sample as torch initializes a linear layer with `fan_in` inputs."""
    bound = fan_in**-0.5
    return torch.empty(tuple(shape), device=generator.device).uniform_(-bound, bound, generator=generator)


class GrowableLinear(nn.Module):
    __call__: Callable[[GrowableLinear, Tensor], Tensor]

    def __init__(self, input_count: int, output_count: int, generator: Generator) -> None:
        super().__init__()
        self.weight = nn.Parameter(sample_initial_weights((input_count, output_count), input_count, generator))
        self.bias = nn.Parameter(sample_initial_weights((output_count,), input_count, generator))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias, inputs, self.weight)

    def add_zero_features(self, *, input_count: int = 0, output_count: int = 0) -> None:
        """Append `input_count` inputs and `output_count` outputs, with zero weights."""
        pad_in_place(self.weight, (self.weight.shape[0] + input_count, self.weight.shape[1] + output_count))
        pad_in_place(self.bias, self.weight.shape[1:])

    def add_random_output(self, generator: Generator) -> None:
        """Append an output with random weights. Zero weights would pass no gradient to earlier layers."""
        self.add_zero_features(output_count=1)
        self.weight.data[:, -1] = sample_initial_weights(self.weight.shape[:1], len(self.weight), generator)


class BatchNorm(nn.Module):
    """Uses batch statistics only while gradients are enabled: grad mode is thread-local, and `train()` is not."""

    __call__: Callable[[BatchNorm, Tensor], Tensor]
    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, inputs: Tensor) -> Tensor:
        return F.batch_norm(inputs, self.mean, self.variance, self.weight, self.bias, training=torch.is_grad_enabled())
