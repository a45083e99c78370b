"""What is expected of an extension on a torch that was not installed. It is no cell's status."""

from dataclasses import dataclass
from typing import Any, Literal

from extmatrix.model.finding import Finding

Verdict = Literal["compiles", "breaks", "unknown"]


@dataclass(frozen=True)
class Forecast:
    extension: str
    torch: str  # "2.11", or the patch release if one was named
    version: str  # of the wheel that was read
    verdict: Verdict
    findings: tuple[Finding, ...] = ()  # why it breaks or is unknown comes first
    channel: str = ""  # "rc" or "nightly"

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "findings": [finding.to_json() for finding in self.findings]}
