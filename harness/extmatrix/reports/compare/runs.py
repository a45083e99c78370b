"""Comparing two runs, cell by cell."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from extmatrix.model import CellResult, Finding, Run, Status
from extmatrix.model.errors import InputError
from extmatrix.records.results import with_missing
from extmatrix.reports.compare.comparison import CellChange, Comparison, Kind
from extmatrix.reports.compare.inputs import compare_inputs
from extmatrix.reports.compare.timings import TimingChange, compare_timings

DEFAULT_THRESHOLD = 0.05

_GOOD = (Status.PASSED, Status.BUILT)
_BAD = (Status.FAILED, Status.XFAILED)


def _cause(cell: CellResult) -> str:
    return cell.findings[0].cause if cell.findings and cell.status is not Status.PASSED else ""


def _kind(old: CellResult, new: CellResult) -> Kind | None:
    if new.status in _GOOD:
        if old.status in _GOOD and old.status is not new.status:
            return "dropped" if new.status is Status.BUILT else "promoted"
        return "healed" if old.status in (*_BAD, Status.ERROR, Status.REJECTED) else None
    if new.status is Status.FAILED:
        if old.status is not Status.FAILED:
            return "newly_failing"
        return "new_cause" if _cause(old) != _cause(new) else None
    if new.status is Status.XFAILED:
        return "newly_failing" if old.status in _GOOD else None
    if old.status not in (*_GOOD, *_BAD):
        return None
    faulted = new.status is Status.ERROR and _cause(new) != "missing-result"
    return "errored" if faulted else "missing"


def _change(kind: Kind, old: CellResult | None, new: CellResult) -> CellChange:
    excused = new.allow_failure or new.status is Status.XFAILED
    # Losing sight of a cell that failed anyway, because the planner now rejects it, is no loss.
    excused |= new.status is Status.REJECTED and old is not None and old.status in _BAD
    return CellChange(
        new.id,
        kind,
        old.status.value if old else None,
        new.status.value,
        _cause(new),
        new.findings[0].message if _cause(new) else "",
        gates=kind in ("newly_failing", "errored", "missing", "dropped") and not excused,
    )


def _cell_changes(
    olds: dict[str, CellResult], news: dict[str, CellResult], elsewhere: set[str]
) -> Iterator[CellChange]:
    for new in news.values():
        old = olds.get(new.id)
        if old is None:
            yield _change("added", None, new)
            if new.status is Status.FAILED:
                yield _change("newly_failing", None, new)
        elif kind := _kind(old, new):
            yield _change(kind, old, new)
    for old in olds.values():
        if old.id not in news and old.id not in elsewhere and old.status is not Status.REJECTED:
            yield CellChange(old.id, "missing", old.status.value, None, gates=not old.allow_failure)


def parse_threshold(text: str) -> float:
    """Read `5%` or `0.05`. A bare `5` could be either, and is refused."""
    number = text.strip().removesuffix("%").strip()
    percent = number != text.strip()
    try:
        value = float(number.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{text!r} is not a threshold.", "Write it as 5% or 0.05.")
    if value >= 1 and not percent:
        raise InputError(
            f"A threshold of {number} could mean {value:g}% or {value * 100:g}%.",
            f"Write {value:g}% with its sign.",
        )
    return value / 100 if percent else value


def compare_runs(old: Run, new: Run, threshold: float = DEFAULT_THRESHOLD) -> Comparison:
    if not 0 <= threshold < math.inf:
        raise InputError(f"The threshold must be zero or more, not {threshold}.")
    olds, news = ({cell.id: cell for cell in with_missing(run)} for run in (old, new))
    pairs = [(olds[id], cell) for id, cell in news.items() if id in olds]
    return Comparison(
        threshold,
        old.started,
        new.started,
        len(pairs),
        tuple(_cell_changes(olds, news, {info.id for info in new.elsewhere})),
        compare_timings(pairs, threshold),
        compare_inputs(old, new, pairs),
    )


def _finding(timing: TimingChange) -> Finding:
    old, new = timing.processes
    return Finding(
        "slower",
        "error",
        f"{timing.name} is slower than in the baseline: {timing.summary}.",
        "See what changed between the runs. If the cost is intended, make this run the baseline.",
        f"{timing.mode} timing on {timing.device or 'an unnamed device'}, "
        f"{old} against {new} processes, p = {timing.p_value:.2g}",
    )


def with_baseline(old: Run, new: Run, threshold: float = DEFAULT_THRESHOLD) -> Run:
    """`new`, with the comparison and a `slower` finding for each regression, and no earlier one."""
    comparison = compare_runs(old, new, threshold)
    slower = defaultdict(list)
    for timing in comparison.with_verdict("slower"):
        slower[timing.cell].append(_finding(timing))
    cells = tuple(
        replace(c, findings=(*(f for f in c.findings if f.cause != "slower"), *slower[c.id]))
        for c in new.cells
    )
    return replace(new, baseline=comparison.to_json(), cells=cells)
