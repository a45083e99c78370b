"""Collecting the facts. Nothing is installed, written or compiled."""

import getpass
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from extmatrix.environments.store import Store
from extmatrix.matrix.config import this_platform
from extmatrix.model.errors import InputError
from extmatrix.system import machine
from extmatrix.triage.doctor import programs, toolkits, windows
from extmatrix.triage.doctor.daemon import inspect_docker
from extmatrix.triage.doctor.facts import Facts, Gpu, Nvcc, Torch
from extmatrix.triage.doctor.interpreter import inspect_python
from extmatrix.triage.doctor.libraries import missing_libraries

_FOLDER_VARIABLES = (
    *("CUDA_HOME", "CUDA_PATH", "CUDNN_HOME", "CUDNN_PATH", "CUDNN_ROOT"),
    *("CUDNN_INCLUDE_DIR", "CUDNN_INCLUDE_PATH", "CUDNN_LIB_DIR", "CUDNN_LIBRARY_PATH"),
)
_VARIABLES = (
    *_FOLDER_VARIABLES,
    *("CC", "CXX", "MAX_JOBS", "TORCH_CUDA_ARCH_LIST", "CUDA_VISIBLE_DEVICES"),
    *("DISTUTILS_USE_SDK", "VSCMD_ARG_TGT_ARCH"),
)


def this_system() -> str:
    return {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")


def gather(chosen_python: str | None = None, libtorch: Path | None = None) -> Facts:
    """`libtorch` names an unpacked libtorch, to be checked in place of torch's own libraries."""
    system, libraries = this_system(), _library_folder(libtorch) if libtorch else None
    python, shell_files = inspect_python(chosen_python), toolkits.shell_files()
    nvccs = toolkits.nvccs(system, python, shell_files.values())
    home = toolkits.cuda_home(system)
    nvcc = _winner(home, nvccs)
    if python.torch and not libraries:
        libraries = Path(python.torch.folder, "lib")
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    folders = {name: variables[name] for name in _FOLDER_VARIABLES if variables.get(name)}
    cxx, cc = ("cl", "cl") if system == "windows" else ("c++", "gcc")
    listing = machine.gpu_listing()
    memory, cores = _resources(system)
    store = Store.default().root
    existing = next(folder for folder in (store, *store.parents) if os.path.exists(folder))  # noqa: PTH110
    is_linux = system == "linux"
    return Facts(
        system=system,
        platform=this_platform(),
        glibc=platform.libc_ver()[1] or None if is_linux else None,
        python=python,
        variables=variables,
        dead_variables=tuple(name for name, path in folders.items() if not os.path.isdir(path)),  # noqa: PTH112
        nvccs=nvccs,
        cuda_home=home,
        nvcc=nvcc,
        shell_files=tuple(shell_files),
        cxx=programs.compiler(variables.get("CXX") or cxx),
        host_compiler=programs.compiler(variables.get("CC") or cc) if nvcc and is_linux else None,
        ninja=shutil.which("ninja"),
        gpus=tuple(Gpu(name=gpu.name, arch=str(gpu.arch)) for gpu in listing.gpus),
        driver=listing.driver,
        driver_cuda=listing.gpus[0].cuda if listing.gpus else None,
        driver_problem=listing.problem.evidence if listing.problem else None,
        gpu_problem=listing.problem,
        headers=tuple(toolkits.missing_headers(nvcc.home, python, nvccs)) if nvcc else (),
        libraries=tuple(missing_libraries(libraries, python, nvccs))
        if libraries and is_linux
        else (),
        libtorch=str(libtorch) if libtorch else None,
        stale_caches=tuple(_stale_caches(python.torch)) if python.torch else (),
        docker=inspect_docker(),
        memory=memory,
        cores=cores,
        store=str(store),
        disk_free=shutil.disk_usage(existing).free,
        windows=windows.inspect_windows() if system == "windows" else None,
    )


def _library_folder(libtorch: Path) -> Path:
    for folder in (libtorch / "lib", libtorch):
        if any(folder.glob("libtorch*")) and not (folder / "libtorch").is_dir():
            return folder.absolute()
        if (folder / "torch.dll").exists():
            return folder.absolute()
    raise InputError(f"{libtorch} holds no libtorch.", "Name the folder that has lib and include.")


def _winner(home: str | None, nvccs: tuple[Nvcc, ...]) -> Nvcc | None:
    if not home or not (path := toolkits.nvcc_in(home)):
        return None
    same = (nvcc for nvcc in nvccs if Path(nvcc.path).resolve() == Path(path).resolve())
    return next((replace(nvcc, path=path, home=home) for nvcc in same), None)


def _resources(system: str) -> tuple[int | None, int]:
    if system == "linux":
        return machine.memory(), machine.cores()
    return windows.memory()[0] if system == "windows" else machine.memory(), os.cpu_count() or 1


def _stale_caches(torch: Torch) -> Iterator[str]:
    """Triton's and Inductor's caches, if they hold entries from before this torch was installed."""
    caches = [os.environ.get("TRITON_CACHE_DIR"), os.environ.get("TORCHINDUCTOR_CACHE_DIR")]
    with suppress(OSError, RuntimeError, KeyError, ImportError):
        home = os.environ.get("TRITON_HOME") or Path.home()
        caches[0] = caches[0] or str(Path(home, ".triton", "cache"))
        inductor = f"torchinductor_{getpass.getuser()}"
        caches[1] = caches[1] or str(Path(tempfile.gettempdir(), inductor))
    for cache in filter(None, caches):
        with suppress(OSError):
            # Installers keep a file's time from the wheel, but make its folder anew.
            installed = Path(torch.folder, "utils").stat().st_mtime
            if any(e.stat().st_mtime < installed for e in islice(Path(cache).iterdir(), 2000)):
                yield cache
