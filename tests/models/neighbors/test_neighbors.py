import numpy as np
import torch

from typica_models.neighbors import compute_cosine_distances
from typica_models.neighbors.euclidean import find_k_nearest_others, find_nearest_indices
from typica_models.neighbors.index import NearestNeighborIndex
from typica_models.neighbors.k_center import select_k_centers


def test_index_is_accurate_for_small_distances_between_large_vectors():
    rng = np.random.default_rng(0)
    references = torch.tensor(rng.normal(0, 3, (50, 252))).bfloat16()
    queries = (references + torch.tensor(rng.normal(0, 0.2, (50, 252)))).bfloat16()
    expected = torch.cdist(queries.double(), references.double()).amin(1).square()
    index = NearestNeighborIndex(references)
    torch.testing.assert_close(index.find_nearest_distances(queries).double(), expected, rtol=0.02, atol=0)
    assert index.find_nearest_indices(queries).tolist() == list(range(50))


def test_euclidean_search_on_a_line():
    points = torch.tensor([[0.0], [1.0], [3.0], [10.0]])
    assert find_nearest_indices(torch.tensor([[2.5], [-4.0]]), points).tolist() == [2, 0]
    assert find_k_nearest_others(points, 2).tolist() == [[1, 2], [0, 2], [1, 0], [2, 1]]


def test_cosine_distances_are_sorted_and_clamped():
    references = np.array([[-1, 0], [1, 0], [0, 1]], np.float32)
    assert compute_cosine_distances(references[1:2], references, min_distance=0.25).tolist() == [[0.25, 1, 2]]


def test_k_center_selects_every_outlier():
    vectors = torch.tensor(np.random.default_rng(0).normal(0, 1, (5000, 8))).float()
    vectors[:10] *= 20
    selected = select_k_centers(vectors, 700).tolist()
    assert len(set(selected)) == 700
    assert set(range(10)) <= set(selected)
