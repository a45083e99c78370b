"""What a CI server shows of failed cells: each log folded, and on GitHub an annotation."""

import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from extmatrix.adopt.ci.locations import locate
from extmatrix.model import CellResult, Run, Status
from extmatrix.reports.render.groups import reason
from extmatrix.reports.render.text import clean, one_line
from extmatrix.system.files import inside

_MOST_CELLS = 20
_LINES = 150  # of a log's end, and as many around the line that the finding quotes


def lines(run: Run, folder: Path) -> Iterator[str]:
    """Nothing, except in a job of GitHub Actions or GitLab."""
    github = os.environ.get("GITHUB_ACTIONS") == "true"
    if not github and os.environ.get("GITLAB_CI") != "true":
        return
    failed = [
        cell
        for cell in run.cells
        if cell.status in (Status.FAILED, Status.ERROR)
        and (run.phase != "test" or cell.bundle)  # else the build's job has shown it
    ]
    for number, cell in enumerate(sorted(failed, key=lambda c: c.allow_failure)[:_MOST_CELLS]):
        step = cell.stopped_at
        path = inside(folder, step.log) if step and step.log else None
        log = clean(path.read_text("utf-8", "replace")) if path and path.is_file() else ""
        title = one_line(f"{step.name if step else ''} log of {cell.id}")
        if log:
            shown = _excerpt(log, reason(cell).line)
            yield from _github_fold(title, shown) if github else _gitlab_fold(number, title, shown)
        if github:
            yield _annotation(cell, log)


def _excerpt(log: str, line: int | None) -> Iterator[str]:
    every, skipping = log.split("\n"), False
    for number, text in enumerate(every, 1):
        near = line is not None and abs(number - line) <= _LINES // 2
        if near or number > len(every) - _LINES:
            yield text[:2000]
        elif not skipping:
            yield "[lines left out here; the report has the whole log]"
        skipping = not near and number <= len(every) - _LINES


def _github_fold(title: str, shown: Iterator[str]) -> list[str]:
    token = secrets.token_hex(16)  # until it comes, no line of the log is taken for a command
    start = [f"::group::{_escaped(title)}", f"::stop-commands::{token}"]
    return [*start, *shown, f"::{token}::", "::endgroup::"]


def _gitlab_fold(number: int, title: str, shown: Iterator[str]) -> list[str]:
    section = f"{int(time.time())}:extmatrix_{number}"
    start = f"\x1b[0Ksection_start:{section}[collapsed=true]\r\x1b[0K{title}"
    return [start, *shown, f"\x1b[0Ksection_end:{section}\r\x1b[0K"]


def _escaped(text: str, also: str = "") -> str:
    return "".join(f"%{ord(c):02X}" if c in f"%\r\n{also}" else c for c in text)


def _annotation(cell: CellResult, log: str) -> str:
    finding = reason(cell)
    properties = {"title": f"{finding.cause}: {cell.id}"}
    repository = Path(os.environ.get("GITHUB_WORKSPACE", "."))
    # A fault of the machine is not pinned on a line of the extension.
    if cell.status is Status.FAILED and (place := locate(cell, log, repository)):
        properties = {"file": place.file, "line": str(place.line), **properties}
    said = (finding.message, finding.evidence, finding.fix, cell.rerun and f"Rerun: {cell.rerun}")
    message = "\n".join(one_line(text, 1000) for text in said if text)
    listed = ",".join(f"{name}={_escaped(value, ':,')}" for name, value in properties.items())
    return f"::{'warning' if cell.allow_failure else 'error'} {listed}::{_escaped(message)}"
