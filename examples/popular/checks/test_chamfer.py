import pytest
import torch
from chamferdist import ChamferDistance


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_agrees_with_all_pairs(device):
    one, other = torch.rand(1, 20, 3, device=device), torch.rand(1, 30, 3, device=device)
    expected = (one[0, :, None] - other[0]).square().sum(-1).amin(1).sum()
    torch.testing.assert_close(ChamferDistance()(one, other), expected)
