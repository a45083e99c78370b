import torch
from compressai.entropy_models import EntropyBottleneck


def test_what_is_coded_comes_back():
    model = EntropyBottleneck(4)
    model.update()
    values = torch.randint(-3, 4, (1, 4, 8, 8)).float()
    torch.testing.assert_close(model.decompress(model.compress(values), (8, 8)), values)
