"""An engine only decides where a job runs. What a job does is in `execute`."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

from extmatrix.environments.backends import Settings
from extmatrix.environments.store import Store
from extmatrix.model import CellResult, Parts
from extmatrix.run.jobs import BuildJob, Progress, RunJob


@dataclass(frozen=True)
class Context:
    out: Path  # the result folder, which must hold a job's files by the time that it ends
    store: Store
    settings: Settings
    environments: Sequence[Parts]  # all that the jobs will ask for
    require_gpu: bool
    progress: Progress


class Engine(Protocol):
    """Its futures always end with results: a lost or cancelled job is a result too."""

    def build(self, job: BuildJob) -> Future[list[CellResult]]: ...

    def run(self, job: RunJob) -> Future[CellResult]: ...


def start(name: str, context: Context) -> AbstractContextManager[Engine]:
    engine: AbstractContextManager[Engine] = import_module(f"{__name__}.{name}").start(context)
    return engine
