"""A short code of an image's coarse structure, which a small encoder does not learn from pixels.

Pinned model versions depend on its exact values.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from typica_models.features.dct import build_dct_basis
from typica_models.features.gradients import COLOR_CELLS, GRADIENT_CELLS, ORIENTATION_COUNT

ASYMMETRIC_WEIGHT = 0.6  # of terms that change sign when an image is mirrored or its contrast is inverted
CHROMA_WEIGHT = 2.0  # relative to the gradient terms
CHROMA_FREQUENCIES = ((0, 0), (0, 1), (0, 2), (2, 0))  # (x, y) in half cycles; all are invariant to mirroring
SOFT_NORM = 0.15  # a code with a smaller norm is not scaled up to 1, which would amplify a blank image's noise


def compute_structure_code(features: Tensor, dimension: int) -> Tensor:
    """Project gradient `features` (N, D) to (N, dimension).

    The result has about unit norm, so that a low-contrast image is not the nearest neighbor of every other.
    """
    code = features @ build_structure_basis(dimension).to(features.device)
    return code * (code.square().sum(1, keepdim=True) + SOFT_NORM**2).rsqrt()


@cache
def build_structure_basis(dimension: int) -> Tensor:
    """Return (D, dimension): the lowest-frequency basis vectors of the gradient features, by orientation and cell."""
    angles = torch.arange(ORIENTATION_COUNT) * math.tau / ORIENTATION_COUNT
    cell_basis = build_dct_basis(GRADIENT_CELLS, GRADIENT_CELLS).T
    color_basis = build_dct_basis(COLOR_CELLS, COLOR_CELLS).T
    terms = []
    for harmonic in range(ORIENTATION_COUNT // 2):
        for is_sine in (False, True)[: 1 + bool(harmonic)]:
            orientation = F.normalize((harmonic * angles).sin() if is_sine else (harmonic * angles).cos(), dim=0)
            for x_frequency in range(GRADIENT_CELLS):
                for y_frequency in range(GRADIENT_CELLS):
                    weight = ASYMMETRIC_WEIGHT ** (harmonic % 2 + (harmonic + is_sine + x_frequency) % 2)
                    priority = weight / (1 + math.hypot(x_frequency, y_frequency)) / (1 + harmonic / 10)
                    spatial = torch.kron(cell_basis[x_frequency], cell_basis[y_frequency])
                    terms.append((priority, weight * torch.kron(orientation, spatial)))
    color_terms = torch.stack([torch.kron(color_basis[x], color_basis[y]) for x, y in CHROMA_FREQUENCIES], 1)
    chroma = CHROMA_WEIGHT * torch.kron(color_terms, torch.eye(2))
    terms.sort(key=lambda term: -term[0])
    # The constant term is skipped: it is about the same in every image.
    gradients = torch.stack([vector for _, vector in terms[1 : 1 + dimension - chroma.shape[1]]], 1)
    return torch.block_diag(gradients, torch.zeros(COLOR_CELLS**2, 0), chroma)  # type: ignore[no-untyped-call,no-any-return]
