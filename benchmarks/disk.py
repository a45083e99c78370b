"""The store's size for 3 torch x 2 toolkits x 2 compilers, against the sum of those parts.

EXTMATRIX_CACHE=NEW_FOLDER python benchmarks/disk.py    It needs about 20 GB.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from subjects import lltm

from extmatrix.environments import pruning
from extmatrix.environments.store import Store
from extmatrix.matrix.config import load_matrix
from extmatrix.matrix.plan import Selection, select

# Naming each wheel keeps it to three torch builds, whatever the toolkit.
TORCH = ["2.11+cu130", "2.14+cu130", "2.16+cu132"]


def main(folder: Path) -> None:
    project = lltm(folder, torch=TORCH, cuda=["13.0", "13.2"], compiler=["gcc-13", "gcc-14"])
    command = [sys.executable, "-m", "extmatrix"]
    subprocess.run([*command, "lock"], cwd=project, check=True)
    cells = select(load_matrix(project / "matrix.yaml"), Selection()).cells
    for planned in cells:
        argv = [
            *command,
            "shell",
            "--no-build",
            planned.cell.id,
            "--",
            "python",
            "-c",
            "import torch",
        ]
        subprocess.run(argv, cwd=project, check=True)
    entries = pruning.entries(Store.default())
    parts = [e for e in entries if e.name.startswith(("runtime", "toolkit", "compiler-"))]
    whole, summed = pruning.total_bytes(entries), sum(part.bytes for part in parts)
    print(f"{len(cells)} cells: {whole / 1e9:.1f} GB; {len(parts)} parts: {summed / 1e9:.1f} GB")
    print(f"ratio {whole / summed:.2f} (target 1.1)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
