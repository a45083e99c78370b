"""Installing a bundle's product, and loading every binary in it."""

from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from extmatrix.environments.packages import index
from extmatrix.environments.sources import applicable
from extmatrix.model import Finding
from extmatrix.records import bundle
from extmatrix.records.bundle import Manifest
from extmatrix.run.cell import wheels
from extmatrix.run.cell.facts import Facts
from extmatrix.run.cell.report import Report
from extmatrix.run.cell.workspace import Workspace
from extmatrix.run.routes import route
from extmatrix.run.steps.state import Testing
from extmatrix.system.logs import Log


def install(space: Workspace, folder: Path, manifest: Manifest) -> None:
    copy = space.work / "bundle"
    bundle.unpack(folder, manifest, copy)
    for wheel in sorted(copy.glob(f"{bundle.REQUIREMENTS}/*/*.whl")):
        wheels.install(space, wheel)
    route(manifest.route).install(space, copy, manifest)


def why_skipped(state: Testing) -> str | None:
    return None


def run(state: Testing, log: Log) -> Report:
    space, manifest = state.space, state.manifest
    if not (findings := route(manifest.route).load(space, log, manifest).findings):
        return Report()
    if findings[0].cause == "no-gpu" and not space.request.gpu:
        reason = "It cannot even be loaded without a GPU."
        return Report((replace(findings[0], severity="info", message=reason),), skipped=reason)
    return Report(own_fault(space, log, manifest, findings))


def own_fault(
    space: Workspace, log: Log, manifest: Manifest, findings: tuple[Finding, ...]
) -> tuple[Finding, ...]:
    """A package that the wheel declares and the cell lacks is not the extension's fault."""
    if findings[0].cause != "requirement-missing":
        return findings
    declared = applicable(manifest.requires, space.cell.python, index.platform_here())
    names = [canonicalize_name(requirement.name) for requirement in declared]
    question = {"cxx": None, "cuda_home": None, "packages": names, "gpu": False}
    _, facts = space.call("probe", question, Facts, log, 300)
    if not (absent := [name for name in names if facts and not facts.packages[name]]):
        return findings
    message = f"The wheel declares {', '.join(absent)}, which the cell does not have."
    fix = "Install it." if space.request.parts is None else "List it under `requires`."
    return (replace(findings[0], cause="environment-mismatch", message=message, fix=fix),)
