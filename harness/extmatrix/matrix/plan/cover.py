"""A small set of cells in which every feasible pair of axis values meets."""

import heapq
from collections import Counter
from itertools import combinations

from extmatrix.model import Cell, PlannedCell

_Pair = tuple[int, int]


def covering(cells: list[PlannedCell]) -> set[str]:
    """The ids of the chosen cells. A pair is feasible if some cell that is not rejected has it."""
    valid = [planned.cell for planned in cells if planned.verdict != "rejected"]
    numbers: dict[tuple[int, str | None], int] = {}
    pairs: dict[str, frozenset[_Pair]] = {}
    for cell in valid:
        values = [numbers.setdefault(value, len(numbers)) for value in enumerate(_values(cell))]
        pairs[cell.id] = frozenset(combinations(values, 2))
    # A cell that may fail proves less, so it stands only for pairs that no other cell has.
    gating = [cell.id for cell in valid if not cell.allow_failure and not cell.expect]
    met: set[_Pair] = set()
    return {*_greedy(gating, pairs, met), *_greedy(list(pairs), pairs, met)}


def _values(cell: Cell) -> tuple[str | None, ...]:
    builder = cell.built_with.torch if cell.built_with else None
    # A row's overrides make another extension of it, with pairs of its own.
    extension = f"{cell.extension} {cell.image}"
    return (
        extension,
        cell.torch,
        builder,
        cell.cuda,
        cell.compiler,
        cell.python,
        cell.arch,
        cell.gpu,
    )


def _greedy(ids: list[str], pairs: dict[str, frozenset[_Pair]], met: set[_Pair]) -> list[str]:
    """Take the cell with the most unmet pairs until none is left. Adds them to `met`."""
    wanted = {cell_id: pairs[cell_id] - met for cell_id in ids}
    heap = [(-len(new), cell_id) for cell_id, new in wanted.items() if new]
    heapq.heapify(heap)
    chosen = []
    while heap:
        # Gains only fall, so a cell that still has its recorded gain is the best.
        recorded, cell_id = heapq.heappop(heap)
        gain = len(wanted[cell_id] - met)
        if gain == -recorded:
            chosen.append(cell_id)
            met |= wanted[cell_id]
        elif gain:
            heapq.heappush(heap, (-gain, cell_id))
    times = Counter(pair for cell_id in chosen for pair in wanted[cell_id])
    needed = []
    for cell_id in chosen:
        if all(times[pair] > 1 for pair in wanted[cell_id]):
            times.subtract(wanted[cell_id])
        else:
            needed.append(cell_id)
    return needed
