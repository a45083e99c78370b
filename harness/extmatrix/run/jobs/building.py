"""The build job: provision, build, audit, and seal the bundle."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from extmatrix.environments.backends import Request, Settings
from extmatrix.environments.store import Store, remove_tree
from extmatrix.model import Cell, CellResult, Checks, Finding, Parts, Status, first_error
from extmatrix.records import bundle
from extmatrix.records.bundle import Consumer, Manifest
from extmatrix.records.results import result_of
from extmatrix.run.cell.report import Report
from extmatrix.run.cell.workspace import Workspace
from extmatrix.run.jobs.recorder import Progress, Recorder
from extmatrix.run.jobs.verdict import conclude
from extmatrix.run.steps import audit, reproducible
from extmatrix.run.steps import build as building
from extmatrix.run.steps.build import Buildable
from extmatrix.run.steps.provision import provision
from extmatrix.system.logs import Log


@dataclass(frozen=True)
class BuildJob:
    """Its only paths are `checks_folder` and the folders of its trees."""

    cell: Cell
    parts: Parts | None
    source: Buildable
    checks: Checks
    checks_folder: Path
    consumers: tuple[Consumer, ...]  # the cells that this build is for
    settings: Settings
    requirements: dict[str, Buildable] = field(default_factory=dict)  # to be built in the cell


def _workspace(
    job: BuildJob, store: Store, stack: ExitStack, log: Log, private: dict[str, str]
) -> tuple[Workspace, Report]:
    work = stack.enter_context(store.scratch())
    private.update({str(store.root): "$STORE", str(work): "$WORK"})
    request = Request(job.cell, job.parts, job.settings, store, work, building=True)
    compiles = job.source.project.route != "ready" or bool(job.requirements)
    space, report = provision(request, log, stack, compiles)
    private.update(space.private)
    return space, report


def build(job: BuildJob, out: Path, store: Store, progress: Progress) -> list[CellResult]:
    """One result for each consumer, `built` with a bundle if all went well. Writes under `out`."""
    first = job.consumers[0].cell
    recorder = Recorder(result_of(first.info, Status.BUILT), out, progress)
    folder = out / "bundles" / first.build_id
    remove_tree(folder)
    with ExitStack() as stack:
        spaces: list[Workspace] = []

        def provide(log: Log) -> Report:
            space, report = _workspace(job, store, stack, log, recorder.private)
            spaces.append(space)
            return report

        def compile_(log: Log) -> Report:
            report = building.build(spaces[0], log, job.source, job.requirements, folder)
            if job.settings.verify_reproducible and not (
                report.skipped or first_error(report.findings)
            ):
                again = _build_again(job, store, log, recorder.private, folder)
                report = replace(report, findings=(*again, *report.findings))
            return report

        _ = (
            recorder.step("provision", provide)
            and recorder.step("build", compile_)
            and recorder.step("audit", lambda log: _audit(job, spaces[0], log, recorder, folder))
        )
    result = recorder.result
    if wheel := next(folder.glob(f"{bundle.PRODUCT}/*.whl"), None):
        result = replace(result, wheel=wheel.relative_to(out).as_posix())
    elif not result.bundle:
        remove_tree(folder)
    shared = [replace(result, **vars(consumer.cell.info)) for consumer in job.consumers]
    return [conclude(each, c.cell) for each, c in zip(shared, job.consumers, strict=True)]


def _build_again(
    job: BuildJob, store: Store, log: Log, private: dict[str, str], first: Path
) -> tuple[Finding, ...]:
    log.say("Building again in another folder, to compare.")
    with ExitStack() as stack:
        space, _ = _workspace(job, store, stack, log, private)
        second = space.work / "second"
        report = building.build(space, log, job.source, job.requirements, second)
        if first_error(report.findings):
            return report.findings
        found = reproducible.differences(first / bundle.PRODUCT, second / bundle.PRODUCT)
    log.say(f"error: {found[0].message}" if found else "The two builds are bit-identical.")
    return found


def _audit(job: BuildJob, space: Workspace, log: Log, recorder: Recorder, folder: Path) -> Report:
    route, product = job.source.project.route, folder / bundle.PRODUCT
    entry = building.jit_entry(space) if route == "jit" else job.cell.extension.import_name
    contents = audit.read(product, route, entry)
    build_log = log.path.with_name("build.log").read_text()
    report = audit.audit(space, log, contents, job.source.tree.project, build_log)
    if first_error(report.findings):
        return report
    shutil.copytree(job.checks_folder, folder / bundle.CHECKS)
    wheel = next(product.glob("*.whl"), None)
    manifest = Manifest(
        route=route,
        consumers=job.consumers,
        checks=job.checks,
        wheel=f"{bundle.PRODUCT}/{wheel.name}" if wheel else None,
        binaries=contents.loadables,
        imports=contents.imports,
        requires=contents.facts.requires_dist,
        code=contents.facts.code,
        kernels=contents.facts.kernels,
    )
    sealed = bundle.seal(folder, manifest)
    recorder.result = replace(
        recorder.result, bundle=f"bundles/{folder.name}", bundle_sha256=sealed
    )
    return report
