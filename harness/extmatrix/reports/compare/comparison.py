"""The result of a comparison, and its JSON."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from extmatrix.reports.compare.inputs import InputChange
from extmatrix.reports.compare.kernels import KernelChange
from extmatrix.reports.compare.timings import TimingChange
from extmatrix.reports.dates import day
from extmatrix.reports.history import Failure

Kind = Literal[
    "newly_failing",
    "errored",
    "missing",
    "dropped",
    "new_cause",
    "untested",
    "healed",
    "promoted",
    "added",
]

# Worst first.
LABELS: dict[Kind, str] = {
    "newly_failing": "Newly failing",
    "errored": "Lost to a machine fault",
    "missing": "Missing",
    "dropped": "Dropped from passed to built",
    "new_cause": "Failing for another cause",
    "untested": "Failed before, and not tested now",
    "healed": "Healed",
    "promoted": "Rose from built to passed",
    "added": "Added",
}


@dataclass(frozen=True)
class CellChange:
    cell: str
    kind: Kind
    old: str | None  # statuses; None where the run lacks the cell
    new: str | None
    cause: str = ""
    message: str = ""
    gates: bool = False
    old_started: str = ""  # the run that `old` is from

    @property
    def summary(self) -> str:
        old = f"{self.old} on {day(self.old_started)}" if self.old_started else self.old
        statuses = f"{old or 'absent'} → {self.new or 'absent'}"
        return f"{statuses} ({self.cause})" if self.cause else statuses


@dataclass(frozen=True)
class Comparison:
    threshold: float
    old_started: str = ""
    new_started: str = ""
    compared: int = 0  # cells that have an earlier result
    cells: tuple[CellChange, ...] = ()
    timings: tuple[TimingChange, ...] = ()
    inputs: tuple[InputChange, ...] = ()
    failures: tuple[Failure, ...] = ()  # of the cells that fail now and have an earlier result
    kernels: tuple[KernelChange, ...] = ()

    @property
    def failed(self) -> bool:
        return any(c.gates for c in self.cells) or any(t.gates for t in self.timings)

    @property
    def suspects(self) -> tuple[str, ...]:
        """The cells worth timing again: slower, or over the threshold but inconclusive."""
        over = (timing for timing in self.timings if (timing.change or 0) > self.threshold)
        return tuple(dict.fromkeys(timing.cell for timing in over))

    @property
    def reaches_back(self) -> bool:
        """Whether some cell was compared with a run before `old_started`."""
        changes: tuple[CellChange | TimingChange, ...] = (*self.cells, *self.timings)
        return any(change.old_started not in ("", self.old_started) for change in changes)

    def of_kind(self, kind: str) -> list[CellChange]:
        return [change for change in self.cells if change.kind == kind]

    def with_verdict(self, verdict: str) -> list[TimingChange]:
        """The largest change first."""
        found = (timing for timing in self.timings if timing.verdict == verdict)
        return sorted(found, key=lambda timing: -abs(timing.change or 0))

    def to_json(self) -> dict[str, Any]:
        ids: dict[str, list[str]] = {k: [c.cell for c in self.of_kind(k)] for k in LABELS}
        for verdict in ("slower", "faster", "inconclusive", "incomparable"):
            ids[verdict] = list(dict.fromkeys(t.cell for t in self.with_verdict(verdict)))
        return {"failed": self.failed, **ids, **_adapter().dump_python(self, mode="json")}

    @staticmethod
    def from_json(data: Any) -> "Comparison | None":
        """What `to_json` wrote, or None for anything else."""
        try:
            return _adapter().validate_python(data)
        except ValidationError:
            return None


@cache
def _adapter() -> TypeAdapter[Comparison]:
    return TypeAdapter(Comparison)
