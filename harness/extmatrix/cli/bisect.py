"""extmatrix bisect"""

import json
import shlex
import sys
from itertools import count
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from extmatrix.cli import options, trials
from extmatrix.cli.findings import print_findings
from extmatrix.matrix.config import this_platform
from extmatrix.model import CellResult, PlannedCell
from extmatrix.model.errors import CancelledError, Exit, InputError
from extmatrix.reports.render.text import count as counted
from extmatrix.system.files import write_atomically
from extmatrix.triage.bisect import Conclusion, Trial, read_ends, search

_HELP = "A cell's id, or settings such as torch=2.11,cuda=13.0."


def command(
    good: Annotated[str, typer.Argument(metavar="GOOD", help=_HELP)],
    bad: Annotated[str, typer.Argument(metavar="BAD", help=_HELP)],
    file: options.FileOption = options.DEFAULT_FILE,
    extension: trials.ExtensionOption = None,
    tier: options.TierOption = None,
    glob: options.GlobOption = None,
    source: options.SourceOption = None,
    out: trials.OutOption = None,
    backend: trials.BackendOption = options.Backend.LOCAL,
    base_image: trials.BaseImageOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Find the axis that makes BAD fail, and its first bad value."""
    from extmatrix.cli import running
    from extmatrix.cli.progress import Progress
    from extmatrix.run.coordinator.folder import new_folder

    running.require_linux()
    matrix, cells = trials.load(file, tier, glob, source)
    names = trials.named_extensions(matrix, cells, extension, source)
    if len(names) > 1 and "=" in good and "=" in bad:
        fix = f"Add --extension with one of {', '.join(names)}."
        raise InputError("The matrix has several extensions.", fix)
    usual = trials.usual_cell(matrix, cells, names[0])
    chosen, first, last = read_ends(good, bad, matrix, usual, this_platform())
    if extension and chosen.name != extension:
        raise InputError(f"The cell is one of {chosen.name}, not of {extension}.")
    folder, numbers = out or new_folder(), count(1)
    again = shlex.join(["extmatrix", *sys.argv[1:]])
    console = Console(stderr=as_json, soft_wrap=True, highlight=False)

    def run(planned: PlannedCell) -> CellResult:
        own = Path(folder, f"{next(numbers):02}-{planned.cell.id}")
        with Progress(console) as progress:
            done = trials.run_cell(matrix, planned, own, backend, base_image, again, progress)
        if not done.cells:
            raise CancelledError
        return done.cells[0]

    with running.interruptible():
        conclusion = search(chosen, first, last, this_platform(), run, lambda t: _tell(console, t))
    document = json.dumps(conclusion.to_json(), indent=2)
    write_atomically(folder / "bisect.json", f"{document}\n")
    _show(console, conclusion, folder)
    if as_json:
        print(document)
    open_ended = conclusion.untested and any(trial.machine_failed for trial in conclusion.trials)
    raise typer.Exit(Exit.MACHINE if open_ended else Exit.OK)


def _tell(console: Console, trial: Trial) -> None:
    why = f" ({trial.reason.cause})" if trial.reason else ""
    console.print(Text.assemble((f"{trial.mark}:", "bold"), f" {trial.planned.cell.id}{why}"))


def _show(console: Console, found: Conclusion, folder: Path) -> None:
    axis, *others = found.axes
    good, bad = found.good[axis] or "any", found.bad[axis] or "any"
    if found.untested:
        skipped = ", ".join(found.untested)
        first = f"The first bad {axis} is {bad}, or one that had to be skipped: {skipped}."
    else:
        first = f"The first bad {axis} is {bad}."
    console.print(Text.assemble("\n", (first, "bold"), f" The last good one is {good}."))
    for other in others:
        change = f"{other} from {found.good[other] or 'any'} to {found.bad[other] or 'any'}"
        console.print(Text(f"It could not be told apart from the change of {change}."))
    print_findings([found.finding], indent=2, stderr=console.stderr)
    console.print(Text(f"{counted(found.builds, 'build')}; their logs are in {folder}."))
