"""Record the gallery's logs again, in real cells from the store.

    python tests/analysis/gallery/record.py [-k GLOB] [--torch VERSION] [--out DIR]

On a machine with a GPU, `run_cases.py --gpu DIR` records the cases of gpu.toml.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
MATRIX = """\
extensions:
  gallery: {path: source}
defaults: {python: 3.12, arch: "8.0"}
matrix:
  - {torch: 2.6, cuda: 12.4, compiler: gcc-13, tiers: torch2.6}
  - {torch: 2.16, cuda: 13.2, compiler: gcc-14, tiers: torch2.16}
  - {torch: 2.6, cuda: none, compiler: gcc-8, tiers: old}
  - {torch: 2.6, cuda: none, compiler: gcc-16, tiers: new}
"""
OTHER = {"torch2.6": "torch2.16", "torch2.16": "torch2.6"}


def in_cell(folder, tier, *command, **options):
    shell = [
        sys.executable,
        "-m",
        "extmatrix",
        "shell",
        "--no-build",
        "--tier",
        tier,
        "--force",
        "gallery",
    ]
    return subprocess.run([*shell, "--", *command], cwd=folder, text=True, **options)


def tool(folder, tier, name):
    """The program itself, as a user has it. Before it on PATH is a launcher that caches."""
    done = in_cell(folder, tier, "bash", "-c", f"type -aP {name}", stdout=subprocess.PIPE)
    done.check_returncode()
    return Path(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="*", metavar="GLOB")
    parser.add_argument("--torch", choices=["2.6", "2.16"])
    parser.add_argument("--out", type=Path, default=ROOT / "tests/data/logs/gallery")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "source").mkdir()
        Path(folder, "source", "setup.py").touch()
        Path(folder, "matrix.yaml").write_text(MATRIX)
        shutil.copy(ROOT / "matrix.lock", folder)  # the same pins find the same store entries
        subprocess.run([sys.executable, "-m", "extmatrix", "lock"], cwd=folder, check=True)
        variables = []
        for age in ("old", "new"):
            cxx = tool(folder, age, "g++")
            variables += [f"{age.upper()}_CXX={cxx}", f"{age.upper()}_CC={cxx.with_name('gcc')}"]
        codes = []
        for tier in [f"torch{options.torch}"] if options.torch else OTHER:
            own = [
                f"CUDA_HOME={tool(folder, tier, 'nvcc').parents[1]}",
                f"OTHER_CUDA_HOME={tool(folder, OTHER[tier], 'nvcc').parents[1]}",
                f"COMPILER_FOLDER={tool(folder, tier, 'g++').parent}",
            ]
            run = ["python", HERE / "run_cases.py", options.out.resolve() / tier, "-k", options.k]
            codes.append(
                in_cell(
                    folder, tier, "env", "-u", "PYTORCH_NVCC", *own, *variables, *run
                ).returncode
            )
    return max(codes)


if __name__ == "__main__":
    sys.exit(main())
