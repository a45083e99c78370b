"""How the machine code of each kernel changed between two builds of a cell. It needs no GPU."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from extmatrix import compat
from extmatrix.model import Arch, ArchList, CellResult
from extmatrix.model.kernel_code import KernelCode, kernels_of
from extmatrix.reports.compare.timings import TimingChange
from extmatrix.reports.history import CellHistory

KernelKind = Literal["spill", "occupancy", "changed", "added", "removed"]

# Worst first. The first two are warnings, but none fails a comparison.
KERNEL_LABELS: dict[KernelKind, str] = {
    "spill": "Kernels that spill more",
    "occupancy": "Kernels that lost occupancy",
    "changed": "Kernels whose code changed",
    "added": "Kernels added",
    "removed": "Kernels removed",
}
KERNEL_WARNINGS: tuple[KernelKind, ...] = ("spill", "occupancy")


@dataclass(frozen=True)
class KernelChange:
    cell: str
    kernel: str
    kind: KernelKind
    archs: tuple[str, ...]
    detail: str = ""

    @property
    def summary(self) -> str:
        return f"on {', '.join(self.archs)}{': ' if self.detail else ''}{self.detail}"


def compare_kernels(pairs: Iterable[tuple[CellResult, CellResult]]) -> tuple[KernelChange, ...]:
    """Each pair is a cell's earlier result and its present one."""
    changes = [change for old, new in pairs for change in _of_cell(old, new)]
    return tuple(sorted(changes, key=lambda change: list(KERNEL_LABELS).index(change.kind)))


def _of_cell(old: CellResult, new: CellResult) -> Iterator[KernelChange]:
    before, after = old.audit.get("kernels"), new.audit.get("kernels")
    if before is None or after is None or before == after:
        return
    olds, news = kernels_of(old.audit), kernels_of(new.audit)
    archs: dict[tuple[str, KernelKind, str], list[str]] = defaultdict(list)
    for name, arch in olds | news:
        for kind, detail in _differences(olds.get((name, arch)), news.get((name, arch))):
            archs[name, kind, detail].append(arch)
    for (name, kind, detail), found in archs.items():
        yield KernelChange(new.id, name, kind, tuple(found), detail)


def _differences(
    old: KernelCode | None, new: KernelCode | None
) -> Iterator[tuple[KernelKind, str]]:
    if old is None or new is None:
        yield "added" if new else "removed", ""
        return
    registers = f"registers {old.registers} → {new.registers}"
    if old.stack_bytes is not None and (new.stack_bytes or 0) > old.stack_bytes:
        yield "spill", f"stack {old.stack_bytes} → {new.stack_bytes} bytes, {registers}"
    # Other launch bounds are the author's choice, and make the two figures incomparable.
    comparable = old.block_size == new.block_size and new.occupancy is not None
    if comparable and (new.occupancy or 0) < (old.occupancy or 0):
        shared = f"shared memory {old.shared_bytes} → {new.shared_bytes} bytes"
        yield "occupancy", f"{old.occupancy:.0%} → {new.occupancy:.0%}; {registers}, {shared}"
    if _code(old) != _code(new):
        yield "changed", ""


def _code(code: KernelCode | None) -> tuple[str, int, int] | None:
    return (code.hash, code.registers, code.shared_bytes) if code else None


def with_device_code(
    timings: Iterable[TimingChange], histories: Mapping[str, CellHistory]
) -> tuple[TimingChange, ...]:
    """Each slower timing says whether the code that its GPU ran has changed."""

    def told(timing: TimingChange) -> TimingChange:
        if timing.verdict != "slower":
            return timing
        history = histories[timing.cell]
        old = next(night.result for night in history.earlier if night.started == timing.old_started)
        olds, news = _run_by_its_gpu(old), _run_by_its_gpu(history.now.result)
        if not (olds and news):
            return timing
        changed = sum(_code(olds.get(key)) != _code(news.get(key)) for key in olds | news)
        if changed:
            note = f"the device code of {changed} of {len(olds | news)} kernels changed"
        else:
            note = "its device code is the same, so look at the host code, torch and the machine"
        return replace(timing, note=note, device_code="changed" if changed else "same")

    return tuple(map(told, timings))


def _run_by_its_gpu(cell: CellResult) -> dict[str, KernelCode]:
    """By name. Empty if the GPU had no cubin, as the driver then compiles the PTX."""
    if not (gpu := cell.observed.get("gpu_arch")):
        return {}
    # Archs ascend, so the nearest one comes last and stays.
    return {
        name: code
        for (name, arch), code in kernels_of(cell.audit).items()
        if compat.code_kind(ArchList((Arch.parse(arch),)), Arch.parse(gpu))
    }
