"""A truncated two-dimensional discrete cosine transform (DCT-II)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from typica_models.images import Size


def build_dct_basis(length: int, term_count: int) -> Tensor:
    """Return the first `term_count` orthonormal DCT-II vectors as the columns of a (length, term_count) matrix."""
    basis = torch.cos(torch.outer(torch.arange(length) + 0.5, torch.arange(term_count) * math.pi / length))
    return F.normalize(basis, dim=0)


class TruncatedDct(nn.Module):
    """Keeps about `term_count` of the lowest frequencies of each of the P planes that `color_matrix` (3, P) yields.

    The basis is separable, with one matrix per axis. The horizontal one also applies `color_matrix`, so a transform
    takes two small matrix products.
    """

    vertical_basis: Tensor  # (H, rows)
    horizontal_basis: Tensor  # (W·3, columns·P)
    horizontal_gray_basis: Tensor  # (W, columns·P)
    frequencies: Tensor  # (coefficient_count,), in half cycles per image

    def __init__(self, size: Size, term_count: int, color_matrix: Tensor) -> None:
        super().__init__()
        height, width = size
        row_count = min(height, max(1, round(math.sqrt(term_count * height / width))))
        column_count = min(width, max(1, term_count // row_count))
        plane_count = color_matrix.shape[1]
        self.coefficient_count = row_count * column_count * plane_count
        horizontal = build_dct_basis(width, column_count)
        frequencies = torch.hypot(torch.arange(row_count).float()[:, None], torch.arange(column_count).float())
        for name, buffer in {
            "vertical_basis": build_dct_basis(height, row_count),
            "horizontal_basis": torch.kron(horizontal, color_matrix),
            "horizontal_gray_basis": torch.kron(horizontal, color_matrix.sum(0, keepdim=True)),
            "frequencies": frequencies.flatten().repeat_interleave(plane_count),
        }.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Transform images (N, H, W, C) to coefficients (N, coefficient_count)."""
        rows = torch.bmm(self.vertical_basis.T.expand(len(images), -1, -1), images.flatten(2))  # (N, rows, W·C)
        return (rows @ (self.horizontal_gray_basis if images.shape[3] == 1 else self.horizontal_basis)).flatten(1)

    def inverse_transform(self, coefficients: Tensor) -> Tensor:
        """Transform coefficients (N, coefficient_count) to images (N, H, W, 3)."""
        grid = torch.unflatten(coefficients, 1, (self.vertical_basis.shape[1], -1))  # (N, rows, columns·P)
        rows = torch.bmm(self.vertical_basis.expand(len(coefficients), -1, -1), grid)  # (N, H, columns·P)
        return torch.unflatten(rows @ self.horizontal_basis.T, 2, (-1, 3))
