"""Giving the caller's terminal to tests that run under a debugger."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from extmatrix.run.cell.workspace import Workspace
from extmatrix.system.logs import Log
from extmatrix.system.process import Command, Outcome


def is_asked_for(pytest_args: Sequence[str]) -> bool:
    return not {"--pdb", "--trace"}.isdisjoint(pytest_args)


def attached(space: Workspace, log: Log) -> Workspace:
    """The workspace, with what it would write to `log` on the terminal, and no deadline."""
    environment = space.environment
    log.say("The tests ran under a debugger, so their output went to the terminal.")

    def run(command: Command, write: Callable[[bytes], object]) -> Outcome:
        if write != log.write:
            return environment.run(command, write)
        env = {**command.env, "TERM": os.environ.get("TERM", "dumb")}
        code = environment.attach(replace(command, env=env))
        return Outcome(128 - code if code > 128 else code)

    return replace(space, environment=replace(environment, run=run))
