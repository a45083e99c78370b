"""What broke, healed or slowed between two runs."""

from extmatrix.reports.compare.comparison import LABELS, CellChange, Comparison
from extmatrix.reports.compare.inputs import InputChange
from extmatrix.reports.compare.runs import (
    DEFAULT_THRESHOLD,
    compare_runs,
    parse_threshold,
    with_baseline,
)
from extmatrix.reports.compare.timings import (
    TimingChange,
    duration,
    process_medians,
    speedup,
    typical,
)

__all__ = [
    "DEFAULT_THRESHOLD",
    "LABELS",
    "CellChange",
    "Comparison",
    "InputChange",
    "TimingChange",
    "compare_runs",
    "duration",
    "parse_threshold",
    "process_medians",
    "speedup",
    "typical",
    "with_baseline",
]
