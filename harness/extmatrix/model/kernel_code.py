"""What one kernel needs of a GPU. The audit reads it from a cubin, and run.json keeps it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class KernelCode:
    registers: int  # of each thread
    stack_bytes: int | None  # spills and local arrays; None if recursion leaves it open
    shared_bytes: int  # static
    code_bytes: int
    hash: str
    block_size: int | None = None  # from __launch_bounds__
    occupancy: float | None = None  # the share of a multiprocessor's warps that can be resident


_FIELDS = {field.name for field in fields(KernelCode)}


def kernels_of(audit: Mapping[str, Any]) -> dict[tuple[str, str], KernelCode]:
    """By name and arch. Empty for a result of a release that did not record them."""
    return {
        (kernel["name"], arch): KernelCode(**{key: code[key] for key in _FIELDS & code.keys()})
        for kernel in audit.get("kernels", ())
        for arch, code in kernel["archs"].items()
    }
