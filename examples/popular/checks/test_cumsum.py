import pytest
import torch
from torch_discounted_cumsum import discounted_cumsum_right


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_later_value_counts_half(device):
    found = discounted_cumsum_right(torch.ones(1, 4, device=device), 0.5)
    assert found.tolist() == [[1.875, 1.75, 1.5, 1]]
