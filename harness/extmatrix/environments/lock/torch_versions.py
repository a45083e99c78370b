"""Which torch wheel a cell means, and which index holds it."""

from packaging.requirements import Requirement

from extmatrix import compat
from extmatrix.environments.packages import index
from extmatrix.model import Cell

_FOLDERS = {"rc": "test/", "nightly": "nightly/"}


def torch_origin(cell: Cell) -> str:
    """The wheel's folder in PyTorch's index, or "" for PyPI."""
    if cell.torch_channel in _FOLDERS:
        return _FOLDERS[cell.torch_channel] + cell.torch_build
    return "" if cell.torch_on_pypi else cell.torch_build


def torch_requirement(cell: Cell) -> Requirement:
    version = cell.torch.partition("+")[0]
    return Requirement(f"torch=={version}.*" if version.count(".") == 1 else f"torch=={version}")


def resolve_floating(cell: Cell, platform: str) -> str:
    """The version that `latest`, `rc` or `nightly` stands for today."""
    origin = ""
    if cell.torch in _FOLDERS:
        newest = compat.pypi_build(compat.TORCH_VERSIONS[-1], platform)
        named = cell.cuda not in ("auto", "none")
        origin = f"{_FOLDERS[cell.torch]}{compat.build_of_cuda(cell.cuda) if named else newest}"
    torch = index.newest(Requirement("torch"), index.wheel_ranks(cell.python, platform), origin)
    return torch.version
