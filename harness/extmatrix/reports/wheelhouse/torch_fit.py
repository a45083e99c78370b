"""Which torch versions a build fits, and how its version and its index are named after them."""

from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from extmatrix import compat
from extmatrix.model import CellResult, Status
from extmatrix.model.errors import InputError
from extmatrix.reports.wheelhouse.gate import Build


@dataclass(frozen=True, order=True)
class Target:
    """A torch that users may have. The site has an index for each."""

    torch: str  # "2.11", or the whole version of a prerelease
    build: str  # "cu130", or "cpu" for wheels with no GPU code

    @property
    def label(self) -> str:
        return f"{self.build}torch{self.torch}"

    @property
    def index(self) -> str:
        return f"torch{self.torch}/{self.build}"


@dataclass(frozen=True)
class Fit:
    cells: tuple[CellResult, ...]  # those that vouch for the wheel; the first names it
    targets: tuple[Target, ...]  # the first is the first cell's
    torch: SpecifierSet


def _torch(cell: CellResult) -> Version:
    try:
        return Version(str(cell.observed.get("torch") or cell.torch))
    except InvalidVersion as error:
        raise InputError(f"{cell.id} does not record the version of its torch.") from error


def _series(version: Version) -> str:
    """torch keeps its C++ ABI within a minor release, but not from one nightly to the next."""
    return version.public if version.is_prerelease else f"{version.major}.{version.minor}"


def _target(cell: CellResult) -> Target:
    if cell.cuda == "none":
        return Target(_series(_torch(cell)), "cpu")
    cuda = str(cell.observed.get("torch_cuda") or cell.cuda)
    return Target(_series(_torch(cell)), compat.build_of_cuda(cuda))


def _is_own_torch(cell: CellResult) -> bool:
    return not cell.built_with or compat.minor(cell.built_with) == _torch(cell).release[:2]


def _was_loaded(cell: CellResult) -> bool:
    return any(step.name == "load" and step.status == "passed" for step in cell.steps)


def _specifier(cells: list[CellResult], failed: list[CellResult]) -> SpecifierSet:
    low, high = _torch(cells[0]), max(map(_torch, cells))
    if _series(low) == _series(high):
        return SpecifierSet(f"=={_series(low)}{'' if low.is_prerelease else '.*'}")
    gaps = {_series(_torch(cell)) for cell in failed if low < _torch(cell) < high}
    gaps -= {_series(_torch(cell)) for cell in cells}
    clauses = [f">={_series(low)}", f"<{high.major}.{high.minor + 1}"]
    return SpecifierSet(
        ",".join([*clauses, *(f"!={gap}.*" for gap in gaps if gap.count(".") == 1)])
    )


def fit_of(build: Build) -> Fit | None:
    """None if the binary is tied to the torch that built it, and no cell ran on that torch."""
    stable = build.accepted[0].audit.get("stable_abi") is not False
    cells = [c for c in build.accepted if _is_own_torch(c) or (stable and _was_loaded(c))]
    if not cells:
        return None
    cells.sort(key=lambda c: (_torch(c).release[:2], c.status is not Status.PASSED, c.id))
    failed = [cell for cell in build.others if cell.status in (Status.FAILED, Status.XFAILED)]
    targets = tuple(dict.fromkeys(map(_target, cells)))
    return Fit(tuple(cells), targets, _specifier(cells, failed))
