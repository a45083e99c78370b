"""Building a copy of the source, by whichever route it takes."""

import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from extmatrix.environments.packages import index
from extmatrix.environments.sources import Project, Tree, unpack_sdist
from extmatrix.environments.store import remove_tree
from extmatrix.model import ArchList, Finding, first_error
from extmatrix.records import bundle
from extmatrix.run.cell import toolchain, wheels
from extmatrix.run.cell.report import Report, failure
from extmatrix.run.cell.workspace import Workspace
from extmatrix.run.routes import cmake
from extmatrix.run.steps import misbehaviour
from extmatrix.system.logs import Log

EPOCH = 315532800  # 1980, the earliest date that a zip file can hold


@dataclass(frozen=True)
class Buildable:
    tree: Tree
    project: Project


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


def build(
    space: Workspace, log: Log, main: Buildable, required: Mapping[str, Buildable], out: Path
) -> Report:
    """Leave the product, and the wheels of what it requires, in the bundle folder `out`."""
    started = time.monotonic()
    space.extra["SOURCE_DATE_EPOCH"] = str(EPOCH)
    if findings := requirements(space, log, required, out / bundle.REQUIREMENTS):
        return Report(findings)
    if main.project.route == "ready":
        return _take_ready(space, main.tree, out / bundle.PRODUCT)
    (space.work / "compiles.jsonl").unlink(missing_ok=True)
    findings = _with_retry(space, log, main, space.work / "src", out / bundle.PRODUCT)
    findings = misbehaviour.after_build(space, findings, main.tree.project, out / bundle.PRODUCT)
    asked, compiled = toolchain.events(space, "asked"), toolchain.events(space, "compiled")
    for event in compiled:
        log.say("Compiled {source} in {seconds:.1f} s".format_map(event))
    metrics = {
        "build_seconds": round(time.monotonic() - started, 2),
        "compiles": len(compiled),
        "cache_hits": max(len(asked) - len(compiled), 0),
        "compile_cpu_seconds": round(sum(event["cpu_seconds"] for event in compiled), 2),
    }
    if compiled:
        metrics["peak_memory_bytes"] = max(event["peak_bytes"] for event in compiled)
    return Report(findings, metrics=metrics)


def _take_ready(space: Workspace, tree: Tree, product: Path) -> Report:
    parts, offered = space.request.parts, sorted(tree.folder.glob("*.whl"))
    ranks = index.wheel_ranks(space.cell.python, parts.platform if parts else index.platform_here())
    # Whether this machine's glibc is new enough is for the load step to find out.
    fitting = [
        wheel for wheel in offered if index.rank(index.any_glibc(wheel.name), ranks) is not None
    ]
    if not fitting:
        names = ", ".join(wheel.name for wheel in offered)
        message = f"No wheel is for Python {space.cell.python} on this platform: {names}."
        return failure("python-unsupported", message, "Set the row's `python` to the wheel's.")
    if len(fitting) > 1:
        names = ", ".join(wheel.name for wheel in fitting)
        return failure("unresolvable", f"More than one wheel fits: {names}.", "Name one.")
    product.mkdir(parents=True)
    shutil.copyfile(fitting[0], product / fitting[0].name)
    return Report(skipped="The source is a ready wheel.")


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
    built = space.work / "built"  # a container sees only the work folder
    remove_tree(built)
    built.mkdir()
    if what.project.route == "cmake":
        findings = cmake.build(space, log, folder, built)
    elif what.project.route == "jit":
        findings = _jit(space, log, folder, built)
        site = product.parent / bundle.SITE
        shutil.copytree(what.tree.project, site, dirs_exist_ok=True)
    elif space.cell.extension.release and copy.name == "src":
        findings = _release(space, log, what.project, folder, built)
    else:
        findings = _hook(space, log, what.project, folder, "build_wheel", built)
    shutil.copytree(built, product, dirs_exist_ok=True)
    return findings


def _assumed_gpu(space: Workspace) -> tuple[int, int] | None:
    """The list's oldest architecture, whose code runs on the most GPUs."""
    if not (space.cell.extension.assume_gpu and space.cell.uses_cuda):
        return None
    oldest = ArchList.parse(space.extra["TORCH_CUDA_ARCH_LIST"]).cubins[0]
    return oldest.major, oldest.minor


def _hook(
    space: Workspace, log: Log, project: Project, folder: Path, hook: str, out: Path
) -> tuple[Finding, ...]:
    request = {"project": folder, "path": project.backend_path, "entry": project.backend}
    request |= {"hook": hook, "out": out, "assumed_gpu": _assumed_gpu(space)}
    variables = cmake.variables(space) if project.uses_cmake else {}
    outcome, answer = space.call("build", request, log, space.deadline("build"), variables)
    return () if answer is not None else space.explain(outcome, log, "build", "The build")


def _release(
    space: Workspace, log: Log, project: Project, folder: Path, out: Path
) -> tuple[Finding, ...]:
    """The sdist, and the wheel from that alone, as an installer would."""
    sdists, unpacked = space.work / "sdist", space.work / "unpacked"
    for stale in (sdists, unpacked):
        remove_tree(stale)
    sdists.mkdir()
    original = {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}
    if findings := _hook(space, log, project, folder, "build_sdist", sdists):
        return findings
    unpack_sdist(next(sdists.iterdir()), unpacked)
    left_out = sorted(str(name) for name in original if not (unpacked / name).exists())
    findings = _hook(space, log, project, unpacked, "build_wheel", out)
    return misbehaviour.incomplete_sdist(findings, left_out)


def jit_entry(space: Workspace) -> str:
    extension = space.cell.extension
    return extension.import_name or extension.name.replace("-", "_")


def _jit(space: Workspace, log: Log, folder: Path, out: Path) -> tuple[Finding, ...]:
    entry = jit_entry(space)
    request = {"project": folder, "path": ["."], "entry": entry, "hook": None}
    request |= {"assumed_gpu": _assumed_gpu(space)}
    outcome, answer = space.call("build", request, log, space.deadline("build"))
    libraries = sorted(space.work.glob("jit/**/*.so")) + sorted(folder.rglob("*.so"))
    for library in libraries:
        shutil.copyfile(library, out / library.name)
    fix = (
        "With no setup.py, pyproject.toml or CMakeLists.txt this is a JIT extension: set `import` "
        "to the module that calls load(), or to module:function."
    )
    if answer is None:
        if f"No module named '{entry.partition(':')[0]}'" in log.text():
            return failure("source-error", f"The source has no module {entry}.", fix).findings
        findings = space.explain(outcome, log, "build", "The build")
        # Compiled, and then in want of a GPU to load: the load step will say so.
        return () if libraries and findings[0].cause == "no-gpu" else findings
    return () if libraries else failure("source-error", f"{entry} compiled nothing.", fix).findings
