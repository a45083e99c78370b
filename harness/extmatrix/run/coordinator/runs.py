"""Driving jobs through an engine, and keeping run.json true all the while."""

import shlex
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from extmatrix import __version__
from extmatrix.environments.store import Store
from extmatrix.matrix.plan import Plan
from extmatrix.model import ArchList, CellResult, Matrix, Parts, Run, Status
from extmatrix.model.errors import InputError
from extmatrix.records.results import with_missing, write_run
from extmatrix.reports.compare import compare_runs, with_baseline
from extmatrix.run import engines
from extmatrix.run.coordinator import folder
from extmatrix.run.coordinator.options import Observer, RunOptions
from extmatrix.run.coordinator.prepare import Prepared, prepare
from extmatrix.run.jobs import BuildJob, RunJob
from extmatrix.system.files import inside
from extmatrix.system.process import cancelled


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _cost(job: BuildJob) -> int:
    return len(ArchList.parse(job.cell.arch).cubins) + job.cell.uses_cuda


class _Driver:
    def __init__(self, run: Run, options: RunOptions, observer: Observer) -> None:
        self.run = run
        self._options = options
        self._observer = observer
        self._done: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._pending = 0

    def drive(
        self,
        store: Store,
        environments: Sequence[Parts],
        settled: Iterable[CellResult],
        builds: Iterable[BuildJob],
        bundles: Iterable[CellResult],
        annotate: Callable[[CellResult], CellResult] = lambda result: result,
    ) -> Run:
        options = self._options
        context = engines.Context(
            options.out,
            store,
            options.settings,
            environments,
            options.require_gpu,
            self._observer.step,
        )
        write_run(options.out, self.run)
        self._observer.planned(self.run.planned)
        for result in self.run.cells:
            self._observer.finished(result)
        with engines.start(options.engine, context) as engine:

            def test(result: CellResult) -> None:
                if result.bundle:
                    job = RunJob(result, options.settings, "load" if options.build_only else "all")
                    self._then(engine.run(job), self._record)
                else:
                    self._record(result)

            def built(results: list[CellResult]) -> None:
                for result in results:
                    test(annotate(result))

            self._record(*settled)
            for job in sorted(builds, key=_cost, reverse=True):
                self._then(engine.build(job), built)
            for result in bundles:
                test(result)
            self._wait()
            self._compare(engine)
        order = {info.id: place for place, info in enumerate(self.run.planned)}
        cells = tuple(sorted(self.run.cells, key=lambda cell: order.get(cell.id, 0)))
        self.run = replace(self.run, cells=cells, finished=_now())
        write_run(options.out, self.run)
        return self.run

    def _then(self, future: Future[Any], handle: Callable[[Any], None]) -> None:
        """Results are handled on the main thread, so nothing here needs a lock."""
        self._pending += 1
        future.add_done_callback(lambda _: self._done.put(lambda: handle(future.result())))

    def _wait(self) -> None:
        while self._pending:
            self._done.get()()
            self._pending -= 1

    def _record(self, *results: CellResult) -> None:
        cells = {cell.id: cell for cell in (*self.run.cells, *results)}
        self.run = replace(self.run, cells=tuple(cells.values()))
        write_run(self._options.out, self.run)
        for result in results:
            self._observer.finished(result)

    def _compare(self, engine: engines.Engine) -> None:
        old, threshold = self._options.baseline, self._options.threshold
        if old is None:
            return
        suspects = compare_runs(old, self.run, threshold).suspects
        for cell in self.run.cells:
            if cell.id in suspects and not cancelled.is_set():
                self._observer.say(f"{cell.id} seems slower, so it is being timed again.")
                self._then(engine.run(RunJob(cell, self._options.settings, "time")), self._record)
                self._wait()
        self.run = with_baseline(old, self.run, threshold)


def _check_unchanged(earlier: Run, now: Run) -> None:
    changed = [
        f"the source of {name}"
        for name, h in now.sources.items()
        if earlier.sources.get(name, h) != h
    ]
    changed += ["the lock"] if earlier.lock != now.lock else []
    changed += [
        f"what `{name}` means"
        for name, v in now.resolved.items()
        if earlier.resolved.get(name, v) != v
    ]
    changed += ["the back end"] if earlier.backend != now.backend else []
    changed += ["the command"] if earlier.phase != now.phase else []
    cells = [name for name, h in now.definitions.items() if earlier.definitions.get(name, h) != h]
    if changed := changed or [f"the settings or tests of {name}" for name in cells[:3]]:
        raise InputError(
            f"This run cannot be continued, because {' and '.join(changed)} changed.",
            "Start a new run; its results must not be mixed with the earlier ones.",
        )


