"""Installing a bundle's product, and loading every binary in it."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from extmatrix.environments.packages import index
from extmatrix.environments.sources import applicable
from extmatrix.model import Finding
from extmatrix.records import bundle
from extmatrix.records.bundle import Manifest
from extmatrix.run.cell import wheels
from extmatrix.run.cell.report import Report, failure
from extmatrix.run.cell.workspace import Workspace
from extmatrix.run.routes import cmake
from extmatrix.system.logs import Log
from extmatrix.system.process import Outcome


def install(space: Workspace, folder: Path, manifest: Manifest) -> None:
    copy = space.work / "bundle"
    bundle.unpack(folder, manifest, copy)
    for wheel in sorted(copy.glob(f"{bundle.REQUIREMENTS}/*/*.whl")):
        wheels.install(space, wheel)
    if manifest.wheel:
        wheels.install(space, copy / manifest.wheel)
    elif manifest.route == "jit":
        shutil.copytree(copy / bundle.SITE, space.site, dirs_exist_ok=True)
        space.extra["EXTMATRIX_JIT_BUILT"] = str(copy / bundle.PRODUCT)
    else:
        cmake.place(space, copy / bundle.PRODUCT, copy / bundle.CHECKS)


def load(space: Workspace, log: Log, manifest: Manifest) -> Report:
    if manifest.route == "cmake":
        code = _link_programs(space, log, manifest)
    else:
        base = space.site if manifest.wheel else space.work / "bundle" / bundle.PRODUCT
        request = {
            "binaries": [(each.path, base / each.path, each.module) for each in manifest.binaries],
            "imports": manifest.imports,
        }
        outcome, answer = space.call("load", request, log, space.deadline("load"))
        if answer is None:
            return Report(space.explain(outcome, log, "load", "Loading the extension"))
        if not answer["torch"]:
            message = f"torch itself cannot be imported: {log.text().strip().splitlines()[-1]}"
            return failure("environment-mismatch", message, "Run `extmatrix doctor`.")
        code = next(filter(None, answer["codes"].values()), 0)
    if not code:
        return Report()
    findings = space.explain(Outcome(code), log, "load", "Loading the extension")
    if findings[0].cause == "no-gpu" and not space.request.gpu:
        reason = "It cannot even be loaded without a GPU."
        return Report((replace(findings[0], severity="info", message=reason),), skipped=reason)
    return Report(own_fault(space, log, manifest, findings))


def _link_programs(space: Workspace, log: Log, manifest: Manifest) -> int:
    """Have the loader resolve every symbol, as `ldd -r` does, without running anything."""
    for each in manifest.binaries:
        output = bytearray()
        argv = ["ldd", "-r", str(space.work / "build" / each.path)]
        space.run(argv, log, space.deadline("load"), write=output.extend)
        log.say(f"Loading {each.path}")
        text = output.decode(errors="replace")
        problems = [
            f"error while loading shared libraries: {name}: cannot open shared object file"
            for name in re.findall(r"(\S+) => not found", text)
        ] or [f"symbol lookup error: {line}" for line in re.findall(r"undefined symbol: \S+", text)]
        if problems:
            log.say("\n".join(f"{each.path}: {problem}" for problem in problems))
            return 1
    return 0


def own_fault(
    space: Workspace, log: Log, manifest: Manifest, findings: tuple[Finding, ...]
) -> tuple[Finding, ...]:
    """A package that the wheel declares and the cell lacks is not the extension's fault."""
    if findings[0].cause != "requirement-missing":
        return findings
    declared = applicable(manifest.requires, space.cell.python, index.platform_here())
    names = [canonicalize_name(requirement.name) for requirement in declared]
    question = {"cxx": None, "cuda_home": None, "packages": names, "gpu": False}
    _, facts = space.call("probe", question, log, 300)
    if not (absent := [name for name in names if facts and not facts["packages"][name]]):
        return findings
    message = f"The wheel declares {', '.join(absent)}, which the cell does not have."
    fix = "Install it." if space.request.parts is None else "List it under `requires`."
    return (replace(findings[0], cause="environment-mismatch", message=message, fix=fix),)
