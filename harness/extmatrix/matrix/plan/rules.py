"""Holding a combination against the compatibility tables."""

from collections.abc import Iterator
from functools import lru_cache

from extmatrix import compat
from extmatrix.compat import minor
from extmatrix.matrix.plan.combination import Base, Objection, severity
from extmatrix.matrix.plan.wheels import Wheel, choose_wheel, python_objections
from extmatrix.model import FLOATING_TORCH, Arch, ArchList

_NEWEST_TORCH, _NEWEST_CUDA = compat.TORCH_VERSIONS[-1], compat.CUDA_VERSIONS[-1]
_ELSEWHERE = "Give the row an `image` that has it, or run with --backend host."


@lru_cache(maxsize=16384)
def explicit_archs(torch: str, arch: str) -> str:
    return compat.expand_archs(arch, _NEWEST_TORCH if torch in FLOATING_TORCH else torch)


@lru_cache(maxsize=131072)
def objections(base: Base, axis: str = "", value: str = "") -> tuple[Objection, ...]:
    """What speaks against one of the free axes' values or, with no axis, against the base."""
    wheel = choose_wheel(base)
    base = base._replace(cuda=wheel.cuda)
    uses_nvcc = base.builds and base.cuda not in ("none", "auto")
    found: list[Objection] = []
    if axis == "python":
        found += python_objections(base, value)
    elif axis == "compiler":
        if base.builds:
            found += _compiler_floor(base, value)
        if uses_nvcc:
            found += _if_nvcc_runs(base, [*_compiler_ceiling(base, value), *_clashes(base, value)])
    elif axis == "arch":
        found += _targets(base, wheel, ArchList.parse(explicit_archs(base.torch, value)))
    else:
        found += wheel.objections
        if uses_nvcc:
            found += [*_toolkit(base), *_if_nvcc_runs(base, [*_nvcc_and_torch(base)])]
    return tuple(found)


def _targets(base: Base, wheel: Wheel, archs: ArchList) -> list[Objection]:
    if base.cuda == "none":
        return []
    found = []
    if base.builds:
        found = _if_nvcc_runs(base, [*_nvcc_targets(base, archs), *_torch_targets(base, archs)])
    if not any(objection.severity == "error" for objection in (*found, *wheel.objections)):
        found += _reach(base, wheel, archs)
    return found


def _if_nvcc_runs(base: Base, found: list[Objection]) -> list[Objection]:
    """An extension without kernels may have no .cu file, and then these rules never apply."""
    return found if base.kernels else [o._replace(severity="warning") for o in found]


def _compiler_floor(base: Base, compiler: str) -> Iterator[Objection]:
    family, major = compiler.partition("-")[0], minor(compiler)[0]
    needs = compat.language(_NEWEST_TORCH if base.floating else base.torch)
    floor = needs.clang if family == "clang" else needs.gcc
    if major < floor:
        message = (
            f"torch {base.torch} builds extensions as C++{needs.passed} and needs "
            f"{family} {floor} or newer, not {compiler}."
        )
        level = severity(needs.basis.verified)
        yield Objection("compiler-too-old", level, message, ("compiler", "torch"), needs.basis)
    elif family == "gcc" and major < needs.advised_gcc:
        message = (
            f"torch {base.torch} builds extensions as C++{needs.passed}, which {compiler} "
            f"has only in part. PyTorch itself asks for gcc {needs.advised_gcc}."
        )
        yield Objection("compiler-too-old", "warning", message, ("compiler", "torch"))


def _toolkit(base: Base) -> Iterator[Objection]:
    cuda, (first, last) = base.cuda, compat.CONDA_CUDA
    if minor(cuda) > minor(_NEWEST_CUDA):
        message = (
            f"CUDA {cuda} is newer than the compatibility table, which ends at {_NEWEST_CUDA}."
        )
        yield Objection("unknown-version", "warning", message, ("cuda",))
    elif compat.toolkit(cuda) is None and minor(cuda) > minor(compat.CUDA_VERSIONS[0]):
        yield Objection("nvcc-missing", "error", f"There is no CUDA toolkit {cuda}.", ("cuda",))
    elif "cuda" in base.provided:
        return
    elif minor(cuda) < minor(first):
        message = f"conda-forge has no nvcc {cuda}, so the local back end cannot install it."
        yield Objection("nvcc-missing", "warning", message, ("cuda",), advice=_ELSEWHERE)
    elif minor(cuda) > minor(last):
        message = f"conda-forge may not have nvcc {cuda} yet; the newest known there is {last}."
        yield Objection("nvcc-missing", "info", message, advice=_ELSEWHERE)


