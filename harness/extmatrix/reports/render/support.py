"""support.md: a table for the maintainer's README, which tells GPU-tested from only built."""

from collections import defaultdict
from collections.abc import Sequence

from extmatrix.model import CellResult, Status
from extmatrix.reports.dates import when
from extmatrix.reports.render.overview import Overview
from extmatrix.reports.render.summary import table
from extmatrix.reports.render.text import markdown, natural

_GPU, _CPU, _BUILT = "✅ GPU-tested", "✅ CPU-tested", "🔨 built only"
_FAILS, _UNSUPPORTED, _UNKNOWN = "❌ fails", "🚫 unsupported", "❔ no result"
_NARROWED = "❔ some tests only"
_LEGEND = {
    _GPU: "the tests passed on that GPU",
    _CPU: "the tests of a C++-only build passed",
    _BUILT: "it compiles, but is not known to run",
    _NARROWED: "the run was narrowed to some of the tests",
    _FAILS: "it does not build or fails its tests",
    _UNSUPPORTED: "these versions do not go together",
    _UNKNOWN: "the run did not finish this cell",
}
_LABELS = {
    Status.BUILT: _BUILT,
    Status.FAILED: _FAILS,
    Status.XFAILED: _FAILS,
    Status.REJECTED: _UNSUPPORTED,
}


def _label(cell: CellResult) -> str:
    if cell.status is Status.PASSED and cell.narrowed:
        return _NARROWED
    if cell.status is Status.PASSED:
        return _CPU if cell.cuda == "none" else _GPU
    return _LABELS.get(cell.status, _UNKNOWN)


def _entry(cells: Sequence[CellResult]) -> str:
    """Cells here differ only in their GPU, which each result names."""
    gpus: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        label = _label(cell)
        seen = cell.observed.get("gpu") if label == _GPU else None
        asked = cell.gpu if len(cells) > 1 and cell.gpu != "none" else None
        gpus[label].add(str(seen or asked or ""))
    parts = []
    for label in filter(gpus.__contains__, _LEGEND):
        named = markdown(", ".join(sorted(gpus[label] - {""}, key=natural)))
        parts.append(f"{label} ({named})" if named else label)
    return ", ".join(parts) or "–"  # noqa: RUF001


def _row(cell: CellResult) -> tuple[str, ...]:
    torch = cell.torch
    if not torch[:1].isdigit() and cell.observed.get("torch"):  # `latest` would not stay true
        torch = f"{cell.observed['torch']} ({torch})"
    if cell.built_with:
        torch += f", built with {cell.built_with}"
    return torch, cell.cuda, cell.python, cell.arch


def _table(cells: Sequence[CellResult]) -> str:
    compilers = sorted({cell.compiler for cell in cells}, key=natural)
    rows: dict[tuple[str, ...], dict[str, list[CellResult]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for cell in cells:
        rows[_row(cell)][cell.compiler].append(cell)
    body = [
        [*map(markdown, row), *(_entry(rows[row][compiler]) for compiler in compilers)]
        for row in sorted(rows, key=lambda row: list(map(natural, row)))
    ]
    return table(("torch", "CUDA", "Python", "Architectures", *map(markdown, compilers)), body)


def render_support(view: Overview) -> str:
    by_extension = defaultdict(list)
    for cell in view.cells:
        by_extension[cell.extension].append(cell)
    blocks = []
    for name, cells in by_extension.items():
        blocks += [f"### {markdown(name)}", _table(cells)]
    used = set(map(_label, view.cells))
    blocks.append("\n".join(f"- {k}: {text}." for k, text in _LEGEND.items() if k in used))
    blocks.append(f"Checked by extmatrix at {when(view.run.started)}.")
    return "\n\n".join(filter(None, blocks)) + "\n"
