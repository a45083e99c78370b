"""extmatrix init"""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from extmatrix.model.errors import InputError


class Server(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"


def command(
    path: Annotated[Path, typer.Argument(metavar="[PATH]", help="The project's folder.")] = Path(),
    ci: Annotated[Server | None, typer.Option(help="Also write a nightly workflow.")] = None,
) -> None:
    """Write a matrix.yaml and a noxfile for an existing project. Overwrites nothing."""
    from extmatrix.adopt.init import MATRIX, initialise

    done = initialise(path, ci and ci.value)
    for verb, files in (("Wrote", done.written), ("Kept the existing", done.kept)):
        for file in files:
            print(f"{verb} {file}")
    for note in done.notes:
        print(note)
    if not done.written:
        message = "Nothing was written: every file exists already."
        raise InputError(message, "Move one away to have it written anew.")
    flag = "" if path == Path() else f" -f {shlex.quote(str(path / MATRIX))}"
    print(f"Next: extmatrix plan{flag}, then extmatrix run{flag}")
