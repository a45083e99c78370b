"""Timing a bench.py, in several processes, since they differ more than samples do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from extmatrix.environments.store import Store, locked
from extmatrix.model import Timing
from extmatrix.records import bundle
from extmatrix.records.bundle import Manifest
from extmatrix.run.cell.report import Report
from extmatrix.run.cell.workspace import Workspace
from extmatrix.system.logs import Log

PROCESSES = 5


@contextmanager
def cpu_turn(store: Store, alone: bool) -> Iterator[None]:
    """Take part in the lock of the compile slots: a CPU benchmark needs the machine alone."""
    quiet = locked(store.compiles / "quiet", shared=not alone)
    with locked(store.compiles / "gate", shared=not alone):
        quiet.__enter__()
    try:
        yield
    finally:
        quiet.__exit__(None, None, None)


def _cpu_model() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return "CPU"


def measure(space: Workspace, log: Log, manifest: Manifest) -> Report:
    gpu = space.request.gpu
    file = space.work / "bundle" / bundle.CHECKS / str(manifest.checks.bench)
    request: dict[str, Any] = {"file": file, "modes": {}}
    # One thread, unless the matrix says otherwise: it is steadier, and the same on every machine.
    threads = {"OMP_NUM_THREADS": space.cell.extension.env.get("OMP_NUM_THREADS", "1")}
    samples: dict[str, list[tuple[float, ...]]] = {}
    for survey in [True] * bool(gpu) + [False] * PROCESSES:
        request["survey"] = survey
        outcome, answer = space.call("bench", request, log, space.deadline("time"), threads)
        if answer is None:
            first, *rest = space.explain(outcome, log, "time", "The benchmark")
            vague = first.cause in ("unrecognised", "source-error")
            return Report((replace(first, cause="bench-failed") if vague else first, *rest))
        if not answer:
            return Report(skipped=f"{manifest.checks.bench} has no bench_* function.")
        if survey:
            request["modes"] = answer
            continue
        for name, values in answer.items():
            samples.setdefault(name, []).append(tuple(values))
            log.say(f"{name}: median {sorted(values)[len(values) // 2]:.2f} us")
    timings = []
    for function, values in sorted(samples.items(), key=lambda item: item[0].split("_", 1)[::-1]):
        kind, name = function.split("_", 1)
        mode, device = request["modes"].get(function, "wall"), gpu.name if gpu else _cpu_model()
        twin = name if kind == "reference" else None
        label = f"{name} (reference)" if twin else name
        timings.append(Timing(label, mode, tuple(values), device, twin))
    return Report(timings=tuple(timings))
