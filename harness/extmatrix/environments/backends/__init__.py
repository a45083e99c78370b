"""A back end provides a cell's environment and runs one command in it."""

from contextlib import AbstractContextManager
from importlib import import_module

from extmatrix.environments.backends.interface import Backend, Environment, Request, Settings, Tools
from extmatrix.system.logs import Log


def backend(name: str) -> Backend:
    module: Backend = import_module(f"extmatrix.environments.backends.{name}")
    return module


def provide(request: Request, log: Log) -> AbstractContextManager[Environment]:
    return backend(request.settings.backend).provide(request, log)
