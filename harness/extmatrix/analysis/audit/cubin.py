"""Each kernel's registers, memory and machine code, from a cubin.

NVIDIA does not publish the layout; the tests check this reading against cuobjdump's.
"""

import hashlib
import math
import struct
from collections.abc import Iterator

from extmatrix.analysis.audit.symtab import DamagedError, entry_points, named_sections
from extmatrix.model.kernel_code import KernelCode

_ATTRIBUTE = struct.Struct("<BBH")  # format, name, and the value or its size
_SIZED = 4  # the format whose value follows
_MAX_THREADS, _REQUIRED_THREADS, _FRAME_SIZE, _STACK_SIZE, _REGISTERS = 0x05, 0x10, 0x11, 0x12, 0x2F
_UNBOUNDED = 0xFFFFFFFF


def read_kernels(cubin: bytes) -> dict[str, KernelCode]:
    """By mangled name."""
    if not (entries := entry_points(cubin)):
        return {}
    sections = named_sections(cubin)

    def contents(name: str) -> bytes:
        offset, size = sections.get(name, (0, 0))
        return cubin[offset : offset + size]

    of_symbol = {
        (name, values[0]): values[1]
        for name, values in _attributes(contents(".nv.info"))
        if len(values) == 2
    }
    # With -rdc, the functions that kernels call have sections of their own.
    called = (n for n in sections if n.startswith(".text.") and n[6:] not in entries)
    shared_code = b"".join(sorted(hashlib.sha256(contents(name)).digest() for name in called))
    kernels = {}
    for name, index in entries.items():
        code, own = contents(f".text.{name}"), dict(_attributes(contents(f".nv.info.{name}")))
        stack = of_symbol.get((_STACK_SIZE, index), of_symbol.get((_FRAME_SIZE, index), 0))
        literals = contents(f".nv.constant2.{name}")
        kernels[name] = KernelCode(
            registers=of_symbol.get((_REGISTERS, index), 0),
            stack_bytes=None if stack == _UNBOUNDED else stack,
            shared_bytes=sections.get(f".nv.shared.{name}", (0, 0))[1],
            code_bytes=len(code),
            hash=hashlib.sha256(code + literals + shared_code).hexdigest()[:16],
            block_size=math.prod(own.get(_REQUIRED_THREADS, own.get(_MAX_THREADS, [0]))) or None,
        )
    return kernels


def _attributes(section: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Those whose value is a run of 32-bit words."""
    at = 0
    try:
        while at < len(section):
            kind, name, size = _ATTRIBUTE.unpack_from(section, at)
            at += _ATTRIBUTE.size
            if kind == _SIZED:
                yield name, struct.unpack_from(f"<{size // 4}I", section, at)
                at += size
    except struct.error as error:
        raise DamagedError("one of its cubins has malformed attributes") from error
