"""Which common GPUs run both the binaries and their torch, and from which driver."""

from collections.abc import Iterator
from dataclasses import dataclass

from extmatrix import compat
from extmatrix.analysis.audit.facts import Facts, Fatbin, arch_list
from extmatrix.model import Arch, ArchList


@dataclass(frozen=True)
class GpuSupport:
    name: str
    arch: str
    runs: bool
    via: str | None  # the kind of code that runs: `cubin`, or `ptx` if any file needs the JIT
    driver: str | None  # the oldest that will do; None if it does not run or is not known
    torch: bool | None  # whether torch has code for it; None if not known
    note: str


def support(facts: Facts, build: str | None, torch_code: ArchList | None) -> tuple[GpuSupport, ...]:
    """Empty if there is no device code. `build` and `torch_code` are torch's, where known."""
    if not facts.code:
        return ()
    return tuple(_row(name, arch, facts, build, torch_code) for name, arch in compat.COMMON_GPUS)


def _row(
    name: str, gpu: Arch, facts: Facts, build: str | None, torch_code: ArchList | None
) -> GpuSupport:
    binaries = [binary for binary in facts.binaries if binary.fatbins]
    torch_kind = compat.code_kind(torch_code or ArchList(), gpu)
    torch = None if torch_code is None else torch_kind is not None
    if lacking := [binary.name for binary in binaries if not compat.code_kind(binary.code, gpu)]:
        note = "no code for it" + (f" in {lacking[0]}" if len(lacking) < len(binaries) else "")
        return GpuSupport(name, str(gpu), False, None, None, torch, note)

    fatbins = [fatbin for binary in binaries for fatbin in binary.fatbins]
    kinds = [compat.code_kind(fatbin.code, gpu) for fatbin in fatbins]
    via = "ptx" if "ptx" in kinds else "cubin"
    if torch is False:
        return GpuSupport(name, str(gpu), False, via, None, torch, "torch has no code for it")

    drivers = [driver for fatbin in fatbins for driver in _drivers(fatbin, gpu)]
    if (torch_cuda := compat.cuda_of_build(build or "")) != "none":
        drivers.append(_driver(torch_cuda, torch_kind == "ptx"))
    if (span := compat.nvcc_span(gpu)) and span.first:  # no earlier driver knows this GPU
        drivers.append(compat.ptx_driver(span.first))
    driver = None if None in drivers else max(filter(None, drivers), key=compat.numbers)
    gaps = kinds.count(None)
    note = f"{gaps} of {len(kinds)} CUDA files have no code for it" if gaps else ""
    return GpuSupport(name, str(gpu), True, via, driver, torch, note)


def _drivers(fatbin: Fatbin, gpu: Arch) -> Iterator[str | None]:
    via = compat.code_kind(fatbin.code, gpu)
    for image in fatbin.images:
        if via and compat.code_kind(arch_list([image]), gpu) == via:
            yield _driver(image.cuda, image.is_ptx) if image.cuda else None


def _driver(cuda: str, compiles_ptx: bool) -> str | None:
    return compat.ptx_driver(cuda) if compiles_ptx else compat.min_driver(cuda)
