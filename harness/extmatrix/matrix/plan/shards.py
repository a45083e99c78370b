"""Splitting a selection over machines: even shares, each with as few environments as it can."""

import heapq
from collections import deque

from extmatrix.model import Cell, PlannedCell

# An environment's builds, each as its build id and its number of cells to run.
_Environment = list[tuple[str, int]]

# How far ahead to look for whole environments that fill a share exactly.
_WINDOW = 256


def assign(cells: list[PlannedCell], count: int) -> dict[str, int]:
    """The shard, from 0, of each build id."""
    work: dict[str, list[Cell]] = {}
    for planned in cells:
        if planned.verdict != "rejected":
            work.setdefault(planned.cell.build_id, []).append(planned.cell)
    environments: dict[tuple[str, ...], _Environment] = {}
    for build_id, members in sorted(work.items()):
        key = _environment(members[0].built_with or members[0])
        environments.setdefault(key, []).append((build_id, len(members)))
    # In this order, neighbours share torch, which is the largest download.
    queue = deque(builds for _, builds in sorted(environments.items()))

    shard_of: dict[str, int] = {}
    loads = []
    cells_left = sum(map(len, work.values()))
    shards = min(count, len(work))
    for shard in range(shards):
        after = shards - shard - 1
        taken = _take(queue, cells_left // (after + 1), -(-cells_left // (after + 1)))
        while len(work) - len(shard_of) - len(taken) < after:  # leave each later shard a build
            queue.appendleft([taken.pop()])
        shard_of.update((build_id, shard) for build_id, _ in taken)
        loads.append((_size(taken), shard))
        cells_left -= _size(taken)

    # Rejected cells cost nothing. They go beside real work, to even out the counts.
    loads = sorted(loads) or [(0, shard) for shard in range(min(count, len(cells)))]
    for build_id in sorted({planned.cell.build_id for planned in cells}.difference(shard_of)):
        load, shard_of[build_id] = loads[0]
        heapq.heapreplace(loads, (load + 1, shard_of[build_id]))
    return shard_of


def _environment(cell: Cell) -> tuple[str, ...]:
    return cell.image or "", cell.torch, cell.torch_build, cell.python, cell.cuda, cell.compiler


def _size(builds: _Environment) -> int:
    return sum(size for _, size in builds)


def _take(queue: deque[_Environment], low: int, high: int) -> _Environment:
    """Remove builds with `low` to `high` cells in all, splitting an environment only if need be."""
    taken: _Environment = []
    while queue and low - _size(queue[0]) > _WINDOW:
        low, high = low - _size(queue[0]), high - _size(queue[0])
        taken += queue.popleft()
    window = [queue.popleft() for _ in range(min(_WINDOW, len(queue)))]
    chosen = _subset([_size(builds) for builds in window], low, high)
    taken += [build for index in sorted(chosen) for build in window[index]]
    queue.extendleft(reversed([env for index, env in enumerate(window) if index not in chosen]))
    return taken if chosen else taken + _take_in_order(queue, high)


def _take_in_order(queue: deque[_Environment], room: int) -> _Environment:
    taken: _Environment = []
    while queue:
        builds = queue.popleft()
        for index, (build_id, size) in enumerate(builds):
            if taken and size >= 2 * room:  # it would overshoot by more than it fills
                queue.appendleft(builds[index:])
                return taken
            taken.append((build_id, size))
            room -= size
    return taken


def _subset(sizes: list[int], low: int, high: int) -> set[int]:
    """The earliest items whose sizes add up to between `low` and `high`; none if none do."""
    sums = [1]  # bit n of sums[i] says that some of the first i items add up to n
    for size in sizes:
        sums.append((sums[-1] | sums[-1] << size) & ((2 << high) - 1))
        if sums[-1] >> low:
            break
    else:
        return set()
    total, chosen = sums[-1].bit_length() - 1, set()
    for index in reversed(range(len(sums) - 1)):
        if not sums[index] >> total & 1:
            chosen.add(index)
            total -= sizes[index]
    return chosen
