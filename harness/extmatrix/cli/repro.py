"""extmatrix repro"""

import json
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer
from rich.console import Console
from rich.text import Text

from extmatrix.cli import options, trials
from extmatrix.cli.findings import print_findings
from extmatrix.matrix.config import this_platform
from extmatrix.model import Cell, CellResult, Finding, PlannedCell, Run, Status, first_error
from extmatrix.model.errors import Exit, InputError
from extmatrix.reports.render.text import one_line
from extmatrix.system.files import decode, write_atomically
from extmatrix.triage import repro

if TYPE_CHECKING:
    from extmatrix.run.coordinator import Observer

_NOT_TEXT = (b"PK\x03\x04", b"\x1f\x8b", b"\x7fELF", b"\x89PNG", b"\xff\xd8\xff", b"%PDF-")
_START = 1 << 16  # of a report, where the extension's name is looked for


@dataclass(frozen=True)
class _Case:
    reported: repro.Reported
    findings: Sequence[Finding]
    usual: Cell
    supply: repro.Supply
    notes: tuple[str, ...]

    @property
    def planned(self) -> PlannedCell:
        return repro.nearest(self.reported, self.usual, self.supply)

    @property
    def differences(self) -> list[str]:
        return [*repro.differences(self.reported, self.planned.cell, self.supply), *self.notes]


