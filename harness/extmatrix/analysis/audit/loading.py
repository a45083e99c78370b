"""Judging the libraries that a binary needs and the folders in which it looks for them."""

import re
from collections.abc import Iterator

from extmatrix.analysis.audit.facts import Binary, Facts
from extmatrix.analysis.audit.installed import TORCH_LIBRARY, Installed
from extmatrix.model import Finding

# These come with the system, the driver or Python, never with a cell's packages.
_SYSTEM = re.compile(
    r"(ld-linux[\w-]*|ld64|libpython[\w.]+"
    r"|lib(c|m|mvec|dl|rt|pthread|util|resolv|nsl|anl|z|gcc_s|stdc\+\+|atomic|gomp"
    r"|cuda|nvidia-ml))\.so(\.\d+)*"
)
_CUDA = re.compile(r"lib(cu|nv|nccl|npp)\w*\.so(\.\d+)*")
_PORTABLE = re.compile(r"\$(ORIGIN\b|\{ORIGIN\}).*|(/usr)?/lib(64|/\w+-linux-gnu)?/?")


def is_platform_library(name: str) -> bool:
    """Whether a library is the system's, CUDA's or torch's."""
    return any(pattern.fullmatch(name) for pattern in (_SYSTEM, _CUDA, TORCH_LIBRARY))


def missing_libraries(binary: Binary, facts: Facts, cell: Installed) -> Iterator[Finding]:
    own = {name for sibling in facts.binaries for name in (sibling.name, sibling.soname)}
    lacking = [
        name
        for name in binary.needed
        if name not in own and name not in cell.libraries and not _SYSTEM.fullmatch(name)
    ]
    if lacking:
        message = (
            f"{binary.path} needs {', '.join(lacking)}, which neither it nor torch brings along."
        )
        fix = "Add the package that has it to `requires`, ship it in the wheel, or link statically."
        yield Finding("library-missing", "warning", message, fix)


def rpath_leaks(binary: Binary) -> Iterator[Finding]:
    if leaks := [folder for folder in binary.rpaths if not _PORTABLE.fullmatch(folder)]:
        folders = ", ".join(dict.fromkeys(folder or "the current folder" for folder in leaks))
        message = f"{binary.path} looks for libraries in {folders}."
        fix = "Use paths that start with $ORIGIN, or none: `import torch` loads torch's libraries."
        # CMake gives every program in a build tree such an RPATH, and drops it on installing.
        is_unshipped = binary.is_program and not binary.wheel
        yield Finding("rpath-leak", "info" if is_unshipped else "warning", message, fix)


def embedded_paths(binary: Binary, mentioned: list[str]) -> Iterator[Finding]:
    # One that is in the RPATH has been reported already.
    if paths := [path for path in mentioned if not any(path in rpath for rpath in binary.rpaths)]:
        message = (
            f"{binary.path} contains the path {paths[0]}, so another folder gives other bytes."
        )
        fix = "See whether the project drops CFLAGS, or writes paths into generated code."
        yield Finding("not-reproducible", "info", message, fix)
