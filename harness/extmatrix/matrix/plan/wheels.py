"""Choosing a cell's torch wheel, and the rules on whether that wheel exists."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from extmatrix import compat
from extmatrix.compat import build_of_cuda, cuda_of_build, minor
from extmatrix.matrix.plan.combination import Base, Objection, severity
from extmatrix.model import FLOATING_TORCH

_OLDEST, _NEWEST = compat.TORCH_VERSIONS[0], compat.TORCH_VERSIONS[-1]
_UPGRADE = "Run it to find out; a newer extmatrix may know more."


class Wheel(NamedTuple):
    cuda: str  # the toolkit, with `auto` resolved
    build: str
    on_pypi: bool
    objections: tuple[Objection, ...] = ()


def _is_prerelease(torch: str) -> bool:
    return bool(re.search(r"[a-z]", torch.partition("+")[0]))


def _closest_row(torch: str) -> str:
    """The release whose facts stand in for this one's."""
    return next((v for v in reversed(compat.TORCH_VERSIONS) if minor(v) <= minor(torch)), _OLDEST)


@lru_cache(maxsize=16384)
def choose_wheel(base: Base) -> Wheel:
    wheel = _choose(base.torch, base.cuda, base.platform, "torch" in base.provided)
    if base.borrowed_cuda and not base.floating:
        wheel = _for_borrowed_build(base, wheel, base.borrowed_cuda)
    return wheel


def _choose(torch: str, cuda: str, platform: str, in_image: bool) -> Wheel:
    if torch in FLOATING_TORCH:
        return Wheel(cuda, "", torch == "latest", tuple(_outlook(torch, cuda, in_image)))
    row = _closest_row(torch)
    pypi = compat.pypi_build(row, platform) or "cpu"
    named = torch.partition("+")[2]
    if cuda == "auto":
        # Where PyPI's wheel has no CUDA (aarch64), x86-64 sets the toolkit.
        cuda = cuda_of_build(named or compat.pypi_build(row) or pypi)
    if in_image:
        build = named or (pypi if cuda == "none" else build_of_cuda(cuda))
        return Wheel(cuda, build, build == pypi)
    build = named or _best_build(torch, cuda, pypi)
    objections = (*_existence(torch, build, platform), *_agreement(torch, cuda, build))
    if compat.newer_than_table(torch) and not named:
        objections += tuple(_outlook(torch, cuda, in_image))
    return Wheel(cuda, build, build == pypi and not _is_prerelease(torch), objections)


def _outlook(torch: str, cuda: str, in_image: bool) -> Iterator[Objection]:
    """What the newest known release suggests about a later one."""
    majors = {minor(cuda_of_build(build))[0] for build in compat.torch_builds(_NEWEST)}
    if cuda not in ("auto", "none") and not in_image and minor(cuda)[0] < min(majors):
        message = f"torch {_NEWEST} has no build for CUDA {minor(cuda)[0]}; {torch} may have none."
        yield Objection("cuda-version-mismatch", "warning", message, ("cuda",))


def _best_build(torch: str, cuda: str, pypi: str) -> str:
    if cuda == "none":
        return pypi
    major, wanted = minor(cuda)
    builds = compat.torch_builds(_closest_row(torch))
    same = [build for build in builds if minor(cuda_of_build(build))[0] == major]
    if build_of_cuda(cuda) in same:
        return build_of_cuda(cuda)
    if pypi in same:
        return pypi
    if same:
        return min(same, key=lambda build: abs(minor(cuda_of_build(build))[1] - wanted))
    # Past the table's ends, or for a toolkit newer than its last release, a build may exist.
    beyond = compat.newer_than_table(torch) or minor(torch) < minor(_OLDEST)
    future = _has_open_builds(torch) and major > minor(compat.CUDA_VERSIONS[-1])[0]
    return build_of_cuda(cuda) if beyond or future else pypi


def _has_open_builds(torch: str) -> bool:
    return minor(torch) >= minor(compat.OPEN_BUILDS_FROM)


