"""Comparing a run with the runs before it, cell by cell."""

import math
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from extmatrix.model import CellResult, Run, Status
from extmatrix.model.errors import InputError
from extmatrix.records.results import with_missing
from extmatrix.reports.compare.comparison import CellChange, Comparison, Kind
from extmatrix.reports.compare.inputs import compare_inputs
from extmatrix.reports.compare.kernels import compare_kernels, with_device_code
from extmatrix.reports.compare.timings import compare_timings
from extmatrix.reports.history import CellHistory, Night, SavedRun, histories
from extmatrix.reports.history.evidence import FAILING, WORKING, cause_of

DEFAULT_THRESHOLD = 0.05


def _failing_kind(history: CellHistory, old: Night) -> Kind | None:
    was, now = old.result.status, history.now.result.status
    if history.failure and not history.failure.new:
        no_longer_expected = (was, now) == (Status.XFAILED, Status.FAILED)
        return "newly_failing" if no_longer_expected else None
    if now is Status.XFAILED:
        return "newly_failing" if was in WORKING else None
    return "new_cause" if was is Status.FAILED else "newly_failing"


def _working_kind(history: CellHistory, old: Night) -> tuple[Kind | None, Night]:
    was, cell = old.result.status, history.now.result
    if history.untested_failure:
        return "untested", history.untested_failure
    if history.open_failures:
        return "healed", history.open_failures[-1]
    if was in (Status.ERROR, Status.REJECTED):
        return "healed", old
    if was in WORKING and was is not cell.status and not cell.narrowed:
        return "dropped" if cell.status is Status.BUILT else "promoted", old
    return None, old


def _kind(history: CellHistory) -> tuple[Kind | None, Night]:
    """How a cell with earlier results changed, and from which of them."""
    cell, previous = history.now.result, history.earlier[-1]
    old = history.last_verdict or previous
    if cell.status in FAILING:
        return _failing_kind(history, old), old
    if cell.status in WORKING:
        return _working_kind(history, old)
    if previous.result.status not in (*WORKING, *FAILING):
        return None, previous
    faulted = cell.status is Status.ERROR and cause_of(cell) != "missing-result"
    return "errored" if faulted else "missing", previous


def _change(kind: Kind, old: Night | None, new: CellResult) -> CellChange:
    excused = new.allow_failure or new.status is Status.XFAILED
    # Losing sight of a cell that failed anyway, because the planner now rejects it, is no loss.
    excused |= new.status is Status.REJECTED and old is not None and old.result.status in FAILING
    about = old.result if old and kind == "untested" else new
    cause = cause_of(about)
    return CellChange(
        new.id,
        kind,
        old.result.status.value if old else None,
        new.status.value,
        cause,
        next((finding.message for finding in about.findings if finding.cause == cause), ""),
        gates=kind in ("newly_failing", "errored", "missing", "dropped") and not excused,
        old_started=old.started if old else "",
    )


def _cell_changes(history: CellHistory) -> Iterator[CellChange]:
    cell = history.now.result
    if not history.earlier:
        yield _change("added", None, cell)
        if cell.status is Status.FAILED:
            yield _change("newly_failing", None, cell)
        return
    kind, old = _kind(history)
    if kind:
        yield _change(kind, old, cell)


def _absent(old: Run, present: set[str]) -> Iterator[CellChange]:
    for cell in with_missing(old):
        if cell.id not in present and cell.status is not Status.REJECTED:
            gates, status = not cell.allow_failure, cell.status.value
            yield CellChange(cell.id, "missing", status, None, gates=gates, old_started=old.started)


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


def compare_histories(
    old: Run, new: Run, cells: Mapping[str, CellHistory], threshold: float = DEFAULT_THRESHOLD
) -> Comparison:
    """`cells` are the histories of `new`, and `old` is the last run in them."""
    if not 0 <= threshold < math.inf:
        raise InputError(f"The threshold must be zero or more, not {threshold}.")
    known = {id: history for id, history in cells.items() if history.earlier}
    changes = [change for history in cells.values() for change in _cell_changes(history)]
    changes += _absent(old, {*cells, *(info.id for info in new.elsewhere)})
    timings = with_device_code(compare_timings(known.values(), threshold), known)
    # What changed is told against the run that a cell is slower than, if there is one.
    timed = {each.cell: each.old_started for each in timings if each.verdict == "slower"}
    pairs = []
    for id, history in known.items():
        night = next((n for n in history.earlier if n.started == timed.get(id)), None)
        night = night or history.last_verdict or history.earlier[-1]
        pairs.append((night.result, history.now.result))
    return Comparison(
        threshold,
        old.started,
        new.started,
        len(known),
        tuple(changes),
        timings,
        compare_inputs(old, new, pairs),
        tuple(history.failure for history in known.values() if history.failure),
        compare_kernels(pairs),
    )


def compare_runs(old: Run, new: Run, threshold: float = DEFAULT_THRESHOLD) -> Comparison:
    """Of these two runs alone."""
    return compare_histories(old, new, histories(new, [SavedRun(None, old)]), threshold)


def comparing_again(rerun: str, baseline: Path | None, threshold: float) -> str:
    """A cell's rerun command, with the options that make it fail while the cell is slower."""
    if not rerun or baseline is None:
        return rerun
    command, marker, pytest_args = rerun.partition(" -- ")
    options = ["--baseline", os.path.relpath(baseline)]
    if threshold != DEFAULT_THRESHOLD:
        options += ["--threshold", f"{threshold * 100:g}%"]
    return f"{command.partition(' --baseline ')[0]} {shlex.join(options)}{marker}{pytest_args}"
