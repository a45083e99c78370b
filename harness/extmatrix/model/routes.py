"""The table of build routes. Each has a module of its name in `extmatrix.run.routes`."""

from collections.abc import Callable, Set
from dataclasses import dataclass


@dataclass(frozen=True)
class Route:
    name: str
    # Whether a project takes it, by its top-level files and its pyproject.toml's tables.
    fits: Callable[[Set[str]], bool] | None = None
    compiles: bool = True
    by_backend: bool = False  # through a PEP 517 back end, and so usually torch's BuildExtension
    by_cmake: bool = False


def _is_package(has: Set[str]) -> bool:
    declared = "[build-system]" in has or ("[project]" in has and "CMakeLists.txt" not in has)
    return declared or "setup.py" in has


# `route: auto` takes the first that fits.
_TABLE = (
    WHEEL := Route("wheel", _is_package, by_backend=True),
    Route("cmake", lambda has: "CMakeLists.txt" in has, by_cmake=True),
    JIT := Route("jit", lambda has: True),
    READY := Route("ready", compiles=False),
)
ROUTES = {route.name: route for route in _TABLE}
