"""Bounded excerpts of a result folder's logs."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from extmatrix.model import CellResult
from extmatrix.reports.render.groups import reason
from extmatrix.reports.render.text import clean, clip
from extmatrix.system.files import decode, inside

_MOST_BYTES = 8 << 20
_BEFORE, _AFTER = 12, 24
_LINE_WIDTH = 400


@dataclass(frozen=True)
class Excerpt:
    log: str
    first: int  # the number of the first line, from 1
    lines: tuple[str, ...]
    error: int | None = None  # the number of the line with the first error

    def within(self, size: int) -> "Excerpt":
        """Cut to about `size` characters, keeping the error, or else the end."""
        start, end = 0, len(self.lines)
        keep = self.error - self.first if self.error else end - 1
        total = sum(map(len, self.lines))
        while total > size and end - start > 1:
            if 2 * (keep - start) > end - 1 - keep:
                total, start = total - len(self.lines[start]), start + 1
            else:
                total, end = total - len(self.lines[end - 1]), end - 1
        return Excerpt(self.log, self.first + start, self.lines[start:end], self.error)


def _locate(lines: list[str], line: int | None, evidence: str | None) -> int | None:
    """The finding's line, or where its evidence really is if the log was cut since."""
    line = line if line and 0 < line <= len(lines) else None
    wanted = next((text.strip() for text in clean(evidence or "").split("\n") if text.strip()), "")
    wanted = wanted[:80]
    there = clean(lines[line - 1]).strip() if line else ""
    if not wanted or wanted in there or (there and there in clean(evidence or "")):
        return line
    return next((number for number, text in enumerate(lines, 1) if wanted in clean(text)), line)


class Logs:
    """Reads each cell's log once, and nothing outside the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parents: dict[str, Path | None] = {}
        self._excerpts: dict[str, Excerpt | None] = {}

    def _path(self, relative: str) -> Path | None:
        # Resolving is the cost here, and a cell's logs share a parent.
        parent, _, name = relative.rpartition("/")
        if parent not in self._parents:
            self._parents[parent] = inside(self._folder, parent)
        known = self._parents[parent]
        if known is None or relative.startswith("/") or "\\" in relative or ":" in name[:2]:
            return None
        try:
            path = inside(self._folder, relative) if (known / name).is_symlink() else known / name
            return path if path and path.is_file() else None
        except OSError:
            return None

    def link(self, relative: str | None) -> str | None:
        """A relative URL, if the file is there."""
        return (
            f"./{quote(relative, errors='replace')}" if relative and self._path(relative) else None
        )

    def excerpt(self, cell: CellResult) -> Excerpt | None:
        """The first error in the step that stopped the cell; else the end of its test log."""
        if cell.id not in self._excerpts:
            self._excerpts[cell.id] = self._read(cell)
        return self._excerpts[cell.id]

    def _read(self, cell: CellResult) -> Excerpt | None:
        stopped = cell.stopped_at
        told = [step for step in cell.steps if step.log and step.name in ("build", "test")]
        step = stopped or (told[-1] if told else None)
        path = self._path(step.log) if step and step.log else None
        if not (step and step.log and path):
            return None
        try:
            with path.open("rb") as file:
                lines = decode(file.read(_MOST_BYTES)).rstrip("\n").split("\n")
        except OSError:
            return None
        finding = reason(cell)
        error = _locate(lines, finding.line, finding.evidence) if stopped else None
        start = max(0, error - 1 - _BEFORE if error else len(lines) - _BEFORE - _AFTER)
        chosen = lines[start : start + _BEFORE + 1 + _AFTER]
        shown = tuple(clip(line[: 8 * _LINE_WIDTH], _LINE_WIDTH) for line in chosen)
        return Excerpt(step.log, start + 1, shown, error) if any(shown) else None
