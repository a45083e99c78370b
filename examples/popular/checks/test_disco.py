import torch
from torch_harmonics import DiscreteContinuousConvS2


def test_the_kernel_agrees_with_the_cpu():
    layer = DiscreteContinuousConvS2(2, 2, (16, 32), (16, 32), kernel_shape=3)
    values = torch.randn(1, 2, 16, 32)
    expected = layer(values)
    torch.testing.assert_close(layer.cuda()(values.cuda()).cpu(), expected, atol=1e-3, rtol=1e-3)
