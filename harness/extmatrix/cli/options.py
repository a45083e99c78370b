"""The options of every command that reads a matrix."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from extmatrix.matrix.config import load_matrix, with_source
from extmatrix.matrix.config.from_sdist import from_sdist
from extmatrix.matrix.plan import Plan, Selection, select
from extmatrix.model import Matrix

DEFAULT_FILE = Path("matrix.yaml")

FileOption = Annotated[Path, typer.Option("-f", "--file", metavar="FILE", help="The matrix file.")]
TierOption = Annotated[
    list[str] | None,
    typer.Option("--tier", metavar="NAME", help="Only this tier's rows, or `all`. Repeatable."),
]
GlobOption = Annotated[
    list[str] | None,
    typer.Option("-k", metavar="GLOB", help="Only cells whose id matches or holds it. Repeatable."),
]
ShardOption = Annotated[
    str | None,
    typer.Option("--shard", metavar="I/N", help="Only share I of N shares, counted from 1."),
]
CoverOption = Annotated[
    bool,
    typer.Option("--cover", help="Only a few cells in which every pair of axis values meets."),
]
SourceOption = Annotated[
    list[str] | None,
    typer.Option(
        "--source",
        metavar="[NAME=]SPEC",
        help="Swap an extension's source for a path, a .whl, git+URL@ref or name==version.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]


class Backend(StrEnum):
    LOCAL = "local"
    DOCKER = "docker"
    HOST = "host"


def _listed(values: Sequence[str] | str | None) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values or ())


@contextmanager
def no_collection() -> Iterator[None]:
    """Planning makes many objects and no cycles: the collector would only rescan them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


@no_collection()
def load_plan(
    file: Path = DEFAULT_FILE,
    tier: Sequence[str] | None = None,
    glob: Sequence[str] | None = None,
    shard: str | None = None,
    cover: bool = False,
    source: Sequence[str] | None = None,
) -> tuple[Matrix, Plan]:
    matrix = load_matrix(file / DEFAULT_FILE if file.is_dir() else file)
    for spec in _listed(source):
        matrix = with_source(matrix, spec)
    if os.environ.get("EXTMATRIX_FROM_SDIST", "0") not in ("", "0"):  # set by the release workflow
        matrix = from_sdist(matrix)
    return matrix, select(matrix, Selection(_listed(tier), _listed(glob), shard, cover))
