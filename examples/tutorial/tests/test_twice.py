import torch
from twice import twice


def test_each_number_is_doubled():
    assert twice(torch.tensor([1.0, -2.5])).tolist() == [2.0, -5.0]
