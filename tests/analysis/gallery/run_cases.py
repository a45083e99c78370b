"""Run the gallery's cases with this Python's torch, and write their logs with no local path.

    python tests/analysis/gallery/run_cases.py OUT [--gpu] [-k GLOB]

It needs only torch, ninja, pytest, a compiler and a toolkit. record.py calls it in each cell.
"""

import argparse
import fnmatch
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import tomllib
from pathlib import Path

SETUP = """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="demo",
    ext_modules=[CUDAExtension("demo", {sources!r}, {arguments})],
    cmdclass={{"build_ext": BuildExtension}},
)
"""
SHELL = """\
build() { python setup.py build_ext --inplace; }
load() { python -c "import glob, torch; torch.ops.load_library(glob.glob('demo.*so')[0])"; }
"""


def cases(gpu):
    file = Path(__file__).with_name("gpu.toml" if gpu else "cases.toml")
    return tomllib.loads(file.read_text(encoding="utf-8"))


def environment():
    import torch
    from torch.utils.cpp_extension import CUDA_HOME

    path = [str(Path(sys.executable).parent), f"{CUDA_HOME}/bin", os.environ["PATH"]]
    if "COMPILER_FOLDER" in os.environ:
        path.insert(0, os.environ["COMPILER_FOLDER"])
    return {
        "CXX": "c++",
        **os.environ,
        "PATH": os.pathsep.join(path),
        "CUDA_HOME": CUDA_HOME,
        "TORCH": str(Path(torch.__file__).parent),
        "TORCH_VERSION": torch.__version__,
        "TORCH_ABI": str(int(torch.compiled_with_cxx11_abi())),
        "TORCH_CUDA_ARCH_LIST": "8.0",
        "TORCH_NO_COMPILER_WRAPPER": "1",
        "MAX_JOBS": "1",
        "PYTHONPATH": "",
        "LC_ALL": "C.UTF-8",
    }


def run(case, folder, env):
    files = dict(case.get("files", {}))
    sources = [name for name in files if name.endswith((".cpp", ".cu"))]
    files.setdefault("setup.py", SETUP.format(sources=sources, arguments=case.get("arguments", "")))
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return subprocess.run(
        ["bash", "-c", SHELL + case.get("run", "build")],
        cwd=folder,
        env={**env, "TORCH_EXTENSIONS_DIR": str(folder / "torch_extensions")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=300,
        check=False,
    )


def local_paths(env):
    """Each folder of this machine that a log may name, with the usual one to show instead."""
    names = {
        sysconfig.get_path("purelib"): "/env/site-packages",
        str(Path(env["TORCH"]).parent): "/env/site-packages",
        sys.prefix: "/env",
        sys.base_prefix: "/env",
        tempfile.gettempdir(): "/tmp",
        str(Path.home()): "/home/user",
    }
    for variable in ("CXX", "NEW_CXX", "OLD_CXX"):
        if found := shutil.which(env.get(variable, ""), path=env["PATH"]):
            for compiler in (Path(found), Path(found).resolve()):
                names.setdefault(str(compiler.parents[1]), "/usr")
    for variable in ("CUDA_HOME", "OTHER_CUDA_HOME"):
        if home := env.get(variable):
            banner = subprocess.check_output([f"{home}/bin/nvcc", "--version"], text=True)
            shown = "/usr/local/cuda-" + re.search(r"release (\d+\.\d+)", banner)[1]
            names[home] = names[str(Path(home, "bin/nvcc").resolve().parents[1])] = shown
    return {path: shown for path, shown in names.items() if path not in ("/", "/usr")}


def scrubbed(text, names):
    paths = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    text = re.sub(rf"(?:{paths})(?![\w.-])", lambda match: names[match[0]], text)
    return re.sub(r"https?://[^\s'\")]+", "https://example.org/", text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--gpu", action="store_true", help="run the cases that need a GPU")
    parser.add_argument("-k", default="*", metavar="GLOB")
    options = parser.parse_args()
    env = environment()
    names = local_paths(env)
    options.out.mkdir(parents=True, exist_ok=True)
    wrong = 0
    for name, case in cases(options.gpu).items():
        applies = env["TORCH_VERSION"].startswith(case.get("torch", ""))
        if not applies or not fnmatch.fnmatch(name, options.k):
            continue
        if "needs" in case and not (env.get(case["needs"]) or shutil.which(case["needs"])):
            print(f"{name}: skipped, needs {case['needs']}")
            continue
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            done = run(case, Path(folder), env)
        log = scrubbed(done.stdout, {**names, folder: "/src/demo"})
        (options.out / f"{name}.log").write_text(log, encoding="utf-8")
        wrong += (done.returncode != 0) != ("cause" in case)
        print(f"{name}: exit {done.returncode}, {time.monotonic() - started:.0f} s", flush=True)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
