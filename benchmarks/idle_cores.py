"""Whether one build uses the cores that it is given.

python benchmarks/idle_cores.py without-ninja
python benchmarks/idle_cores.py threads
python benchmarks/idle_cores.py serial SDIST_FOLDER

The last two are for 16 cores. They compare with pip, so this Python needs torch 2.11, and the
machine CUDA 13.0, gcc 13 and ccache.
"""

import argparse
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from subjects import extmatrix, lltm, never_compiled, project, replace, show, timed

from extmatrix.system import machine

PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-build-isolation", "--no-deps", "--no-index"]
BY_HAND = {"CC": "gcc-13", "CXX": "g++-13", "MAX_JOBS": str(machine.cores())}


def without_ninja(folder: Path) -> None:
    lltm(folder, more_kernels=4, arch="9.0")
    serial = ": BuildExtension.with_options(use_ninja=False)"
    replace(folder / "lltm/setup.py", ": BuildExtension", serial)
    never_compiled(folder / "lltm/csrc/gates.h")
    built = extmatrix(folder, "build")
    cpu = built.metric("compile_cpu_seconds")
    show(f"wall ({built.seconds:.0f} s) / compile CPU time ({cpu:.0f} s)", built.seconds / cpu)


def threads(folder: Path) -> None:
    """One .cu file for five architectures. Each side takes six cores, so they run at once."""
    archs = "7.5;8.0;8.6;8.9;9.0"
    lltm(folder, heavy=True, arch=archs)
    never_compiled(folder / "lltm/csrc/gates.h")
    source, site = shutil.copytree(folder / "lltm", folder / "by-hand"), folder / "site"
    env = BY_HAND | {"TORCH_CUDA_ARCH_LIST": archs, "NVCC_APPEND_FLAGS": "--threads 5"}

    def by_hand() -> float:
        built = timed([*PIP, "install", *OFFLINE, "--target", site, "."], source, env)
        return built + timed([sys.executable, "-m", "pytest"], source, {"PYTHONPATH": str(site)})

    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(by_hand)
        ours = extmatrix(folder, "run", "--no-timing", "--backend", "host").seconds
    show(f"ours ({ours:.0f} s) / by hand ({theirs.result():.0f} s)", ours / theirs.result())


def serial(folder: Path, sdist: Path) -> None:
    """A published project such as torch-cluster. pip takes one core for it, so both run at once."""
    source, env = shutil.copytree(sdist, folder / "by-hand"), {"FORCE_ONLY_CUDA": "1"}
    shutil.copytree(sdist, folder / "published")
    project(folder, "published", {"env": env}, arch="9.0")
    env |= BY_HAND | {"TORCH_CUDA_ARCH_LIST": "9.0"}
    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(timed, [*PIP, "wheel", *OFFLINE, "."], source, env)
        ours = extmatrix(folder, "build", "--backend", "host")
        print(f"ours: {ours.seconds:.0f} s, {ours.metric('compiles'):.0f} compiles", flush=True)
    show(f"ours / pip wheel ({theirs.result():.0f} s)", ours.seconds / theirs.result())


if __name__ == "__main__":
    cases = {"without-ninja": without_ninja, "threads": threads, "serial": serial}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("sdist", nargs="*", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases[arguments.case](Path(scratch), *arguments.sdist)
