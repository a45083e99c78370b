"""What is already installed: an NGC container, cluster modules, an offline GPU machine."""

import os
import re
import shutil
import site
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from extmatrix.environments.backends.interface import Environment, Request, Settings, Tools
from extmatrix.environments.store import Store
from extmatrix.model import Parts
from extmatrix.system.logs import Log

# Cluster modules work through these.
_PASSED_ON = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH", "CMAKE_PREFIX_PATH")
_HAS_TORCH = (
    "import importlib.util, sys;"
    "print('%d.%d' % sys.version_info[:2], bool(importlib.util.find_spec('torch')), sys.executable)"
)


def check(settings: Settings, store: Store, parts: Sequence[Parts]) -> None:
    """Nothing holds for the whole run: each cell is compared with the machine by itself."""


@cache
def _output(*argv: str) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _on_path(*names: str) -> list[str]:
    """Every match on the PATH, but for a compile cache's stand-ins."""
    found = (shutil.which(name, path=folder) for name in names for folder in os.get_exec_path())
    return [path for path in found if path and "ccache" not in Path(path).resolve().name]


def find_python(version: str) -> str:
    """The cell's Python with torch in it, or else the nearest, for the mismatch to be named."""
    if chosen := os.environ.get("EXTMATRIX_PYTHON"):
        return shutil.which(chosen) or chosen
    nearest = None
    for python in (sys.executable, *_on_path(f"python{version}", "python3", "python")):
        words = _output(python, "-c", _HAS_TORCH).strip().split(" ", 2)
        if words[:2] == [version.rstrip("t"), "True"]:
            return words[2]
        if words[1:2] == ["True"]:
            nearest = nearest or words[2]
    return nearest or sys.executable


def find_compiler(wanted: str) -> tuple[str | None, str | None]:
    """The C and C++ compilers of that family and version, or else the family's default."""
    family, major = wanted.split("-")
    c, cxx = ("clang", "clang++") if family == "clang" else ("gcc", "g++")
    named = shutil.which(os.environ.get("CXX", ""))
    candidates = (
        [named] if named and cxx in re.findall(r"clang\+\+|g\+\+", Path(named).name) else []
    )
    candidates += _on_path(f"{cxx}-{major}", f"{cxx}{major}", cxx)
    exact = (
        path for path in candidates if _output(path, "-dumpversion").split(".")[0].strip() == major
    )
    found = next(exact, None) or next(iter(candidates), None)
    if not found:
        return None, None
    twin = Path(found).with_name(Path(found).name.replace(cxx, c))
    return str(twin) if twin.exists() else found, found


def find_cuda(version: str) -> str | None:
    """The toolkit of that version, or else the one that torch would have taken."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    homes += [str(Path(nvcc).resolve().parents[1]) for nvcc in _on_path("nvcc")]
    homes += [f"/usr/local/cuda-{version}", "/usr/local/cuda", "/opt/cuda"]
    toolkits = [home for home in homes if home and Path(home, "bin/nvcc").exists()]
    # An nvcc on the PATH may be a script that lies outside its toolkit.
    toolkits.sort(key=lambda home: not Path(home, "include/cuda_runtime.h").exists())
    exact = (h for h in toolkits if f"release {version}," in _output(f"{h}/bin/nvcc", "--version"))
    found = next(exact, None) or next(iter(toolkits), None)
    return found and str(Path(found).resolve())


@contextmanager
def provide(request: Request, log: Log) -> Iterator[Environment]:
    cell = request.cell
    python = find_python(cell.python)
    cc, cxx = find_compiler(cell.compiler)
    cuda_home = find_cuda(cell.cuda) if cell.uses_cuda else None
    path = (str(Path(python).parent), *os.get_exec_path())
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    python_path = filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    conda_prefix = os.environ.get("CONDA_PREFIX") if cell.extension.conda else None
    yield Environment(
        Tools(
            python=python,
            path=path,
            cc=cc,
            cxx=cxx,
            cuda_home=cuda_home,
            ccache=shutil.which("ccache"),
            sanitizer=shutil.which("compute-sanitizer", path=":".join([f"{cuda_home}/bin", *path])),
            conda_prefix=conda_prefix,
            python_path=tuple(str(Path(folder).resolve()) for folder in python_path),
            variables={**variables, "PYTHONUSERBASE": site.getuserbase()},
            private={cuda_home: "$TOOLKIT"} if cuda_home and cuda_home.count("/") > 2 else {},
        )
    )
