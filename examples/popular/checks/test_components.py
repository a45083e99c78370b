import torch
from sam2.utils.misc import get_connected_components


def test_two_islands_have_their_areas():
    mask = torch.zeros(1, 1, 8, 8, dtype=torch.bool, device="cuda")
    mask[..., :2, :2] = mask[..., 5:, 5:] = True
    _, areas = get_connected_components(mask)
    assert areas.unique().tolist() == [0, 4, 9]
