"""The page's tables of kernels: what each needs of a GPU, across toolkits and compilers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from extmatrix.model import CellResult
from extmatrix.model.kernel_code import KernelCode, kernels_of
from extmatrix.reports.render.text import natural

_MOST_TABLES, _MOST_COLUMNS, _MOST_ROWS = 30, 8, 20

Row = tuple[str, tuple[KernelCode | None, ...]]


@dataclass(frozen=True)
class KernelTable:
    extension: str
    arch: str
    columns: tuple[CellResult, ...]
    rows: tuple[Row, ...]
    kernels: int  # of which `rows` may be only the first
    with_stack: int


def kernel_tables(cells: Iterable[CellResult]) -> list[KernelTable]:
    """One for each extension and arch. A toolkit and compiler are shown with their newest torch."""
    builds: dict[tuple[str, str, str, str], CellResult] = {}
    for cell in sorted(cells, key=lambda cell: natural(cell.torch)):
        if cell.audit.get("kernels") and not cell.built_with:
            for arch in cell.audit["cubins"]:
                builds[cell.extension, arch, cell.cuda, cell.compiler] = cell
    columns: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
    for key in sorted(builds, key=lambda key: list(map(natural, key))):
        columns[key[:2]].append(builds[key])
    shown = list(columns.items())[:_MOST_TABLES]
    return [_table(*key, tuple(own[-_MOST_COLUMNS:])) for key, own in shown]


def _table(extension: str, arch: str, columns: tuple[CellResult, ...]) -> KernelTable:
    found = [kernels_of(cell.audit) for cell in columns]
    names = sorted({name for kernels in found for name, own in kernels if own == arch})
    rows = [(name, tuple(kernels.get((name, arch)) for kernels in found)) for name in names]
    rows.sort(key=_interest, reverse=True)
    with_stack = sum(any(code and code.stack_bytes != 0 for code in codes) for _, codes in rows)
    return KernelTable(extension, arch, columns, tuple(rows[:_MOST_ROWS]), len(rows), with_stack)


def _interest(row: Row) -> tuple[bool, bool, int, int]:
    """Kernels on which the builds disagree come first, and then the most demanding."""
    codes = list(filter(None, row[1]))
    stacks, shares = {code.stack_bytes or 0 for code in codes}, {code.occupancy for code in codes}
    return len(stacks) > 1, len(shares) > 1, max(stacks), max(code.registers for code in codes)
