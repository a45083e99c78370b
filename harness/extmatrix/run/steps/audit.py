"""Reading what was built, and judging it against the cell."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from extmatrix.analysis import audit as binaries
from extmatrix.environments.sources.scripts import Scripts
from extmatrix.model import Finding, first_error
from extmatrix.records.bundle import Loadable
from extmatrix.run.cell.report import Report
from extmatrix.run.cell.workspace import Workspace
from extmatrix.run.routes import cmake
from extmatrix.run.steps import misbehaviour
from extmatrix.system.logs import Log

# Top-level names that wheels ship by accident.
_NOT_THE_PACKAGE = {"test", "tests", "testing", "docs", "examples", "benchmark", "benchmarks"}


@dataclass(frozen=True)
class Contents:
    facts: binaries.Facts
    loadables: tuple[Loadable, ...]
    imports: tuple[str, ...]


def read(product: Path, route: str, import_name: str | None) -> Contents:
    if route in ("wheel", "ready"):
        facts = binaries.read(list(product.glob("*.whl")))
    else:
        facts = binaries.read(sorted(filter(cmake.is_elf, product.rglob("*"))))
    loadables = []
    for binary in facts.binaries:
        if binary.file:
            path = binary.file.relative_to(product).as_posix()
        else:
            path = re.sub(r"^[^/]+\.data/(platlib|purelib|data)/", "", binary.path)
        module = path.partition(".")[0].removesuffix("/__init__").replace("/", ".")
        if route == "cmake" or not binary.is_program:
            loadables.append(Loadable(path, module if binary.module_init else None))
    # A top-level library with no entry point is loaded, but cannot be imported.
    libraries = {each.path.partition(".")[0] for each in loadables if not each.module}
    packages = [name for name in facts.top_level if name not in {*_NOT_THE_PACKAGE, *libraries}]
    imports = [import_name.partition(":")[0]] if import_name else packages
    return Contents(facts, tuple(loadables), () if route == "cmake" else tuple(imports))


def audit(space: Workspace, log: Log, contents: Contents, project: Path, build_log: str) -> Report:
    cell, torch, facts = space.cell, space.facts["torch"], contents.facts
    folders = [*torch["library_dirs"], f"{space.facts['prefixes'][0]}/lib"]
    target = binaries.Target(
        arch=cell.arch,
        expects_kernels=cell.uses_cuda and cell.extension.kernels,
        torch=torch["version"].partition("+")[0],
        torch_build=cell.torch_build or None,
        cuda=cell.cuda if cell.uses_cuda else None,
        library_dirs=tuple(map(Path, folders)) if space.tools.readable else (),
        private_paths=(str(space.request.store.root), str(space.work)),
    )
    verdict, scripts = binaries.judge(facts, target), Scripts.read(project)
    findings = [misbehaviour.explain_audit(space, each, scripts) for each in verdict.findings]
    if cell.extension.source.kind != "wheel":
        findings[:0] = misbehaviour.other_tools(space, facts)
    if not facts.binaries and not first_error(findings):
        fix = "See in the build log why nothing was compiled."
        findings.insert(0, Finding("source-error", "error", "The build has no compiled code.", fix))
    # An optional extension's build goes on after a compile error, which is then the real cause.
    if first_error(findings) and not facts.binaries:
        compiling = build_log.partition("\nrunning install")[0]  # what follows reads as a success
        swallowed = first_error(space.diagnose(compiling))
        if swallowed and swallowed.cause != "unrecognised":
            findings.insert(0, replace(swallowed, line=None))
        else:
            findings[0] = misbehaviour.compiles_on_use(findings[0], project, scripts)
    for binary in facts.binaries:
        log.say(f"{binary.path}: {binary.code or 'no device code'}; {len(binary.kernels)} kernels")
    for finding in findings:
        log.say(f"{finding.severity}: {finding.message}")
    summary = {key: value for key, value in verdict.to_json().items() if key != "findings"}
    metrics = {"wheel_bytes": float(facts.wheel_bytes)} if facts.wheel_bytes else {}
    return Report(tuple(findings), audit=summary, metrics=metrics)
