"""Jobs one at a time, on the main thread, so that a debugger in a test can have the terminal."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass

from extmatrix.environments.backends import backend
from extmatrix.model import CellResult
from extmatrix.run import jobs
from extmatrix.run.engines import Context
from extmatrix.run.jobs import BuildJob, RunJob
from extmatrix.system import machine


@dataclass(frozen=True)
class Terminal:
    context: Context

    def build(self, job: BuildJob) -> Future[list[CellResult]]:
        here, done = self.context, Future[list[CellResult]]()
        done.set_result(jobs.build(job, here.out, here.store, here.progress))
        return done

    def run(self, job: RunJob) -> Future[CellResult]:
        here, done = self.context, Future[CellResult]()
        done.set_result(jobs.run(job, here.out, here.store, machine.gpus(), here.progress))
        return done


@contextmanager
def start(context: Context) -> Iterator[Terminal]:
    backend(context.settings.backend).check(context.settings, context.store, context.environments)
    yield Terminal(context)
