"""A report beside the matrix that is to reproduce it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from extmatrix.model import Cell, Finding, PlannedCell
from extmatrix.triage.repro.attempt import Attempt
from extmatrix.triage.repro.differences import differences
from extmatrix.triage.repro.nearest import Supply, nearest
from extmatrix.triage.repro.release import Release, name_pattern, release_of, source_of
from extmatrix.triage.repro.reported import Reported


@dataclass(frozen=True)
class Case:
    reported: Reported
    findings: Sequence[Finding]  # what is wrong in the report
    usuals: Sequence[Cell]  # the first cell of each extension that it may be about
    supply: Supply
    root: Path = Path()  # the matrix file's folder
    attempt: Attempt | None = None

    @cached_property
    def planned(self) -> PlannedCell:
        wants_cuda = self.reported.torch_build not in ("cpu", "rocm")
        usual = min(self._candidates, key=lambda cell: cell.uses_cuda != wants_cuda)
        return nearest(self.reported, usual, self.supply)

    @cached_property
    def _candidates(self) -> Sequence[Cell]:
        """The cells whose extension the report names; all of them if it names none."""

        def is_named(cell: Cell) -> bool:
            name = name_pattern(cell.extension.name)
            return bool(re.search(rf"(?i)(?<![a-z0-9]){name}(?![a-z0-9])", self.reported.text))

        return list(filter(is_named, self.usuals)) or self.usuals

    @cached_property
    def release(self) -> Release | None:
        result = self.attempt.result if self.attempt else None
        return release_of(self.reported, self.planned.cell.extension, self.root, result)

    @cached_property
    def reported_source(self) -> str | None:
        """The value of --source that builds the report's release, if that is another."""
        if not (self.release and self.release.differs):
            return None
        extension = self.planned.cell.extension
        prefix = f"{extension.name}=" if extension.name != self.release.name else ""
        source = source_of(self.release, extension, self.root)
        return f"{extension.name}={source}" if source.startswith("git+") else prefix + source

    @property
    def cell_differences(self) -> list[str]:
        return differences(self.reported, self.planned.cell, self.supply)

    @property
    def differences(self) -> list[str]:
        found = self.cell_differences
        if self.release and self.reported_source:
            ours = self.release.built or "the matrix's source"
            found.append(
                f"release: {ours} in place of {self.release.name} {self.release.reported}; "
                f"--source {self.reported_source} builds that one."
            )
        if len(self._candidates) > 1:
            name = self.planned.cell.extension.name
            found.append(f"extension: not in the report; the cell has {name} (see --extension).")
        return found
