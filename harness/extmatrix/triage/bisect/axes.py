"""Cells as points, and the values that lie between two of them."""

from collections.abc import Iterable, Sequence

from extmatrix import compat
from extmatrix.compat import minor
from extmatrix.matrix.config import make_cell
from extmatrix.model import FLOATING_TORCH, ArchList, Cell, Extension

# Those that most often break a build come first.
AXES = ("torch", "cuda", "compiler", "python", "arch", "gpu")

Point = dict[str, str]


def point_of(cell: Cell) -> Point:
    return {axis: getattr(cell, axis) or "" for axis in AXES}


def cell_at(extension: Extension, point: Point) -> Cell:
    return make_cell(extension, **point)


def differing(good: Point, bad: Point) -> list[str]:
    return [axis for axis in AXES if good[axis] != bad[axis]]


def between(axis: str, good: str, bad: str) -> list[str]:
    """The values strictly between the two, from the good side to the bad."""
    if axis == "torch":
        return _torches(good, bad)
    if axis == "arch":
        return _arch_lists(good, bad)
    if axis == "cuda" and good[0].isdigit() and bad[0].isdigit():
        return _inside(compat.CUDA_VERSIONS, good, bad)
    if axis == "python" and good.endswith("t") == bad.endswith("t"):
        return _inside([f"3.{n}{'t' * bad.endswith('t')}" for n in range(9, 100)], good, bad)
    if axis == "compiler" and (family := good.partition("-")[0]) == bad.partition("-")[0]:
        return _inside([f"{family}-{major}" for major in range(1, 100)], good, bad)
    return []


def _inside(values: Iterable[str], good: str, bad: str) -> list[str]:
    low, high = sorted((minor(good), minor(bad)))
    found = [value for value in values if low < minor(value) < high]
    return found if minor(good) < minor(bad) else found[::-1]


def _torches(good: str, bad: str) -> list[str]:
    good, bad = ("99.0" if end in FLOATING_TORCH else end for end in (good, bad))
    (first, _, build), (last, _, other) = good.partition("+"), bad.partition("+")
    versions: Sequence[str] = _inside(compat.TORCH_VERSIONS, good, bad)
    if minor(good) == minor(bad) and (row := compat.release(good)):
        start, end = ((*compat.numbers(v), row.last_patch)[2] for v in (first, last))
        step = 1 if start < end else -1
        versions = [f"{row.version}.{patch}" for patch in range(start + step, end, step)]
    return [f"{version}+{build}" if build and build == other else version for version in versions]


def _arch_lists(good: str, bad: str) -> list[str]:
    """One entry at a time: first those that the bad list adds, then those that it drops."""
    try:
        start, end = (str(ArchList.parse(text)).split(";") for text in (good, bad))
    except ValueError:  # family names
        return []
    if start == [""] or end == [""]:
        return []
    entries, lists = list(start), []
    for entry in (*(e for e in end if e not in start), *(e for e in start if e not in end)):
        entries = [e for e in entries if e != entry] if entry in entries else [*entries, entry]
        lists.append(str(ArchList.parse(";".join(entries))))
    return [text for text in dict.fromkeys(lists) if text not in (good, bad)]
