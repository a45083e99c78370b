import pytest
import torch
from torch_cluster import fps, knn


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_neighbours_and_farthest_points(device):
    points = torch.tensor([[0.0, 0], [1, 0], [3, 0], [10, 0]], device=device)
    queries = torch.tensor([[0.9, 0], [8, 0]], device=device)
    assert knn(points, queries, 1).tolist() == [[0, 1], [1, 3]]
    assert fps(points, ratio=0.5, random_start=False).tolist() == [0, 3]
