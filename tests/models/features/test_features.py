"""Stored models and pinned versions depend on the exact values of the fixed features."""

import numpy as np
import pytest
import torch

from tests.models.tolerances import EPSILON, assert_matches_stored, compute_sum_tolerance
from typica_models.features.fourier import append_fourier_features
from typica_models.features.gradients import GRADIENT_SPACE, extract_gradient_features
from typica_models.features.structure import build_structure_basis, compute_structure_code


def test_structure_code_matches_stored_values():
    angles, weights = torch.arange(440.0).sqrt().mul(9), torch.arange(64.0)
    features = angles.sin()[None]
    code = compute_structure_code(features, 64)[0]
    # An entry is a dot product of 440 terms, each off by an ulp of its angle, divided by the norm of all 64 products.
    product_error = compute_sum_tolerance(440, float(features.norm())) + EPSILON * float(angles.max())
    tolerance = product_error / float((features @ build_structure_basis(64)).norm())
    assert_matches_stored(code[[0, 30, 63]], [0.02321, 0.02074, -0.04913], tolerance, decimals=5)
    assert_matches_stored(code @ weights, 16.57087, tolerance * float(weights.norm()), decimals=5)


@pytest.mark.parametrize(
    ("channel_count", "expected"),
    [
        (3, [-0.24957, -0.00732, 0.06976, 0.05685, -0.00032, 0.00071]),
        (1, [-0.28813, 0.01353, 0.05408, 0.06679, -0.0009, 0.0]),
    ],
)
def test_gradient_features_match_stored_values(channel_count, expected):
    pixels = (np.arange(70 * 28 * 28 * 3) ** 2 // 97 % 256).astype(np.uint8).reshape(70, 28, 28, 3)
    (vectors,) = extract_gradient_features(pixels[..., :channel_count], "cpu")
    assert vectors.shape == (70, GRADIENT_SPACE.dimension)
    weights = torch.arange(440.0).sin()
    tolerance = compute_sum_tolerance(28 * 28, 1)  # an entry pools every pixel, and is at most 1
    assert_matches_stored(vectors[[0, 69]] @ weights, expected[:2], tolerance * float(weights.norm()), decimals=5)
    assert_matches_stored(vectors[69, [0, 391, 392, 439]], expected[2:], tolerance, decimals=5)


def test_fourier_features_match_stored_values():
    features = append_fourier_features(torch.linspace(-0.5, 0.5, 8)[None])[0, 8:12]
    # Each is sqrt(2 / 2560) times the cosine of a sum of 9 terms, whose absolute values add up to less than 4.
    tolerance = (2 / 2560) ** 0.5 * (compute_sum_tolerance(9, 4) + 2 * EPSILON)
    assert_matches_stored(features, [0.0223715, -0.003929, 0.0253657, 0.0255078], tolerance, decimals=7)
