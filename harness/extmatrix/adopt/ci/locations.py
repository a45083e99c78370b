"""The file and line of the repository at which a cell failed."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from extmatrix.matrix.config import load_matrix
from extmatrix.model import CellResult, Matrix
from extmatrix.model.errors import ExtmatrixError

_FILE = r"(?P<file>[^\s:\"(][^:\"(\n]{0,400})"
# gcc and clang write file:line:column, and nvcc file(line). The first error is the cause.
_COMPILER = re.compile(
    rf"(?m)^\s*{_FILE}[:(](?P<line>\d+)(?::\d+|\))?: +(?:(?:\w+ )?error\b|required from here)"
)
# In a traceback, Python's or pytest's, the last frame is the nearest to the cause.
_FRAME = re.compile(rf'(?m)^(?:E? *File ")?{_FILE}(?:", line |:)(?P<line>\d+)(?:,|: |:?$)')
# setuptools runs setup.py from a string.
_SETUP_PY = re.compile(r'(exec\(code, locals\(\)\)\n[\s^~]*File ")<string>')


@dataclass(frozen=True)
class Location:
    file: str  # relative to the repository
    line: int


def locate(cell: CellResult, log: str, repository: Path) -> Location | None:
    folders = list(_folders(cell, repository.resolve()))
    log = _SETUP_PY.sub(r"\1setup.py", log)
    failed = [test.detail for test in cell.tests if test.outcome in ("failed", "error")]
    for text in (*failed[:1], log):
        for match in (*_COMPILER.finditer(text), *reversed(list(_FRAME.finditer(text)))):
            for path in (folder / name for name in _names(match["file"]) for folder in folders):
                if path.is_file() and path.resolve().is_relative_to(repository.resolve()):
                    relative = path.resolve().relative_to(repository.resolve())
                    return Location(relative.as_posix(), int(match["line"]))
    return None


def _names(logged: str) -> list[str]:
    """What a path in a cell's log may be called in the project. Others' files have no name."""
    parts = PurePosixPath(logged).parts
    if not parts or max(map(len, parts)) > 60 or not logged.isprintable():
        return []
    if parts[0] == "$WORK":  # followed by the one or two folders that hold the copy
        return ["/".join(parts[skip:]) for skip in (2, 3) if parts[skip:]]
    return [] if logged[0] in "/$" else [logged]


def _folders(cell: CellResult, repository: Path) -> Iterator[Path]:
    """The extension's folder, then those above it, from which its copy may have been made."""
    words = shlex.split(cell.rerun.partition(" -- ")[0])
    matrix = _matrix(words[words.index("-f") + 1] if "-f" in words else "matrix.yaml")
    extension = matrix.extensions.get(cell.extension) if matrix else None
    if matrix and extension and extension.source.kind == "path":
        folder = (matrix.root / extension.source.location).resolve()
        yield from (each for each in (folder, *folder.parents) if each.is_relative_to(repository))


@cache
def _matrix(file: str) -> Matrix | None:
    try:
        return load_matrix(Path(file))
    except ExtmatrixError:  # `extmatrix test` needs no matrix file
        return None
