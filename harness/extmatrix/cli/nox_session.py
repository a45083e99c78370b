"""`extmatrix run` for a nox session, where one list holds the arguments of `run` and of pytest."""

import sys
from collections.abc import Sequence

import typer

from extmatrix.cli import main, run


def separated(arguments: Sequence[str]) -> list[str]:
    """The options that `run` knows, then `--` and the rest. In a session, `-k` is pytest's."""
    if "--" in arguments:
        return list(arguments)
    application = typer.Typer(add_completion=False)
    application.command()(run.command)
    takes_value = {
        name: not getattr(parameter, "is_flag", False)
        for parameter in typer.main.get_command(application).params
        for name in parameter.opts
        if name.startswith("-") and name != "-k"
    }
    ours: list[str] = []
    theirs: list[str] = []
    value_follows = False
    for word in arguments:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        (ours if value_follows or name in takes_value else theirs).append(word)
        value_follows = not value_follows and takes_value.get(word, False)
    return [*ours, "--", *theirs] if theirs else ours


if __name__ == "__main__":
    matrix, cell, *given = sys.argv[1:]
    sys.argv[1:] = ["run", "-f", matrix, "-k", cell, *separated(given)]
    main()