def _annotator(prepared: Prepared, options: RunOptions) -> Callable[[CellResult], CellResult]:
    parts = {each.cell.id: each.parts for job in prepared.jobs.values() for each in job.consumers}

    def annotate(result: CellResult) -> CellResult:
        locked = parts.get(result.id)
        return replace(
            result,
            findings=(*result.findings, *prepared.warnings.get(result.id, ())),
            source=prepared.sources.get(result.extension, ""),
            packages=locked.versions() if locked else {},
            rerun=shlex.join(["extmatrix", "run", *options.flags, "-k", result.id]),
            shell=shlex.join(["extmatrix", "shell", *options.flags, result.id]),
        )

    return annotate


def run_plan(matrix: Matrix, plan: Plan, options: RunOptions, observer: Observer) -> Run:
    """Build the plan's cells and, unless `build_only`, test them. Writes run.json."""
    store, out, earlier = Store.default(), options.out, options.earlier
    store.check_usable()
    with (
        folder.claimed(out, store),
        prepare(
            matrix,
            plan.cells,
            plan.platform,
            options.settings,
            store,
            options.lock,
            observer.say,
            [out],
        ) as prepared,
    ):
        run = Run(
            version=__version__,
            started=_now(),
            phase="build" if options.build_only else "run",
            backend=options.settings.backend,
            base_image=options.settings.base_image or matrix.base_image,
            require_gpu=options.require_gpu,
            shard=plan.selection.shard,
            planned=tuple(prepared.planned),
            elsewhere=tuple(planned.cell.info for planned in plan.elsewhere),
            sources=prepared.sources,
            lock=prepared.lock,
            definitions=prepared.definitions,
            resolved=prepared.resolved,
        )
        if earlier:
            _check_unchanged(earlier, run)
            run = replace(
                earlier,
                finished=None,
                require_gpu=earlier.require_gpu or run.require_gpu,
                sources=earlier.sources | run.sources,
            )
        folder.clear(out, keep_cells=earlier is not None)
        kept = {cell.id for cell in run.cells}
        # A build that several cells share is made again for all of them, or for none.
        jobs = [
            j for j in prepared.jobs.values() if any(c.cell.id not in kept for c in j.consumers)
        ]
        annotate = _annotator(prepared, options)
        settled = [annotate(result) for result in prepared.settled if result.id not in kept]
        options = replace(options, settings=next((job.settings for job in jobs), options.settings))
        driver = _Driver(run, options, observer)
        return driver.drive(store, prepared.environments, settled, jobs, (), annotate)


def _copy_over(source: Path, out: Path, cell: CellResult) -> None:
    for relative in filter(None, (cell.bundle, cell.wheel, *(step.log for step in cell.steps))):
        origin, target = inside(source, relative), inside(out, relative)
        if origin and target and origin.exists() and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            if origin.is_dir():
                shutil.copytree(origin, target, symlinks=True)
            else:
                shutil.copyfile(origin, target)


def test_folder(
    source: Path, built: Run, chosen: set[str], options: RunOptions, observer: Observer
) -> Run:
    """Test the `chosen` cells of the run in `source` from their bundles. Writes run.json."""
    store, out = Store.default(), options.out
    store.check_usable()
    cells = [cell for cell in with_missing(built) if cell.id in chosen]
    if unfinished := [
        cell for cell in cells if cell.status is Status.CANCELLED and not cell.bundle
    ]:
        cells = [cell for cell in cells if cell not in unfinished]  # they count as never reported
    run = replace(
        built,
        version=__version__,
        started=_now(),
        finished=None,
        phase="test",
        backend=options.settings.backend,
        require_gpu=options.require_gpu,
        planned=tuple(info for info in built.planned if info.id in chosen),
        elsewhere=(*built.elsewhere, *(info for info in built.planned if info.id not in chosen)),
        baseline=None,
        cells=(),
    )
    with folder.claimed(out, store):
        in_place = out.resolve() == source.resolve()
        folder.clear(out, keep_cells=in_place)
        write_run(out, run)
        for cell in cells:
            _copy_over(source, out, cell)
        return _Driver(run, options, observer).drive(store, (), (), (), cells)
