"""The run job: from a bundle, load, test, sanitize and time one cell."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from extmatrix.environments.backends import Request, Settings
from extmatrix.environments.packages import index
from extmatrix.environments.store import Store
from extmatrix.model import Cell, CellResult, Finding, Status, first_error
from extmatrix.model.errors import MachineError
from extmatrix.records import bundle
from extmatrix.records.bundle import Manifest
from extmatrix.run.cell.report import Report
from extmatrix.run.cell.workspace import Workspace
from extmatrix.run.jobs import gpus as gpu_choice
from extmatrix.run.jobs.recorder import Progress, Recorder
from extmatrix.run.jobs.verdict import conclude
from extmatrix.run.steps import load, sanitize, test
from extmatrix.run.steps import time as timing
from extmatrix.run.steps.provision import provision
from extmatrix.system.files import inside
from extmatrix.system.logs import Log
from extmatrix.system.machine import Gpu

_NOT_TESTED = Finding(
    "not-tested", "info", "Its tests have not run yet.", "Run `extmatrix test` on this folder."
)


@dataclass(frozen=True)
class RunJob:
    built: CellResult  # names the bundle, which holds the rest
    settings: Settings
    # `load` stops there, with no GPU. `time` adds samples to those that a finished cell has.
    scope: Literal["load", "all", "time"] = "all"


@dataclass(frozen=True)
class _Ready:
    space: Workspace
    manifest: Manifest
    no_gpu: Finding | None  # why a CUDA cell has none


def run(
    job: RunJob, out: Path, store: Store, gpus: Sequence[Gpu], progress: Progress
) -> CellResult:
    """Reads the bundle from under `out`, and writes the logs there."""
    recorder = Recorder(job.built if job.scope == "time" else _as_built(job.built), out, progress)
    cells: list[Cell] = []
    with ExitStack() as stack:
        prepared: list[_Ready] = []

        def provide(log: Log) -> Report:
            ready, report = _prepare(job, out, store, gpus, stack, log, recorder, cells)
            prepared.append(ready)
            return report

        if recorder.step("provision", provide, "provision-run"):
            if job.scope == "time":
                _time(prepared[0], recorder)
                return _with_more_samples(job.built, recorder.result)
            _steps(job, prepared[0], recorder)
    if job.scope == "time":
        return job.built
    return conclude(recorder.result, cells[0]) if cells else recorder.result


def _as_built(built: CellResult) -> CellResult:
    """The result as the build left it. A finished run's folder can be tested again elsewhere."""
    later = (
        "not-tested",
        "no-gpu",
        "no-tests",
        "requirement-missing",
        "no-kernel-ran",
        "driver-too-old",
        "unexpected-pass",
    )
    return replace(
        built,
        status=Status.BUILT,
        steps=tuple(
            replace(step, status="passed") if step.name == "provision" else step
            for step in built.steps
            if step.name in ("provision", "build", "audit")
        ),
        findings=tuple(f for f in built.findings if f.severity != "error" and f.cause not in later),
        observed={
            k: v
            for k, v in built.observed.items()
            if not k.startswith(("gpu", "driver", "kernels"))
        },
        tests=(),
        timings=(),
    )


def _prepare(
    job: RunJob,
    out: Path,
    store: Store,
    gpus: Sequence[Gpu],
    stack: ExitStack,
    log: Log,
    recorder: Recorder,
    cells: list[Cell],
) -> tuple[_Ready, Report]:
    built = job.built
    folder = inside(out, built.bundle or "") or out / "nowhere"
    manifest = bundle.verify(folder, built.bundle_sha256)
    consumer = next((each for each in manifest.consumers if each.cell.id == built.id), None)
    if consumer is None:
        raise MachineError(
            "The bundle was built for other cells.", "Build again.", "bundle-damaged"
        )
    cell = consumer.cell
    cells.append(cell)
    offered = () if job.scope == "load" else gpus
    usable, no_gpu = gpu_choice.usable(
        cell, manifest.code, offered, index.platform_here(), job.settings.force
    )
    work = stack.enter_context(store.scratch())
    recorder.private.update({str(store.root): "$STORE", str(work): "$WORK"})
    parts = None if job.settings.backend == "host" else consumer.parts
    request = Request(cell, parts, job.settings, store, work, building=False)
    if usable and parts:  # downloads must not keep a GPU waiting
        with ExitStack() as early, store.scratch() as scratch:
            provision(replace(request, work=scratch), log, early, compiles=False)
    gpu = stack.enter_context(gpu_choice.hold(store, usable))
    space, report = provision(replace(request, gpu=gpu), log, stack, compiles=False)
    recorder.private.update(space.private)
    observed = report.observed
    if gpu:
        observed |= {"gpu": gpu.name, "gpu_arch": str(gpu.arch), "driver": gpu.driver}
    if cell.built_with:
        observed |= {"built_with": built.observed.get("built_with", built.observed.get("torch"))}
    if not first_error(report.findings):
        load.install(space, folder, manifest)
    return _Ready(space, manifest, no_gpu), replace(report, observed=observed)


def _steps(job: RunJob, ready: _Ready, recorder: Recorder) -> None:
    space, manifest = ready.space, ready.manifest

    def beside_compiles(step: str, action: test.Step) -> bool:
        def turn(log: Log) -> Report:
            with timing.cpu_turn(space.request.store, alone=False):
                return action(space, log, manifest)

        return recorder.step(step, turn)

    if not beside_compiles("load", load.load):
        return
    if job.scope == "load":
        recorder.note(_NOT_TESTED)
        return
    if recorder.result.steps[-1].status == "skipped":
        recorder.skip("test", recorder.result.steps[-1].note)
    elif not beside_compiles("test", test.test):
        return
    if short := ready.no_gpu or _short_of_passed(space, recorder.result):
        recorder.note(short)
        recorder.skip("time", short.message)
        return
    sanitized = space.cell.extension.sanitize and space.request.gpu
    if sanitized and not beside_compiles("sanitize", sanitize.sanitize):
        return
    if not manifest.checks.bench or not job.settings.timing:
        recorder.skip(
            "time", "Timing is off." if manifest.checks.bench else "There is no bench.py."
        )
    elif not _time(ready, recorder):
        return
    recorder.result = replace(recorder.result, status=Status.PASSED)


def _short_of_passed(space: Workspace, result: CellResult) -> Finding | None:
    for finding in result.findings:
        if finding.cause in ("no-tests", "no-gpu", "requirement-missing"):
            return finding
    has_kernels = space.cell.uses_cuda and space.cell.extension.kernels
    if has_kernels and not result.observed.get("kernels_seen"):
        message = "The tests passed, but none was seen to run the extension's own kernels."
        fix = (
            "Test with CUDA tensors, check each launch for errors, and look for a silent fallback."
        )
        return Finding("no-kernel-ran", "warning", message, fix)
    return None


def _time(ready: _Ready, recorder: Recorder) -> bool:
    def measure(log: Log) -> Report:
        request = ready.space.request
        with timing.cpu_turn(request.store, alone=request.gpu is None):
            return timing.measure(ready.space, log, ready.manifest)

    return recorder.step("time", measure)


def _with_more_samples(before: CellResult, after: CellResult) -> CellResult:
    if after.status is not before.status or after.timings is before.timings:
        return before
    more = {(t.name, t.mode, t.device): t.samples_us for t in after.timings}
    timings = [
        replace(t, samples_us=t.samples_us + more.get((t.name, t.mode, t.device), ()))
        for t in before.timings
    ]
    return replace(before, timings=tuple(timings))
