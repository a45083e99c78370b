"""For a GPU machine: false alarms, a planted slowdown, a bundle's saving, the cost of watching.

python benchmarks/gpu.py alarms|slowdown|bundle|watching [--backend host]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from subjects import extmatrix, lltm

from extmatrix.records.results import read_run
from extmatrix.reports.compare import compare_runs, typical
from extmatrix.system import machine

COMPARISONS = 10
LAST_STORE = "  new_hidden[i] = tanh(updated) * gates.read;\n"
SUITE = """
import pytest, torch
from lltm_cuda import lltm, reference
@pytest.mark.parametrize("batch", range(1, 301))
def test_ten_steps(batch):
    shapes = (batch, 32), (192, 96), (192,), (batch, 64), (batch, 64)
    x, weight, bias, *start = (torch.randn(s, device="cuda", dtype=torch.double) for s in shapes)
    found = []
    for step in (lltm, reference):
        state, leaf = start, (weight / 10).requires_grad_()
        for _ in range(10):
            state = step(x, leaf, bias, *state)
        found.append(torch.autograd.grad(state[0].sum(), leaf))
    torch.testing.assert_close(*found)
"""


def baseline(folder: Path, backend: list[str]) -> Path:
    """A project with its bundle in built/ and its first timings in 0/."""
    same = lltm(folder / "same", arch=str(machine.gpus()[0].arch))
    extmatrix(same, "build", *backend, out="built")
    extmatrix(same, "test", "built", *backend, out="0")
    return same


def alarms(folder: Path, backend: list[str]) -> None:
    same = baseline(folder, backend)
    for night in range(1, COMPARISONS + 1):
        extmatrix(same, "test", "built", *backend, "--baseline", str(night - 1), out=str(night))
        show(f"unchanged {night}", same / str(night - 1), same / str(night))


def slowdown(folder: Path, backend: list[str]) -> None:
    """Make each thread spin for a tenth of the forward pass."""
    same = baseline(folder, backend)
    forward = read_run(same / "0").cells[0].timings[0]
    query = ["nvidia-smi", "--query-gpu=clocks.max.sm", "--format=csv,noheader,nounits"]
    cycles = round(0.1 * typical(forward) * int(subprocess.check_output(query).split()[0]))
    slower = lltm(folder / "slower", arch=str(machine.gpus()[0].arch))
    kernel = slower / "lltm/csrc/gates.cu"
    spin = f"  for (const long long from = clock64(); clock64() - from < {cycles};) {{}}\n"
    kernel.write_text(kernel.read_text().replace(LAST_STORE, LAST_STORE + spin))
    extmatrix(slower, "run", *backend, "--baseline", same / "0")
    show(f"{cycles} cycles added", same / "0", slower / "out")


def show(label: str, old: Path, new: Path) -> None:
    comparison = compare_runs(read_run(old), read_run(new))
    changes = "; ".join(f"{t.name} {t.verdict}: {t.summary}" for t in comparison.timings)
    print(f"{label}: {'ALARM' if comparison.failed else 'quiet'}: {changes}", flush=True)


def bundle(folder: Path, backend: list[str]) -> None:
    project = lltm(folder / "heavy", heavy=True, arch="8.0;9.0+PTX")
    whole = extmatrix(project, "run", *backend, "--no-cache", "--no-timing", out="whole")
    half = extmatrix(project, "test", "whole", *backend, "--no-timing")
    print(f"build and test {whole.seconds:.1f} s; from the bundle {half.seconds:.1f} s")
    print(f"ratio {half.seconds / whole.seconds:.3f} (target 0.15)")


def watching(folder: Path, backend: list[str]) -> None:
    """The test step against plain pytest, on 300 tests that do little but launch kernels.

    It needs `--backend host`, so that both use this Python's torch.
    """
    project = lltm(folder / "many", arch=str(machine.gpus()[0].arch))
    (project / "lltm/tests/test_lltm_cuda.py").write_text(SUITE)
    extmatrix(project, "build", *backend, out="built")
    with zipfile.ZipFile(next(project.glob("built/**/*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    env = os.environ | {"PYTHONPATH": str(folder / "site")}
    watched, plain = [], []
    for number in range(3):
        done = extmatrix(project, "test", "built", *backend, "--no-timing", out=str(number))
        watched.append(done.steps("test"))
        started = time.monotonic()
        argv = [sys.executable, "-m", "pytest", "-v", "lltm/tests"]
        subprocess.run(argv, cwd=project, env=env, check=True, stdout=subprocess.DEVNULL)
        plain.append(round(time.monotonic() - started, 3))
    ratio = statistics.median(watched) / statistics.median(plain)
    print(f"test step {watched} s; plain pytest {plain} s; ratio {ratio:.3f} (target 1.2)")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (alarms, slowdown, bundle, watching)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--backend", default="local")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases[arguments.case](Path(scratch), ["--backend", arguments.backend])
