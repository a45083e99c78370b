"""The kernels of all binaries, under names that stay the same from one build to the next."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from extmatrix.analysis.audit.facts import Binary
from extmatrix.analysis.symbols import demangle
from extmatrix.compat.occupancy import USUAL_BLOCK_SIZE, occupancy
from extmatrix.model import Arch
from extmatrix.model.kernel_code import KernelCode

# nvcc makes local names unique with hashes of the file's path and contents.
_STATIC_PREFIX = re.compile(r"__nv_static_(\d{1,3})_")
_FILE_HASH = re.compile(r"\d*(_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}_\d+_\w+?_[0-9a-f]{8}(?:_\d+)?")


def stable_name(mangled: str) -> str:
    if prefix := _STATIC_PREFIX.match(mangled):
        mangled = mangled[prefix.end() + int(prefix[1]) + 1 :]
    return _FILE_HASH.sub(r"\1", demangle(mangled))


def kernels_json(binaries: Iterable[Binary]) -> list[dict[str, Any]]:
    by_mangled: dict[str, list[tuple[Arch, KernelCode]]] = defaultdict(list)
    for fatbin in (fatbin for binary in binaries for fatbin in binary.fatbins):
        for name, arch, code in fatbin.machine_code:
            by_mangled[name].append((arch, code))
    copies: dict[str, dict[Arch, set[KernelCode]]] = defaultdict(lambda: defaultdict(set))
    for mangled, found in by_mangled.items():
        archs = copies[stable_name(mangled)]
        for arch, code in found:
            archs[arch].add(code)
    return [
        {"name": name, "archs": {str(a): vars(_as_one(a, archs[a])) for a in sorted(archs)}}
        for name, archs in sorted(copies.items())
    ]


def _as_one(arch: Arch, copies: Collection[KernelCode]) -> KernelCode:
    """Several .cu files may each have a kernel of one name. The most demanding stands for all."""
    code = max(copies, key=lambda c: (c.stack_bytes or 0, c.registers, c.shared_bytes, c.hash))
    if len(hashes := sorted({copy.hash for copy in copies})) > 1:
        code = replace(code, hash=hashlib.sha256("".join(hashes).encode()).hexdigest()[:16])
    share = occupancy(arch, code.registers, code.shared_bytes, code.block_size or USUAL_BLOCK_SIZE)
    return replace(code, occupancy=share and round(share, 3))
