"""What went into two runs differently: source, locked packages, driver, GPU."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from extmatrix.model import CellResult, Run

_MACHINE = ("gpu", "driver", "image")
_TOOLS = ("python", "torch", "nvcc", "compiler")
_ORDER = ("source", *_MACHINE, "resolved", "tool", "package", "lock", "backend", "extmatrix")
_TITLES = {"gpu": "GPU", "source": "source of", "resolved": "torch", "tool": "", "package": ""}

_Change = tuple[str, str, str | None, str | None]


@dataclass(frozen=True)
class InputChange:
    kind: str  # one of _ORDER
    name: str  # the extension, package or tool; empty for the other kinds
    old: str | None  # None for a package that one side lacks
    new: str | None
    cells: int = 0  # how many it touches; 0 if it is the whole run's

    @property
    def subject(self) -> str:
        return f"{_TITLES.get(self.kind, self.kind)} {self.name}".strip()

    @property
    def summary(self) -> str:
        old, new = self.old or "absent", self.new or "absent"
        if self.kind in ("source", "lock"):
            old, new = (digest.removeprefix("sha256:")[:12] for digest in (old, new))
        return f"{old} → {new}"


def _of_cell(old: CellResult, new: CellResult) -> Iterator[_Change]:
    yield "source", new.extension, old.source, new.source
    for key in _MACHINE:
        yield key, "", str(old.observed.get(key) or ""), str(new.observed.get(key) or "")
    if not (old.packages and new.packages):  # the host back end locks nothing
        for key in _TOOLS:
            yield "tool", key, str(old.observed.get(key) or ""), str(new.observed.get(key) or "")
    elif old.packages != new.packages:
        for name in old.packages.keys() | new.packages.keys():
            yield "package", name, old.packages.get(name), new.packages.get(name)


def _of_run(old: Run, new: Run) -> Iterator[_Change]:
    for kind, was, now in (
        ("source", old.sources, new.sources),
        ("resolved", old.resolved, new.resolved),
    ):
        yield from ((kind, name, was[name], now[name]) for name in was.keys() & now.keys())
    yield "lock", "", old.lock or "", new.lock or ""
    yield "backend", "", old.backend, new.backend
    yield "extmatrix", "", old.version, new.version


def _is_change(change: _Change) -> bool:
    """An empty value was not recorded, which is not a change."""
    return change[2] != change[3] and "" not in change[2:]


def compare_inputs(
    old: Run, new: Run, cells: Iterable[tuple[CellResult, CellResult]]
) -> tuple[InputChange, ...]:
    counts: dict[_Change, int] = defaultdict(int)
    for before, after in cells:
        for change in filter(_is_change, _of_cell(before, after)):
            counts[change] += 1
    told = {change[:2] for change in counts}
    for change in filter(_is_change, _of_run(old, new)):
        if change[:2] not in told:
            counts[change] = 0
    changes = (InputChange(*change, cells=count) for change, count in counts.items())
    return tuple(sorted(changes, key=lambda c: (_ORDER.index(c.kind), c.name, c.summary)))
