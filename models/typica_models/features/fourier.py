"""Random Fourier features, which approximate a Gaussian kernel. Stored classifiers depend on their exact values."""

import hashlib
import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

FOURIER_FEATURE_COUNT = 2560  # trades accuracy against the size and cost of the Gram matrix, which are quadratic in it
FREQUENCY_SCALE = 1.5  # inverse length scale of the kernel: higher is more local


def append_fourier_features(vectors: Tensor) -> Tensor:
    """Map (N, D) to (N, D + FOURIER_FEATURE_COUNT + 1): `vectors`, their Fourier features, and a bias column."""
    directions, phases = _build_projection(vectors.shape[1], vectors.device)
    angles = torch.addmm(phases, vectors, directions, alpha=FREQUENCY_SCALE)
    fourier_features = angles.cos_().mul_(math.sqrt(2 / FOURIER_FEATURE_COUNT))
    return torch.cat([vectors, fourier_features, vectors.new_ones(len(vectors), 1)], 1)


@lru_cache(maxsize=4)
def _build_projection(dimension: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return random signs (dimension, FOURIER_FEATURE_COUNT) and evenly spaced phases (FOURIER_FEATURE_COUNT,).

    The signs come from SHAKE-128, whose output, unlike a library's random generator, is the same in every version.
    """
    digest = hashlib.shake_128(b"typica fourier features").digest(dimension * FOURIER_FEATURE_COUNT // 8)
    bits = np.unpackbits(np.frombuffer(digest, np.uint8)).reshape(dimension, FOURIER_FEATURE_COUNT)
    phases = torch.arange(FOURIER_FEATURE_COUNT) * (math.tau / FOURIER_FEATURE_COUNT)
    return (2 * torch.from_numpy(bits).float() - 1).to(device), phases.to(device)
