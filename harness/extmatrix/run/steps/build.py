"""Building a copy of the source, by whichever route it takes."""

import shutil
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from extmatrix.environments.backends import Request
from extmatrix.environments.sources import Tree
from extmatrix.environments.store import Store, remove_tree
from extmatrix.model import ROUTES, Finding, first_error
from extmatrix.records import bundle
from extmatrix.run.cell import toolchain, wheels
from extmatrix.run.cell.report import Report
from extmatrix.run.cell.workspace import Workspace
from extmatrix.run.routes import route
from extmatrix.run.routes.product import Buildable
from extmatrix.run.steps import misbehaviour, reproducible
from extmatrix.run.steps.provision import provision
from extmatrix.run.steps.state import Building, BuildJob
from extmatrix.system.logs import Log

EPOCH = 315532800  # 1980, the earliest date that a zip file can hold


def workspace(
    job: BuildJob, store: Store, stack: ExitStack, log: Log, private: dict[str, str]
) -> tuple[Workspace, Report]:
    work = stack.enter_context(store.scratch())
    private.update({str(store.root): "$STORE", str(work): "$WORK"})
    request = Request(job.cell, job.parts, job.settings, store, work, building=True)
    compiles = ROUTES[job.source.project.route].compiles or bool(job.requirements)
    space, report = provision(request, log, stack, compiles)
    private.update(space.private)
    return space, report


def run(state: Building, log: Log) -> Report:
    job = state.job
    report = _build(state.space, log, job.source, job.requirements, state.bundle)
    if job.settings.verify_reproducible and not (report.skipped or first_error(report.findings)):
        return replace(report, findings=(*_build_again(state, log), *report.findings))
    return report


def _build_again(state: Building, log: Log) -> tuple[Finding, ...]:
    log.say("Building again in another folder, to compare.")
    with ExitStack() as stack:
        space, _ = workspace(state.job, state.space.request.store, stack, log, state.private)
        second = space.work / "second"
        report = _build(space, log, state.job.source, state.job.requirements, second)
        if first_error(report.findings):
            return report.findings
        found = reproducible.differences(state.bundle / bundle.PRODUCT, second / bundle.PRODUCT)
    log.say(f"error: {found[0].message}" if found else "The two builds are bit-identical.")
    return found


def requirements(
    space: Workspace, log: Log, wanted: Mapping[str, Buildable], out: Path
) -> tuple[Finding, ...]:
    """Build and install the requirements that have no wheel. Their wheels stay in `out`."""
    for name, required in wanted.items():
        log.say(f"Building the requirement {name}")
        folder = out / name
        findings = _with_retry(space, log, required, space.work / "requirements" / name, folder)
        if error := first_error(findings):
            message = f"The requirement {name} does not build in this cell: {error.message}"
            return (replace(error, cause="unresolvable", message=message),)
        wheels.install(space, next(folder.glob("*.whl")))
    return ()


def _build(
    space: Workspace, log: Log, main: Buildable, required: Mapping[str, Buildable], out: Path
) -> Report:
    """Leave the product, and the wheels of what it requires, in the bundle folder `out`."""
    started = time.monotonic()
    space.extra["SOURCE_DATE_EPOCH"] = str(EPOCH)
    if findings := requirements(space, log, required, out / bundle.REQUIREMENTS):
        return Report(findings)
    if not ROUTES[main.project.route].compiles:
        (product := out / bundle.PRODUCT).mkdir(parents=True)
        return route(main.project.route).build(space, log, main, main.tree.folder, product)
    (space.work / "compiles.jsonl").unlink(missing_ok=True)
    findings = _with_retry(space, log, main, space.work / "src", out / bundle.PRODUCT)
    findings = misbehaviour.after_build(space, findings, main.tree.project, out / bundle.PRODUCT)
    asked, compiled = toolchain.events(space, "asked"), toolchain.events(space, "compiled")
    for event in compiled:
        log.say(f"Compiled {event.source} in {event.seconds:.1f} s")
    metrics = {
        "build_seconds": round(time.monotonic() - started, 2),
        "compiles": len(compiled),
        "cache_hits": max(len(asked) - len(compiled), 0),
        "compile_cpu_seconds": round(sum(event.cpu_seconds for event in compiled), 2),
    }
    if compiled:
        metrics["peak_memory_bytes"] = max(event.peak_bytes for event in compiled)
    return Report(findings, metrics=metrics)


def _with_retry(
    space: Workspace, log: Log, what: Buildable, copy: Path, product: Path
) -> tuple[Finding, ...]:
    findings = _attempt(space, log, what, copy, product, alone=False)
    error = first_error(findings)
    if not (error and error.cause == "out-of-memory"):
        return findings
    message = "A compiler ran out of memory, so the build was repeated one file at a time."
    log.restart(message)
    repeated = Finding("out-of-memory", "warning", message, "Lower --jobs.", error.evidence)
    return (*_attempt(space, log, what, copy, product, alone=True), repeated)


def place_source(space: Workspace, log: Log, tree: Tree, copy: Path) -> Path:
    """Copy the source to where it is built. Returns the project's folder in the copy."""
    remove_tree(copy)
    shutil.copytree(tree.folder, copy, copy_function=shutil.copy)
    if tree.tag is not None:
        # setuptools-scm and many a setup.py ask git. Fixed dates give the same commit every time.
        who = {"NAME": "extmatrix", "EMAIL": "extmatrix@example.invalid", "DATE": f"@{EPOCH} +0000"}
        variables = {f"GIT_{r}_{k}": v for r in ("AUTHOR", "COMMITTER") for k, v in who.items()}
        script = 'cd "$1" && git init -q && git add -Af && git commit -qm copy && git tag -- "$2"'
        argv = ["/bin/sh", "-c", script, "sh", str(copy), tree.tag or "0.0.0"]
        space.run(argv, log, 600, variables, write=lambda output: None)
    return copy / tree.subdirectory


def _attempt(
    space: Workspace, log: Log, what: Buildable, copy: Path, product: Path, alone: bool
) -> tuple[Finding, ...]:
    folder = place_source(space, log, what.tree, copy)
    toolchain.configure(space, what.tree.folder, alone)
    remove_tree(product)
    product.mkdir(parents=True)
    return route(what.project.route).build(space, log, what, folder, product).findings
