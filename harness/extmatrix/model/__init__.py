"""The values that every layer passes around. Nothing here does any I/O."""

from extmatrix.model.arch import Arch, ArchList
from extmatrix.model.causes import CAUSES, MACHINE_CAUSES
from extmatrix.model.cell import (
    FLOATING_TORCH,
    Cell,
    Checks,
    Expectation,
    Extension,
    Matrix,
    PlannedCell,
    Source,
)
from extmatrix.model.finding import Finding, Severity, first_error
from extmatrix.model.pins import Package, Part, Parts, SourcePin
from extmatrix.model.result import (
    CaseResult,
    CellInfo,
    CellResult,
    Run,
    Status,
    Step,
    Timing,
)
from extmatrix.model.routes import ROUTES, Route
from extmatrix.model.steps import STEPS, StepKind

__all__ = [
    "CAUSES",
    "FLOATING_TORCH",
    "MACHINE_CAUSES",
    "ROUTES",
    "STEPS",
    "Arch",
    "ArchList",
    "CaseResult",
    "Cell",
    "CellInfo",
    "CellResult",
    "Checks",
    "Expectation",
    "Extension",
    "Finding",
    "Matrix",
    "Package",
    "Part",
    "Parts",
    "PlannedCell",
    "Route",
    "Run",
    "Severity",
    "Source",
    "SourcePin",
    "Status",
    "Step",
    "StepKind",
    "Timing",
    "first_error",
]
