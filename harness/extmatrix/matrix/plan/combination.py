"""The part of a cell that its verdict depends on, and what a rule can say about it.

Every rule reads the base, and at most one of Python, compiler and arch list. So those three can
be judged, cached and mended one at a time, which is what keeps a large matrix quick.
"""

from typing import NamedTuple

from extmatrix.compat import Basis
from extmatrix.model import FLOATING_TORCH, Route, Severity


class Base(NamedTuple):
    torch: str
    cuda: str
    gpu: str | None
    platform: str
    route: Route
    builds: bool  # false for a ready wheel, and for a cell that loads another torch's build
    kernels: bool
    provided: tuple[str, ...]  # by a ready image
    borrowed_cuda: str | None = None  # the toolkit of the other torch's build

    @property
    def floating(self) -> bool:
        return self.torch in FLOATING_TORCH


class Combination(NamedTuple):
    base: Base
    compiler: str
    python: str
    arch: str


FREE_AXES = Combination._fields[1:]


class Objection(NamedTuple):
    """A finding that has yet to learn the nearest combination that works."""

    cause: str
    severity: Severity
    message: str
    axes: tuple[str, ...] = ()  # those worth changing, the likeliest first
    basis: Basis | None = None
    advice: str = ""


def severity(certain: bool) -> Severity:
    return "error" if certain else "warning"