def command(
    report: Annotated[
        str, typer.Argument(metavar="REPORT", help="A bug report, or - for standard input.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read and judge; build nothing.")
    ] = False,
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
    """Say what is wrong in a user's bug report, and build in the nearest cell."""
    reported, findings, start = _read(report)
    matrix, cells = trials.load(file, tier, glob, source, optional=dry_run)
    names = trials.named_extensions(matrix, cells, extension, source)
    usuals = [trials.usual_cell(matrix, cells, name) for name in names]
    usual, notes = _choose(usuals, reported, start)
    supply = repro.Supply(this_platform(), installs=backend is not options.Backend.HOST)
    case = _Case(reported, findings, usual, supply, notes)
    console = Console(stderr=as_json, soft_wrap=True, highlight=False)
    if not (dry_run and as_json):
        _show_report(console, case)
        _show_cell(console, case)
    if dry_run:
        _finish(console, case, None, None, as_json)
        return
    if reported.is_empty:
        fix = "Ask for the output of `python -m torch.utils.collect_env`."
        raise InputError("The report names no version, so there is no cell to build.", fix)

    from extmatrix.cli import running
    from extmatrix.records.results import run_exit
    from extmatrix.run.coordinator.folder import new_folder

    running.require_linux()
    out = out or new_folder()
    again = shlex.join(["extmatrix", *sys.argv[1:]])
    run_cell = partial(trials.run_cell, matrix, out=out, backend=backend, base_image=base_image)
    case, run = _build(console, case, lambda cell, to: run_cell(cell, again=again, observer=to))
    _finish(console, case, next(iter(run.cells), None), out, as_json)
    raise typer.Exit(run_exit(run) if run.cells else Exit.INTERRUPTED)


@contextmanager
def _opened(report: str) -> Iterator[BinaryIO]:
    """A file that can be read twice, even if the report comes through a pipe."""
    try:
        file = sys.stdin.buffer if report == "-" else Path(report).open("rb")  # noqa: SIM115
    except OSError as error:
        fix = "Save the report's text in a file, or pipe it in and pass -."
        raise InputError(f"Cannot read {one_line(report)}: {error.strerror}.", fix) from error
    with file, tempfile.SpooledTemporaryFile(1 << 20) as copy:
        if report != "-" and file.seekable():
            yield file
        else:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy  # type: ignore[misc]


def _read(report: str) -> tuple[repro.Reported, list[Finding], str]:
    from extmatrix.analysis.diagnose import diagnose_stream

    with _opened(report) as file:
        start = file.read(_START)
        if start.startswith(_NOT_TEXT):
            raise InputError("The report is not a text file.", "Pass the text of the report.")
        file.seek(0)
        reported = repro.read_stream(file)
        file.seek(0)
        in_log = diagnose_stream(file, repro.known_versions(reported))
    return reported, repro.problems(reported, in_log), decode(start)


def _choose(
    usuals: Sequence[Cell], reported: repro.Reported, text: str
) -> tuple[Cell, tuple[str, ...]]:
    """The extension that the report names; else the first that fits it, which is then said."""

    def is_named(cell: Cell) -> bool:
        name = "[-_]".join(map(re.escape, re.split("[-_]", cell.extension.name)))
        return bool(re.search(rf"(?i)(?<![a-z0-9]){name}(?![a-z0-9])", text))

    named = [cell for cell in usuals if is_named(cell)] or usuals
    wants_cuda = reported.torch_build not in ("cpu", "rocm")
    chosen = min(named, key=lambda cell: cell.uses_cuda != wants_cuda)
    note = f"extension: not in the report; the cell has {chosen.extension.name} (see --extension)."
    return chosen, (note,) if len(named) > 1 else ()


def _build(
    console: Console, case: _Case, run_cell: "Callable[[PlannedCell, Observer], Run]"
) -> tuple[_Case, Run]:
    from extmatrix.cli.progress import Progress
    from extmatrix.cli.running import interruptible

    console.print()

    def attempt(planned: PlannedCell) -> Run:
        with interruptible(), Progress(console) as progress:
            return run_cell(planned, progress)

    run = attempt(case.planned)
    error = next((first_error(c.findings) for c in run.cells if c.status is Status.ERROR), None)
    lost = error and error.cause in ("download-failed", "unresolvable")
    if error and lost and not case.planned.cell.torch_on_pypi:
        console.print(Text(f"{one_line(error.message)} Trying PyPI's build of torch instead."))
        case = replace(case, supply=replace(case.supply, pypi_only=True))
        _show_cell(console, case)
        run = attempt(case.planned)
    return case, run


def _heading(console: Console, text: str) -> None:
    console.print(Text.assemble("\n", (text, "bold")))


def _show_report(console: Console, case: _Case) -> None:
    values = case.reported.to_json()
    console.print(Text("Reported", "bold"))
    gpus = ", ".join(values["gpu_archs"])
    values["gpu"] = f"{gpus} ({', '.join(values['gpus'])})".strip() if values["gpus"] else gpus
    for name in ("torch", "torch_build", "cuda", "compiler", "python", "gpu", "driver", "system"):
        console.print(Text(f"  {name.replace('_', ' '):<12} {one_line(values[name] or '?')}"))
    _heading(console, "What is wrong")
    print_findings(case.findings, indent=2, stderr=console.stderr)
    if not case.findings:
        nothing = "It names no version." if case.reported.is_empty else "Nothing that is known."
        console.print(Text(f"  {nothing}"))


def _show_cell(console: Console, case: _Case) -> None:
    planned = case.planned
    rejected = " (the planner rejects it, but it is tried)" * (planned.verdict == "rejected")
    _heading(console, "Nearest cell")
    console.print(Text(f"  {planned.cell.id}{rejected}"))
    for text in case.differences or ["It has every version that the report names."]:
        console.print(Text(f"  {one_line(text)}"))


def _finish(
    console: Console, case: _Case, result: CellResult | None, out: Path | None, as_json: bool
) -> None:
    planned = case.planned
    row = repro.matrix_row(planned.cell)
    reply = repro.reply(case.reported, case.findings, planned.cell, case.differences, result)
    if out and result:
        write_atomically(out / "reply.md", reply)
        _show_result(console, result, out)
    if as_json:
        document: dict[str, Any] = {
            "reported": case.reported.to_json(),
            "cell": planned.to_json(),
            "differences": case.differences,
            "findings": [finding.to_json() for finding in case.findings],
            "row": row,
            "reply": reply,
        }
        if out and result:
            findings = [finding.to_json() for finding in result.findings]
            document["result"] = {"status": result.status, "findings": findings, "out": str(out)}
        print(json.dumps(document, indent=2))
        return
    _heading(console, "Row to keep, under `matrix:`")
    console.print(Text(f"  {row}"))
    _heading(console, f"Reply ({out / 'reply.md'})" if out and result else "Reply")
    console.print(Text(reply.rstrip()))


def _show_result(console: Console, result: CellResult, out: Path) -> None:
    step = result.stopped_at
    _heading(console, f"Result: {result.status}{f' at {step.name}' if step else ''}")
    if result.status is not Status.PASSED:
        print_findings(result.findings[:1], indent=2, stderr=console.stderr)
    if step and step.log:
        console.print(Text(f"  log: {out / step.log}"))
    console.print(Text(f"  report: {out / 'index.html'}"))
