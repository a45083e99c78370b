"""What extmatrix adds to a cell: its `provision` and `audit` steps, against another release's.

python benchmarks/overhead.py OTHER_PYTHON    The other Python has that release installed.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from subjects import extmatrix, lltm, show

RUNS = 5

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        seconds: dict[str, list[float]] = {sys.executable: [], sys.argv[1]: []}
        folders = [lltm(Path(scratch, name), arch="9.0") for name in ("ours", "other")]
        for _ in range(RUNS + 1):
            for folder, (python, found) in zip(folders, seconds.items(), strict=True):
                done = extmatrix(folder, "run", "--no-timing", python=python)
                found.append(round(done.steps("provision", "audit"), 2))
    ours, other = (found[1:] for found in seconds.values())  # the first run fills the store
    show(f"{ours} / {other}", statistics.median(ours) / statistics.median(other))
