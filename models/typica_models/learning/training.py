"""The training loop of every method, on every device. No step synchronizes with the device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.optim.adam import adam

from typica_models.learning.cuda_graphs import capture_step
from typica_models.learning.layers import pad_in_place

# Cost is measured in parameters × images.
COST_PER_YIELD = 2e9  # about 0.2 s of one core: trades fairness between streams against overhead
GRAPH_COST_PER_YIELD = 1e11  # the same with a CUDA graph, which is captured again after each yield
STEP_OVERHEAD_COST = 2e7  # of a step, besides its matrix products


class Speedups(NamedTuple):
    """`python -m benchmarks.gpu` measures whether they help on a given device."""

    bf16: bool = False
    cuda_graph: bool = False  # has no effect on a CPU


class Adam(nn.Module):
    """torch's fused Adam, with its moments as buffers: they are saved like weights, and grow with their parameters."""

    step_counts: Tensor  # one per parameter
    learning_rate: Tensor  # a scalar on the device, so that a CUDA graph sees its changes

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        max_gradient_norm: float | None = None,
    ) -> None:
        super().__init__()
        self.trained_parameters = list(parameters)
        self.base_learning_rate, self.betas, self.weight_decay = learning_rate, betas, weight_decay
        self.max_gradient_norm = max_gradient_norm
        device = self.trained_parameters[0].device
        self.register_buffer("step_counts", torch.zeros(len(self.trained_parameters), device=device))
        self.register_buffer("learning_rate", torch.tensor(learning_rate, device=device), persistent=False)
        for index, parameter in enumerate(self.trained_parameters):
            self.register_buffer(f"mean_{index}", torch.zeros_like(parameter))
            self.register_buffer(f"square_{index}", torch.zeros_like(parameter))

    @torch.no_grad()
    def apply_gradients(self, gradients: Sequence[Tensor]) -> None:
        first_moments = [getattr(self, f"mean_{index}") for index in range(len(gradients))]
        second_moments = [getattr(self, f"square_{index}") for index in range(len(gradients))]
        for parameter, first, second in zip(self.trained_parameters, first_moments, second_moments, strict=True):
            pad_in_place(first, parameter.shape)
            pad_in_place(second, parameter.shape)
        gradients = [gradient.contiguous() for gradient in gradients]  # the fused kernel ignores strides
        clip_divisor = None
        if self.max_gradient_norm:
            norm = torch.stack([torch.dot(gradient.view(-1), gradient.view(-1)) for gradient in gradients]).sum().sqrt()
            clip_divisor = (norm / self.max_gradient_norm).clamp(min=1)
        adam(
            self.trained_parameters,
            gradients,
            first_moments,
            second_moments,
            [],
            list(self.step_counts),
            fused=True,
            grad_scale=clip_divisor,  # the kernel divides by it, so clipping takes no separate pass
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=self.learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )


def run_optimizer_step(compute_loss: Callable[[], Tensor], optimizers: Sequence[Adam], *, bf16: bool = False) -> None:
    """Take one gradient step. Grad mode and autocast are scoped to it, so neither leaks across a yield."""
    device_type = optimizers[0].learning_rate.device.type
    with torch.enable_grad(), torch.autocast(device_type, torch.bfloat16, enabled=bf16, cache_enabled=False):
        loss = compute_loss()
    parameters = [parameter for optimizer in optimizers for parameter in optimizer.trained_parameters]
    gradients = iter(torch.autograd.grad(loss, parameters))
    for optimizer in optimizers:
        optimizer.apply_gradients([next(gradients) for _ in optimizer.trained_parameters])


def run_training_loop(
    compute_loss: Callable[[], Tensor],
    optimizers: Sequence[Adam],
    generator: Generator,
    *,
    step_count: int,
    batch_size: int,
    lr_schedule: Callable[[float], float],
    speedups: Speedups,
) -> Iterator[float]:
    """Minimize `compute_loss`, which samples `batch_size` images with `generator`, and yield the fraction completed.

    `lr_schedule` maps the fraction completed to a factor on the learning rates. A CUDA graph replays kernels and no
    Python, so any state that changes between two calls of `compute_loss` must be on the device.
    """

    def run_eager_step() -> None:
        run_optimizer_step(compute_loss, optimizers, bf16=speedups.bf16)

    parameter_count = sum(parameter.numel() for optimizer in optimizers for parameter in optimizer.trained_parameters)
    uses_graph = speedups.cuda_graph and generator.device.type == "cuda"
    cost_per_yield = GRAPH_COST_PER_YIELD if uses_graph else COST_PER_YIELD
    steps_per_yield = max(1, round(cost_per_yield / (parameter_count * batch_size + STEP_OVERHEAD_COST)))
    for start in range(0, step_count, steps_per_yield):
        if start:
            yield start / step_count
        with capture_step(run_eager_step, generator) if uses_graph else nullcontext(run_eager_step) as run_step:
            for step_index in range(start, min(start + steps_per_yield, step_count)):
                lr_factor = lr_schedule((step_index + 0.5) / step_count)
                for optimizer in optimizers:
                    optimizer.learning_rate.fill_(optimizer.base_learning_rate * lr_factor)
                run_step()
