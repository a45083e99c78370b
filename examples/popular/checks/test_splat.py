import torch
from gsplat import rasterization


def test_one_red_gaussian_shows_in_the_middle():
    with torch.device("cuda"):
        gaussian = [[[0.0, 0, 2]], [[1.0, 0, 0, 0]], [[0.1, 0.1, 0.1]], [0.9], [[1.0, 0, 0]]]
        view = torch.eye(4)[None]
        camera = torch.tensor([[[64.0, 0, 16.5], [0, 64, 16.5], [0, 0, 1]]])
        inputs = [torch.tensor(each) for each in gaussian]
    image, _, _ = rasterization(*inputs, view, camera, 32, 32)
    torch.testing.assert_close(image[0, 16, 16].cpu(), torch.tensor([0.9, 0, 0]), atol=0.02, rtol=0)
    assert image[0, 0, 0].sum() < 0.01
