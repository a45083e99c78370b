"""One step or one compile, on the clock."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    name: str  # a step's name; for a compile, cc, cxx or nvcc
    started: float  # seconds since the epoch
    seconds: float
    source: str = ""  # the rest is for a compile
    threads: int = 1
    includes_python: bool = False
