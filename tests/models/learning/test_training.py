"""The losses and the optimizer against torch's implementations, and device selection."""

import numpy as np
import pytest
import torch

from tests.models.learning.synthetic import SIZE, compute_relative_error, draw_images, train_learner
from typica_models.devices import select_device
from typica_models.learning import AutoLearner, CultLearner, auto
from typica_models.learning.losses import compute_cross_entropy, compute_cross_entropy_surrogate
from typica_models.learning.training import Adam, Speedups, run_optimizer_step

SPOTS, BARS = draw_images("spots", 300), draw_images("bars", 300, tint=(1.0, 0.5, 0.2))


@pytest.mark.parametrize("channel_count", [1, 3])
def test_the_surrogate_has_the_gradient_of_the_cross_entropy(channel_count):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(4, 5, 6, 3, generator=generator, requires_grad=True)
    images, weights = torch.rand(4, 5, 6, channel_count, generator=generator), torch.rand(4, generator=generator)
    expected = torch.autograd.grad((weights * compute_cross_entropy(logits, images)).sum(), logits)
    torch.testing.assert_close(
        torch.autograd.grad(compute_cross_entropy_surrogate(logits, images, weights), logits), expected
    )


def test_adam_matches_torch_with_gradient_clipping():
    initial = torch.randn(5, 3, generator=torch.Generator().manual_seed(0))
    actual, expected = (initial.clone().requires_grad_() for _ in range(2))
    optimizer = Adam([actual], 0.1, weight_decay=0.1, max_gradient_norm=2.0)
    reference = torch.optim.Adam([expected], 0.1, weight_decay=0.1)
    for _ in range(10):
        run_optimizer_step(lambda: (actual.T @ actual).square().sum(), [optimizer])
        reference.zero_grad()
        (expected.T @ expected).square().sum().backward()
        torch.nn.utils.clip_grad_norm_([expected], 2.0)
        reference.step()
    torch.testing.assert_close(actual, expected)


def test_alpha_is_the_kl_of_the_gaussian_fitted_to_sampled_latents():
    learner, images = train_learner(CultLearner(SIZE), SPOTS), SPOTS.repeat(40, 0)
    with torch.no_grad():
        z = learner.vae.encode(torch.from_numpy(images) / 255).sample_latents(torch.Generator().manual_seed(0))
    fitted, prior = torch.distributions.Normal(z.mean(0), z.std(0)), torch.distributions.Normal(0, 1)
    alpha = float(torch.distributions.kl_divergence(fitted, prior).sum())
    assert learner.estimate_latent_kl(images) == pytest.approx(alpha, rel=0.05)


def test_alpha_from_a_subsample_is_unbiased(monkeypatch):
    learner, rng = train_learner(AutoLearner(SIZE), SPOTS), np.random.default_rng(0)
    batches = [rng.permutation(SPOTS)[:64] for _ in range(100)]
    sampled = np.mean([learner.estimate_latent_kl(batch) for batch in batches])
    uncorrected = np.mean([learner.estimate_latent_kl(batch[::4]) for batch in batches])
    monkeypatch.setattr(AutoLearner, "latent_kl_sample_size", None)
    expected = np.mean([learner.estimate_latent_kl(batch) for batch in batches])
    assert abs(sampled - expected) < (uncorrected - expected) / 3


def test_a_gpu_that_cannot_run_a_kernel_is_not_selected(monkeypatch, caplog):
    def raise_cuda_error(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAdvice follows.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    assert select_device("auto") == "cpu"
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("WARNING", "Using the CPU, not CUDA: CUDA error: no kernel image is available for execution on the device")
    ]
    with pytest.raises(ValueError, match="not available: CUDA error: no kernel image"):
        select_device("cuda:0")
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.full(shape, 1.0))
    assert select_device("auto") == "cuda"


def test_device_names_are_validated():
    assert select_device("cpu") == "cpu"
    assert select_device("auto") == ("cuda" if torch.cuda.is_available() else "cpu")
    with pytest.raises(ValueError, match="not available"):
        select_device("cuda:99")
    with pytest.raises(ValueError, match="unknown device"):
        select_device("gpu")


def test_a_training_job_runs_in_bf16(monkeypatch):
    learner, reference = AutoLearner(SIZE), AutoLearner(SIZE)
    monkeypatch.setattr(auto, "MAX_BATCH_SIZE", 8)  # most CPUs emulate bf16, slowly
    learner.speedups = Speedups(bf16=True)
    errors = [
        compute_relative_error(train_learner(train_learner(model, SPOTS, effort=0), BARS, 1, effort=0), SPOTS)
        for model in (learner, reference)
    ]
    assert errors[0] != errors[1]
    assert errors[0] == pytest.approx(errors[1], rel=0.2)
