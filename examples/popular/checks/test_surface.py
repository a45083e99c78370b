import torch
from diso import DiffMC


def test_the_surface_of_a_ball():
    axis = torch.linspace(-0.5, 0.5, 32, device="cuda")
    distance = torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij")).norm(dim=0)
    vertices, faces = DiffMC()(distance - 0.3)
    assert len(faces) == 2 * len(vertices) - 4  # Euler's formula for a sphere
    assert ((vertices - 0.5).norm(dim=1) - 0.3).abs().max() < 0.01