def _compiler_ceiling(base: Base, compiler: str) -> Iterator[Objection]:
    family, major, cuda = compiler.partition("-")[0], minor(compiler)[0], base.cuda
    cause, axes = "compiler-too-new", ("compiler", "cuda")
    row = compat.toolkit(cuda)
    if row is None:
        return
    certain = compat.certain_compiler_limit(cuda, family)
    own = None
    if base.route.by_backend:  # only BuildExtension looks at torch's tables
        own = compat.torch_compiler_limit(base.torch, cuda, family)
    by_nvcc = f"nvcc {cuda} takes {family} up to {row.limit(family)}, not {compiler}."
    if certain and major > certain[0]:
        yield Objection(cause, "error", by_nvcc, axes, certain[1])
    elif own and major > own[0]:
        message = (
            f"torch {base.torch}'s BuildExtension takes {family} up to {own[0]} with CUDA {cuda}, "
            f"not {compiler}."
        )
        # A torch built from source, as in NGC images, skips the check.
        level = severity("torch" not in base.provided)
        yield Objection(cause, level, message, (*axes, "torch"), own[1])
    elif major > row.limit(family):
        yield Objection(cause, "warning", by_nvcc, axes, row.basis)


def _nvcc_and_torch(base: Base) -> Iterator[Objection]:
    torch = _NEWEST_TORCH if base.floating else base.torch
    row, standard = compat.toolkit(base.cuda), compat.language(torch).passed
    if row and row.cxx < standard:
        message = f"torch {base.torch} passes -std=c++{standard}, which nvcc {base.cuda} lacks."
        yield Objection("cxx-standard", "warning", message, ("cuda", "torch"))
    floor = compat.cmake_cuda_floor(torch)
    if base.route.by_cmake and floor and minor(base.cuda) < minor(floor):
        message = f"find_package(Torch) of torch {base.torch} needs CUDA {floor} or newer."
        yield Objection("cuda-version-mismatch", "error", message, ("cuda",), compat.CMAKE_BASIS)


def _clashes(base: Base, compiler: str) -> Iterator[Objection]:
    torch = _NEWEST_TORCH if base.floating else base.torch
    for clash in compat.clashes(torch, base.cuda, compiler, base.platform):
        message = f"With torch {base.torch}, nvcc {base.cuda} and {compiler}, {clash.symptom}."
        axes = ("compiler", "cuda") if clash.gcc else ("cuda", "torch")
        yield Objection(
            "toolchain-clash", severity(clash.basis.verified), message, axes, clash.basis
        )


def _refusals(
    tool: str, version: str, spans: dict[Arch, compat.Span | None], known: bool, axis: str
) -> Iterator[Objection]:
    """One objection for each reason why nvcc or torch does not take some targets."""
    refused: dict[compat.Span | None, list[str]] = {}
    for arch, span in spans.items():
        if span is None or not span.holds(version):
            refused.setdefault(span, []).append(str(arch))
    for span, names in refused.items():
        message = f"{tool} {version} does not take the architecture {', '.join(names)}"
        if span is None:
            certain = known
            message += "." if known else ", unless it is newer than the table."
        else:
            dropped = span.last is not None and minor(version) > minor(span.last)
            certain = span.basis.verified
            end, at = ("last", span.last) if dropped else ("first", span.first)
            message += f": the {end} that does is {at}."
        basis = span.basis if span else None
        yield Objection("arch-unsupported", severity(certain), message, ("arch", axis), basis)


def _nvcc_targets(base: Base, archs: ArchList) -> Iterator[Objection]:
    if base.cuda == "auto":
        return
    spans = {arch: compat.nvcc_span(arch) for arch in archs.cubins}
    yield from _refusals("nvcc", base.cuda, spans, bool(compat.toolkit(base.cuda)), "cuda")
    for arch in archs.cubins:
        if arch.suffix == "f" and Arch(arch.major, arch.minor) in archs.cubins:
            message = f"nvcc refuses {arch} beside {arch.major}.{arch.minor}."
            yield Objection("arch-unsupported", "error", message, ("arch",))


def _torch_targets(base: Base, archs: ArchList) -> Iterator[Objection]:
    if base.floating or base.route.by_cmake:  # CMake's parser takes any number
        return
    spans = {arch: compat.torch_span(arch) for arch in archs.cubins}
    known = minor(base.torch) <= minor(compat.TORCH_TARGETS_READ)
    for objection in _refusals("torch", base.torch, spans, known, "torch"):
        # An image's torch may be patched to know more.
        yield objection._replace(severity="warning") if "torch" in base.provided else objection


def _reach(base: Base, wheel: Wheel, archs: ArchList) -> Iterator[Objection]:
    """The build works, but a GPU that it is meant for cannot run it."""
    gpu = Arch.parse(base.gpu) if base.gpu not in (None, "none") else None
    if gpu and archs and base.kernels and compat.code_kind(archs, gpu) is None:
        message = f"A GPU of capability {gpu} cannot run code for {archs}, so no kernel will run."
        yield Objection("no-kernel-image", "warning", message, ("arch",))
    row = compat.wheel_code(base.torch, wheel.build, base.platform)
    if row is None or "torch" in base.provided:
        return
    code = ArchList.parse(row.archs)
    wanted = (gpu,) if gpu else archs.cubins if base.builds else ()
    if lacking := [str(arch) for arch in wanted if compat.code_kind(code, arch) is None]:
        message = (
            f"torch {base.torch} ({wheel.build}) has no code of its own for "
            f"{', '.join(lacking)}, so the extension builds but torch fails on such a GPU."
        )
        axes = ("cuda", "torch") if gpu else ("arch", "cuda", "torch")
        yield Objection("no-kernel-image", "warning", message, axes, row.basis)
