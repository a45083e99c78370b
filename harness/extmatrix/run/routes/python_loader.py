"""Loading every binary of a Python extension, and importing its packages."""

from dataclasses import dataclass
from pathlib import Path

from extmatrix.records.bundle import Manifest
from extmatrix.run.cell.report import Report, failure
from extmatrix.run.cell.workspace import Workspace
from extmatrix.system.logs import Log
from extmatrix.system.process import Outcome


@dataclass(frozen=True)
class Loaded:
    torch: bool  # whether torch itself could be imported
    code: int = 0  # the first exit status that was not 0


def load(space: Workspace, log: Log, manifest: Manifest, base: Path) -> Report:
    request = {
        "binaries": [(each.path, base / each.path, each.module) for each in manifest.binaries],
        "imports": manifest.imports,
    }
    outcome, answer = space.call("load", request, Loaded, log, space.deadline("load"))
    if answer and not answer.torch:
        message = f"torch itself cannot be imported: {log.text().strip().splitlines()[-1]}"
        return failure("environment-mismatch", message, "Run `extmatrix doctor`.")
    if answer and not answer.code:
        return Report()
    outcome = Outcome(answer.code) if answer else outcome
    return Report(space.explain(outcome, log, "load", "Loading the extension"))
