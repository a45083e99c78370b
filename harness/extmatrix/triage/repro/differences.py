"""Every way in which a cell is not the reported machine. Each starts with what it is about."""

from collections.abc import Iterator

from extmatrix import compat
from extmatrix.compat import minor
from extmatrix.compat.setups import Setup, check_setup
from extmatrix.model import ArchList, Cell
from extmatrix.triage.repro.nearest import INSTALLABLE, Supply, error_causes
from extmatrix.triage.repro.problems import combination
from extmatrix.triage.repro.reported import Reported

_AT_BUILD_TIME = (
    "cuda-version-mismatch",
    "compiler-too-new",
    "compiler-too-old",
    "arch-unsupported",
)
_NEAREST = "that is the nearest that can be installed and fits the cell"


def differences(reported: Reported, cell: Cell, supply: Supply) -> list[str]:
    return [
        *_torch(reported, cell),
        *_cuda(reported, cell, supply),
        *_differs("compiler", reported.compiler, cell.compiler, _NEAREST),
        *_differs("python", reported.python, cell.python, _NEAREST),
        *_machine(reported, cell, supply),
        *_lost_faults(reported, cell),
        *_overruled(reported),
        *_binary(reported, cell),
    ]


def _differs(axis: str, theirs: str | None, ours: str, why: str) -> Iterator[str]:
    if theirs is None:
        yield f"{axis}: not in the report; the cell has {ours}."
    elif theirs != ours:
        yield f"{axis}: {ours} in place of {theirs}, as {why}."


def _torch(reported: Reported, cell: Cell) -> Iterator[str]:
    torch, theirs = cell.torch.partition("+")[0], reported.torch
    if theirs and not reported.is_release:
        why = "a nightly or source build cannot be installed again"
    elif theirs and compat.release(theirs) and minor(theirs) != minor(torch):
        why = "no toolkit that can be installed goes with that release"
    else:
        why = "that is the nearest known release"
    yield from _differs("torch", torch if theirs == f"{torch}.0" else theirs, torch, why)


def _cuda(reported: Reported, cell: Cell, supply: Supply) -> Iterator[str]:
    build = reported.torch_build
    if not cell.uses_cuda:
        if build:
            why = "a C++-only cell takes PyPI's wheel"
            yield from _differs("torch build", build, cell.torch_build, why)
        if reported.cuda:
            yield from _differs("cuda", reported.cuda, "none", "nvcc has no part in this build")
        return
    if build not in compat.torch_builds(cell.torch):
        why = "this release has no such official build"
    elif supply.pypi_only:
        why = "PyTorch's index did not give it"
    else:
        why = "its toolkit cannot be installed"
    yield from _differs("torch build", build, cell.torch_build, why)
    why = "that keeps torch and toolkit agreeing, or disagreeing, as in the report"
    if reported.cuda not in INSTALLABLE:
        why = "conda-forge has no such nvcc (--backend host uses an installed one)"
    yield from _differs("cuda", reported.cuda, cell.cuda, why)
    theirs = str(reported.arch_list or ArchList(reported.gpus)) or None
    why = "the matrix has it so" if cell.arch == "project" else "this nvcc or torch lacks it"
    yield from _differs("arch", theirs, cell.arch, why)


def _machine(reported: Reported, cell: Cell, supply: Supply) -> Iterator[str]:
    if reported.system in ("windows", "macos"):
        name = "Windows" if reported.system == "windows" else "macOS"
        yield f"system: Linux in place of {name}, as cells run only there."
    if reported.platform != supply.platform:
        yield f"platform: {supply.platform} in place of {reported.platform}."
    if reported.gpu_names and not reported.gpus:
        yield f"gpu: the architecture of {reported.gpu_names[0]} is not known."
    if cell.uses_cuda and "nvcc" in reported.lacks:
        yield "cuda: the cell has an nvcc, and the report found none."
    if reported.environments > 1:
        yield f"report: it holds {reported.environments} environments; the first was read."


def _overruled(reported: Reported) -> Iterator[str]:
    for axis, stated in reported.overruled.items():
        shown = getattr(reported, axis)
        yield f"{axis}: the report says {stated}, but its log shows {shown}, which was used."


def _binary(reported: Reported, cell: Cell) -> Iterator[str]:
    built_for = reported.built_for
    if (
        built_for
        and minor(built_for) != minor(cell.torch)
        and cell.extension.source.kind != "wheel"
    ):
        yield (
            f"binary: the report names one built for torch {built_for}; "
            f"the cell compiles its own for torch {cell.torch}."
        )


def _lost_faults(reported: Reported, cell: Cell) -> Iterator[str]:
    setup = Setup(
        torch=cell.torch.partition("+")[0],
        torch_build=cell.torch_build,
        cuda=cell.cuda if cell.uses_cuda else None,
        compiler=cell.compiler,
        arch_list=ArchList.parse(cell.arch),
    )
    ours = error_causes(check_setup(setup))
    for finding in combination(reported):
        lost = finding.cause in _AT_BUILD_TIME and finding.cause not in ours
        if finding.cause == "glibc-cuda-clash":
            yield f"glibc: the cell compiles against 2.28's headers, not {reported.glibc}'s."
        elif finding.severity == "error" and lost:
            yield f"fault: the cell cannot show the report's {finding.cause}."
