"""A map of up to a few thousand vectors, by exact t-SNE (van der Maaten and Hinton, 2008)."""

from typing import Final

import numpy as np
import torch

from typica_models.comparison.pooling import find_neighbors
from typica_models.detection.layout import Floats

NEIGHBOR_COUNT: Final = 15  # that attract a point, all equally, in place of a Gaussian of fixed perplexity
STEP_COUNT: Final = 250
EXAGGERATED_STEP_COUNT: Final = 60
EXAGGERATION: Final = 8.0
MOMENTUM: Final = 0.8


def project_to_plane(vectors: Floats, initial_points: Floats) -> Floats:
    """Returns (N, 2). `initial_points`, such as two principal components, decide the overall layout."""
    count = len(vectors)
    neighbors = torch.from_numpy(find_neighbors(vectors, vectors, min(NEIGHBOR_COUNT, count // 3) + 1)[1])
    affinities = torch.zeros(count, count).scatter_(1, neighbors, 1).fill_diagonal_(0)
    affinities = (affinities + affinities.T) / (2 * affinities.sum())
    points = torch.from_numpy(initial_points / max(float(initial_points.std()), 1e-9)) * 0.1
    velocities = torch.zeros_like(points)
    for step in range(STEP_COUNT):
        exaggeration = EXAGGERATION if step < EXAGGERATED_STEP_COUNT else 1
        kernel = torch.cdist(points, points).square_().add_(1).reciprocal_().fill_diagonal_(0)
        forces = torch.add(kernel / -kernel.sum(), affinities, alpha=exaggeration).mul_(kernel)
        gradients = forces.sum(1, keepdim=True) * points - forces @ points
        velocities = MOMENTUM * velocities - count / max(2, exaggeration) * gradients
        points = points + velocities
    return np.asarray(points.numpy())
