import pytest
import torch
from inplace_abn import InPlaceABN
from torch.nn import functional


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_agrees_with_batch_norm(device):
    values = torch.randn(4, 3, 8, 8, device=device)
    expected = functional.leaky_relu(functional.batch_norm(values, None, None, training=True))
    found = InPlaceABN(3).to(device)(values.clone())
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
