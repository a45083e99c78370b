"""What came of building in the nearest cell, and whether that is the report's failure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from extmatrix.model import CellResult, Finding, Status, first_error
from extmatrix.triage.failures import BROAD_CAUSES, same_failure
from extmatrix.triage.repro.excerpt import flattened
from extmatrix.triage.repro.reported import Reported

# One C++ error is a RuntimeError where it is caught, and aborts the process where it is not.
_EXCEPTION = re.compile(r"^(?:[\w.]+(?:Error|Exception)|what\(\)): ")


@dataclass(frozen=True)
class Attempt:
    result: CellResult
    script: CellResult | None = None  # the same cell, with the script in place of its tests

    @property
    def failures(self) -> list[CellResult]:
        results = filter(None, (self.script, self.result))
        return [result for result in results if result.status is Status.FAILED]


def is_reported(result: CellResult, reported: Reported, findings: Sequence[Finding]) -> bool:
    """Whether the cell failed as the report did. `findings` are those about the report."""
    error = first_error(result.findings)
    if error is None:
        return False
    if any(same_failure(error, other) for other in findings if other.severity != "info"):
        return True
    said = [error.evidence, *(test.message for test in result.tests if test.outcome == "failed")]
    lines = (_EXCEPTION.sub("", flattened(text.partition("\n")[0])) for text in said if text)
    # A single word is in too many reports to count.
    return error.cause in BROAD_CAUSES and any(" " in it and it in reported.text for it in lines)