def _existence(torch: str, build: str, platform: str) -> Iterator[Objection]:
    row = compat.release(torch)
    version = torch.partition("+")[0]
    if row is None:
        if minor(_OLDEST) < minor(torch) < minor(_NEWEST):
            yield Objection("torch-missing", "error", f"There is no torch {version}.", ("torch",))
        else:
            side = "newer" if compat.newer_than_table(torch) else "older"
            message = (
                f"torch {version} is {side} than the compatibility table ({_OLDEST} to {_NEWEST}), "
                f"so its wheel is a guess: {build}."
            )
            yield Objection("unknown-version", "warning", message, advice=_UPGRADE)
        return
    if compat.numbers(version)[2:3] > (row.last_patch,):
        message = (
            f"The last known release of torch {row.version} is {row.version}.{row.last_patch}."
        )
        yield Objection("unknown-version", "warning", message, ("torch",), row.basis)
    if build != "cpu" and build not in row.builds:
        extra = compat.unofficial(torch, build)
        certain = not extra and not _has_open_builds(torch) and not _is_prerelease(torch)
        has = "has no" if certain else "may have no"
        message = f"torch {version} {has} {build} build; it has {', '.join(row.builds)}."
        yield Objection("torch-missing", severity(certain), message, ("torch",), extra or row.basis)
    elif build != "cpu" and compat.pypi_build(torch, platform) == "cpu":
        message = (
            f"On {platform}, PyPI's torch {version} has no CUDA, and PyTorch's index may not have "
            f"a {build} wheel."
        )
        yield Objection("torch-missing", "warning", message, ("torch",), row.basis)


def _agreement(torch: str, cuda: str, build: str) -> Iterator[Objection]:
    built_for = cuda_of_build(build)
    if cuda in ("none", built_for):
        return
    row = compat.release(torch)
    certain = minor(built_for)[0] != minor(cuda)[0]
    if not certain:
        message = (
            f"The toolkit is CUDA {cuda}, but torch {torch} comes as {build}. "
            "torch warns of a different minor version; the build usually works."
        )
    elif "+" in torch:
        message = f"torch {torch} cannot build extensions with CUDA {cuda}: the majors must match."
    else:
        builds = ", ".join(compat.torch_builds(_closest_row(torch)))
        message = f"torch {torch} has no build for CUDA {minor(cuda)[0]}; it has {builds}."
    basis = row.basis if row else None
    yield Objection("cuda-version-mismatch", severity(certain), message, ("cuda", "torch"), basis)


def _for_borrowed_build(base: Base, wheel: Wheel, cuda: str) -> Wheel:
    """This torch only loads the binary, so nothing checks its CUDA against the toolkit's."""
    objections = [o for o in wheel.objections if o.cause != "cuda-version-mismatch"]
    if cuda != "none" and minor(cuda_of_build(wheel.build))[0] != minor(cuda)[0]:
        message = (
            f"The binary is built with CUDA {cuda}, but torch {base.torch} is {wheel.build}. "
            "It loads only if it brings its own CUDA runtime."
        )
        advice = "Choose a build_torch and a cuda of the same CUDA major as this torch."
        objections.append(Objection("cuda-version-mismatch", "warning", message, advice=advice))
    return wheel._replace(cuda=cuda, objections=tuple(objections))


def python_objections(base: Base, python: str) -> tuple[Objection, ...]:
    torch, in_image = base.torch, "torch" in base.provided
    cause, axes = "python-unsupported", ("python", "torch")
    if minor(python) < (3, 9):
        message = f"Cells need Python 3.9 or newer, not {python}."
        return (Objection(cause, "error", message, ("python",)),)
    pythons = compat.torch_pythons(torch)
    if in_image or python in pythons:
        return ()
    if basis := compat.unofficial(torch, python):
        message = f"PyPI has no torch {torch} for Python {python}; PyTorch's index may have it."
        return (Objection(cause, "warning", message, axes, basis),)
    if row := compat.release(torch):
        message = f"torch {torch} has no wheel for Python {python}; it has {', '.join(pythons)}."
        return (Objection(cause, "error", message, axes, row.basis),)
    newest = compat.torch_pythons(_NEWEST)
    if (torch in FLOATING_TORCH or compat.newer_than_table(torch)) and python not in newest:
        message = f"torch {_NEWEST} has no wheel for Python {python}, so {torch} may have none."
        return (Objection(cause, "warning", message, ("python",)),)
    return ()
