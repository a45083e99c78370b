"""A shell in a cell, for looking at a failure by hand."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from extmatrix.environments.backends import Request
from extmatrix.environments.store import Store
from extmatrix.model import ROUTES, first_error
from extmatrix.model.errors import MachineError
from extmatrix.run.cell import toolchain
from extmatrix.run.routes import cmake, route
from extmatrix.run.steps import build
from extmatrix.run.steps.provision import provision
from extmatrix.run.steps.state import BuildJob
from extmatrix.system import machine
from extmatrix.system.logs import Log
from extmatrix.system.process import Command


def shell(job: BuildJob, store: Store, argv: Sequence[str], say: Callable[[str], None]) -> int:
    """Run `argv`, or a shell, on the caller's terminal. Returns its exit status."""
    gpu = next(iter(machine.gpus()), None) if job.cell.uses_cuda else None
    with ExitStack() as stack:
        work = stack.enter_context(store.scratch())
        log = stack.enter_context(Log(work.with_name("shell.log")))
        request = Request(job.cell, job.parts, job.settings, store, work, True, gpu)
        space, report = provision(request, log, stack, ROUTES[job.source.project.route].compiles)
        if error := first_error(report.findings):
            raise MachineError(error.message, error.fix, error.cause)
        folder = build.place_source(space, log, job.source.tree, work / "src")
        if findings := build.requirements(space, log, job.requirements, work / "required"):
            raise MachineError(findings[0].message, findings[0].fix, findings[0].cause)
        if space.facts.compiler:
            toolchain.configure(space, None)  # uncached: the source may be edited in here
        env = space.variables() | {"TERM": os.environ.get("TERM", "dumb")}
        env |= cmake.variables(space) if job.source.project.uses_cmake else {}
        if not argv:
            say("This is a copy of the source; it is deleted when the shell ends.")
            say(route(job.source.project.route).SHELL_HINT)
            env["PS1"] = f"({job.cell.id})\n\\W $ "
        return space.environment.attach(Command(argv or ["bash", "--norc"], folder, env))
