"""The command line. Each command is the function `command` in the module of its name."""

import errno
import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from extmatrix import __version__
from extmatrix.model.errors import Exit, ExtmatrixError

COMMANDS = (
    "init",
    "plan",
    "lock",
    "run",
    "build",
    "test",
    "images",
    "report",
    "compare",
    "audit",
    "diagnose",
    "repro",
    "bisect",
    "shell",
    "doctor",
    "cache",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"extmatrix {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Build, test and time PyTorch C++/CUDA extensions over a matrix of toolchains."""


def _application(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    # Loading only the command that was named keeps `plan` quick.
    named = [name for name in arguments[:1] if name in COMMANDS]
    for name in named or COMMANDS:
        app.command(name)(import_module(f"extmatrix.cli.{name}").command)
    return app


def _fail(message: str, fix: str, code: Exit) -> None:
    print(f"error: {message}", file=sys.stderr)
    if fix:
        print(f"fix: {fix}", file=sys.stderr)
    sys.exit(code)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _application(sys.argv[1:])(prog_name="extmatrix")
    except ExtmatrixError as error:
        _fail(error.message, error.fix, error.exit_code)
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        fix = "Free some disk space; `extmatrix cache` lists the store."
        _fail(str(error), fix if error.errno == errno.ENOSPC else "", Exit.MACHINE)
