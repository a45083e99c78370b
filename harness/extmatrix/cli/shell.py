"""extmatrix shell"""

import sys
from dataclasses import replace
from typing import Annotated

import typer

from extmatrix.cli import options, running
from extmatrix.environments.backends import Settings
from extmatrix.environments.store import Store
from extmatrix.model.errors import InputError, MachineError
from extmatrix.run.coordinator import prepare
from extmatrix.run.jobs import shell


def command(
    cell: Annotated[str, typer.Argument(help="A cell's id, or a part that only one id has.")],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Default: a shell.")
    ] = None,
    file: options.FileOption = options.DEFAULT_FILE,
    tier: options.TierOption = None,
    source: options.SourceOption = None,
    backend: running.BackendOption = options.Backend.LOCAL,
    force: running.ForceOption = False,
    base_image: running.BaseImageOption = None,
    registry: running.RegistryOption = None,
) -> None:
    """Open a shell, or run a command, in a cell's environment, in a copy of its source."""
    running.require_linux()
    matrix, plan = options.load_plan(file, tier, [cell], source=source)
    if len(plan.cells) != 1:
        ids = "\n  ".join(planned.cell.id for planned in plan.cells[:20])
        raise InputError(f"{cell} matches {len(plan.cells)} cells.", f"Name one:\n  {ids}")
    settings = Settings(backend.value, force, base_image=base_image, registry=registry)
    store, lock = Store.default(), "scratch" if source else "file"
    with prepare(matrix, plan.cells, plan.platform, settings, store, lock, _say) as prepared:  # type: ignore[arg-type]
        for result in prepared.settled:
            finding = result.findings[0]
            if result.status == "rejected":
                raise InputError(f"The cell is rejected: {finding.message}", "Add --force.")
            raise MachineError(finding.message, finding.fix, finding.cause)
        (job,) = prepared.jobs.values()
        (own,) = job.consumers  # for a build that is loaded on another torch, that torch
        code = shell(replace(job, cell=own.cell, parts=own.parts), store, words or [], _say)
    raise typer.Exit(code)


def _say(message: str) -> None:
    print(message, file=sys.stderr)
