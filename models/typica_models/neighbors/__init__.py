"""Nearest-neighbor search and k-center selection. Importing this package does not import torch; its modules may."""

from typica_models.neighbors.cosine import compute_cosine_distances

__all__ = ["compute_cosine_distances"]
