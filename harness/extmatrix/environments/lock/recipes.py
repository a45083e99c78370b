"""What goes into each part of an environment."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from extmatrix import compat
from extmatrix.environments.lock.torch_versions import torch_origin, torch_requirement
from extmatrix.environments.packages import conda, index, wheels
from extmatrix.environments.store import Store
from extmatrix.model import Cell, Package, Part
from extmatrix.model.errors import MachineError

# ATen/cuda/CUDAContext.h includes the headers of all three libraries.
_TOOLKIT = (
    "cuda-nvcc-impl",
    "cuda-cudart-dev",
    "libcublas-dev",
    "libcusparse-dev",
    "libcusolver-dev",
)
# A full toolkit has these too, and extensions count on it. Not every release has every one.
_TOOLKIT_WHERE_AVAILABLE = (
    "libcurand-dev",
    "libcufft-dev",
    "libcufile-dev",
    "cuda-nvrtc-dev",
    "cuda-nvtx-dev",
    "cuda-driver-dev",
    "cuda-profiler-api",
    "cuda-cuobjdump",
)
# clang would take the newest libstdc++ headers, and fail inside them. (from clang, gcc's version)
_LIBSTDCXX_FOR_CLANG = ((16, 13), (14, 12), (11, 11), (0, 9))
_NO_WHEEL = re.compile(
    r"([\w.-]+)(?:\[\S+\])?(?:[=<>!~]\S*)?\s+ha(?:s|ve)\s+no\s+(?:usable\s+)?wheels"
)


def toolkit(store: Store, platform: str, cuda: str) -> Part:
    if compat.numbers(cuda) < (12,):
        raise MachineError(
            f"conda-forge has no nvcc for CUDA {cuda}.",
            "Give the row an `image` and use --backend docker, or use --backend host.",
            "unresolvable",
        )
    specs = [f"cuda-version {cuda}.*", *_TOOLKIT]
    return conda.solve(store, platform, specs, _TOOLKIT_WHERE_AVAILABLE)


def compiler(store: Store, platform: str, name: str, cuda: str) -> Part:
    family, version = name.split("-")
    specs = [f"gxx_impl_{platform} {version}.*"]
    if family == "clang":
        specs = [f"clangxx {version}.*", f"gxx_impl_{platform} {libstdcxx(name, cuda)}.*"]
    # An old glibc's headers keep wheels portable, and avoid the newest ones' clashes with nvcc.
    specs.append(f"sysroot_{platform} 2.28.*")
    return conda.solve(store, platform, specs, ["llvm-openmp"] if family == "clang" else [])


def libstdcxx(clang: str, cuda: str) -> int:
    """The gcc whose C++ library a clang cell uses. nvcc parses those headers too."""
    major = compat.numbers(clang.split("-")[1])[0]
    best = next(gcc for first, gcc in _LIBSTDCXX_FOR_CLANG if major >= first)
    return min(best, (cuda != "none" and compat.max_compiler(cuda, "gcc")) or best)


def sanitizer(store: Store, platform: str, cuda: str) -> Part:
    # It works on any program of its major version.
    major = compat.numbers(cuda)[0]
    return conda.solve(store, platform, [f"cuda-sanitizer-api {major}.*"])


def _python(store: Store, platform: str, version: str) -> Part:
    number = version.rstrip("t")
    abi = f"python_abi {number}.* *_cp{version.replace('.', '')}"
    # With the newest libstdc++ beside it, Python loads what any of the compilers builds.
    return conda.solve(store, platform, [f"python {number}.*", abi, "libstdcxx"])


def _resolve(
    store: Store,
    target: wheels.Target,
    python: Part,
    requirements: Sequence[str],
    prefer: Sequence[Package],
    exclude: Sequence[str] = (),
) -> Part:
    if not target.python.endswith("t"):
        return wheels.resolve(store, target, requirements, prefer, exclude)
    with store.scratch() as prefix:
        conda.install(store, python, prefix, lambda line: None)
        real = replace(target, interpreter=str(Path(prefix, "bin", "python")))
        return wheels.resolve(store, real, requirements, prefer, exclude)


def runtime(store: Store, platform: str, cell: Cell, prefer: Sequence[Package]) -> Part:
    origin, wanted = torch_origin(cell), torch_requirement(cell)
    ranks = index.wheel_ranks(cell.python, platform)
    # Another Python's cell may have pinned this torch already: keep to its patch release.
    known = [p.version for p in prefer if p.name == "torch" and p.origin == origin]
    if kept := next(iter(wanted.specifier.filter(known)), None):
        wanted = Requirement(f"torch=={kept}")
    torch = index.newest(wanted, ranks, origin)
    minor = compat.numbers(torch.version)[:2]
    helpers = [
        "pytest",
        "ninja",
        "wheel",
        "setuptools<70" if minor < (2, 3) else "setuptools",  # cpp_extension needs pkg_resources
        "numpy<2" if minor < (2, 3) else "numpy",  # those wheels were built for NumPy 1
    ]
    python = _python(store, platform, cell.python)
    target = wheels.Target(cell.python, platform, origin)
    return python + _resolve(store, target, python, [wheels.exact(torch), *helpers], prefer)


def extras(
    store: Store,
    target: wheels.Target,
    base: Part,
    requirements: Sequence[str],
    built_here: Sequence[str],
    prefer: Sequence[Package],
) -> Part:
    """What `requirements` add to or change in `base`. torch stays as it is."""
    torch = next(package for package in base if package.name == "torch")
    sdists: dict[str, Package] = {}
    while True:
        try:
            asked = [wheels.exact(torch), "pytest", *requirements]
            pins = _resolve(store, target, base, asked, [*base, *prefer], [*built_here, *sdists])
            return (*(package for package in pins if package not in base), *sdists.values())
        except MachineError as error:
            lacking = _NO_WHEEL.search(error.message)
            if not lacking or lacking[1] in sdists or lacking[1] == "torch":
                raise
            # It has no wheel, so the cell builds it, with the cell's torch and toolchain.
            stated = [r for r in map(Requirement, requirements) if r.name == lacking[1]]
            sdist = index.newest(next(iter(stated), Requirement(lacking[1])), None)
            with store.scratch() as scratch:
                sdists[lacking[1]] = sdist if sdist.sha256 else wheels.hashed(sdist, scratch)
