import pytest
import torch
from torch_sparse import SparseTensor


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_product_agrees_with_the_dense_one(device):
    matrix = torch.tensor([[1.0, 0, 2], [0, 0, 3]], device=device)
    other = torch.arange(6.0, device=device).view(3, 2)
    torch.testing.assert_close(SparseTensor.from_dense(matrix) @ other, matrix @ other)
