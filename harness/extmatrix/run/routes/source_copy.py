"""The copy of the source that a route builds in."""

import shutil
from dataclasses import replace
from pathlib import Path

from extmatrix.environments.sources import Tree
from extmatrix.environments.store import remove_tree
from extmatrix.model import Finding
from extmatrix.run.cell.workspace import Workspace
from extmatrix.system.logs import Log


def place(tree: Tree, copy: Path) -> Path:
    """Returns the project's folder in the copy."""
    remove_tree(copy)
    shutil.copytree(tree.folder, copy, copy_function=shutil.copy)
    return copy / tree.subdirectory


def before_build(space: Workspace, log: Log, folder: Path) -> tuple[Finding, ...]:
    """Run the extension's `before_build` commands in `folder`, until one fails."""
    extension = space.cell.extension
    for written in extension.before_build:
        log.say(f"$ {(command := space.fill(written))}")
        argv = ["/bin/sh", "-c", 'cd "$0" && exec /bin/sh -c "$1"', str(folder), command]
        outcome = space.run(argv, log, space.deadline("build"))
        if not outcome.ok:
            error, *rest = space.explain(outcome, log, "build", "It")
            place = extension.places.get(written, "matrix.yaml")
            how = f"ended with status {outcome.returncode}" if outcome.returncode > 0 else "failed"
            message = f"{place}: the `before_build` command `{written}` {how}."
            if error.cause == "unrecognised":
                fix = "Correct the command. It runs in the cell, in the project's folder."
                return (replace(error, cause="source-error", message=message, fix=fix),)
            return (replace(error, message=f"{message} {error.message}"), *rest)
    return ()
