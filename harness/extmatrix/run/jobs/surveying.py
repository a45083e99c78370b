"""Surveys outside a run: for locking, and for `init --probe`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from extmatrix.environments.store import Store
from extmatrix.model import first_error
from extmatrix.model.errors import MachineError
from extmatrix.model.survey import Survey
from extmatrix.run.steps import build
from extmatrix.run.steps.state import BuildJob
from extmatrix.run.survey import Change, Surveyor
from extmatrix.system.logs import Log, scrub


@contextmanager
def surveying(
    job: BuildJob, store: Store, say: Callable[[str], None], only_requirements: bool = False
) -> Iterator[Callable[[Change], Survey]]:
    """Set up the job's cell, and give the function that surveys its source there."""
    with ExitStack() as stack:
        log = stack.enter_context(Log(stack.enter_context(store.scratch()) / "surveys.log"))
        space, report = build.workspace(job, store, stack, log, {})
        if error := first_error(report.findings):
            raise MachineError(error.message, error.fix, error.cause)
        surveyor, unbuilt = Surveyor(space, log, job.source), dict(job.requirements)

        def survey(change: Change) -> Survey:
            found = surveyor(change, only_requirements)
            say(log.text().splitlines()[-1])
            # Building them may take minutes, and few build scripts import them.
            if unbuilt and found.error and "No module named" in str(found.error):
                build.requirements(space, log, unbuilt, space.work / "required")
                unbuilt.clear()
                return survey(change)
            if found.error:
                message = scrub(found.error.message, space.private)
                return replace(found, error=replace(found.error, message=message))
            return found

        yield survey
