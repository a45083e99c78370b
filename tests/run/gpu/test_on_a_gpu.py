"""What only a GPU can show. Run with `pytest tests/run/gpu --gpu local`, or `--gpu host`.

With RECORD_GPU_PROBES=tests/data/gpu-probes.json.gz it also renews what test_replay.py reads.
"""

import gzip
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from extmatrix.environments.store import Store
from extmatrix.system import machine
from support import cells, gpu_tape
from support.cells import CUDA, step, verdict
from support.gpu_probes import OTHER_PROFILER, PROBES, blamed, notes, write

pytestmark = pytest.mark.gpu


def other_profiler(folder):
    roots = [*Store.default().root.glob("entries/runtime-2.11*/lib/*/site-packages"), *sys.path]
    cupti = next(path for root in roots for path in Path(root).glob("nvidia/*/lib/libcupti.so.13"))
    (folder / "other.c").write_text(OTHER_PROFILER)
    argv = ["gcc", "-shared", "-fPIC", f'-DCUPTI="{cupti}"', "other.c", "-ldl", "-o", "other.so"]
    subprocess.run(argv, cwd=folder, check=True)
    return {"env": {"LD_PRELOAD": str(folder / "other.so")}}


def run_probe(name, folder, backend):
    probe, (gpu, *_) = PROBES[name], machine.gpus()
    arch = ("8.0" if gpu.arch.major != 8 else "9.0") if probe.other_arch else str(gpu.arch)
    write(folder / name, probe)
    settings = other_profiler(folder) if name == "blind" else probe.settings
    cells.project(
        folder, {name: settings}, {**CUDA, "arch": probe.arch or arch}, lock=backend != "host"
    )
    argv = [sys.executable, gpu_tape.__file__, "tape.json", "run"]
    argv += ["--backend", backend, "--out", "out", *["--force"] * probe.forced]
    # With a store each, the probes share the GPU rather than queue for it.
    own_store = {"EXTMATRIX_CACHE": str(folder / "store")} if backend == "host" else {}
    done = subprocess.run(argv, cwd=folder, env=os.environ | own_store, capture_output=True)
    assert (folder / "out/run.json").exists(), done
    (cell,) = json.loads((folder / "out/run.json").read_text())["cells"]
    manifests, tapes = folder.glob("out/bundles/*/manifest.json"), folder.glob("tape.json")
    return {
        "cell": cell,
        "logs": {path.stem: path.read_text() for path in folder.glob("out/cells/*/*.log")},
        "manifest": next((json.loads(path.read_text()) for path in manifests), None),
        "commands": next((json.loads(path.read_text()) for path in tapes), []),
    }


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    backend, folder = request.config.getoption("--gpu"), tmp_path_factory.mktemp("gpu")
    with ThreadPoolExecutor(machine.cores()) as pool:
        results = pool.map(lambda name: run_probe(name, folder / name, backend), PROBES)
        found = dict(zip(PROBES, results, strict=True))
    if file := os.environ.get("RECORD_GPU_PROBES"):
        record = json.dumps(found).replace(str(folder), "$PROBES")
        Path(file).write_bytes(gzip.compress(record.encode(), mtime=0))
    return found


@pytest.mark.parametrize("name", PROBES)
def test_verdict_and_blame(runs, name):
    cell = runs[name]["cell"]
    assert (verdict(cell), blamed(cell["tests"])) == (PROBES[name].verdict, PROBES[name].red)
    assert notes(cell["findings"], PROBES[name]) == PROBES[name].notes


def test_a_graph_is_used_only_when_it_holds_every_kernel(runs):
    modes = {timing["name"]: timing["mode"] for timing in runs["runs"]["cell"]["timings"]}
    assert modes == {"escapes": "events", "syncs": "events", "captured": "graph"}


def test_no_timed_process_is_watched(runs):
    said = [line for line in runs["runs"]["logs"]["time"].splitlines() if "watched:" in line]
    assert said == ["watched: True", *["watched: False"] * 5]


def test_the_sanitizer_finds_what_the_tests_miss(runs):
    cell = runs["overruns"]["cell"]
    assert step(cell, "test")["status"] == "passed"
    assert "Invalid __global__ write" in cell["findings"][0]["message"]
