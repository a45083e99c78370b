"""Sharing the machine's cores with compiles."""

from collections.abc import Iterator
from contextlib import contextmanager

from extmatrix.environments.store import Store, locked


@contextmanager
def cpu_turn(store: Store, alone: bool) -> Iterator[None]:
    """Take part in the lock of the compile slots: a CPU benchmark needs the machine alone."""
    quiet = locked(store.compiles / "quiet", shared=not alone)
    with locked(store.compiles / "gate", shared=not alone):
        quiet.__enter__()
    try:
        yield
    finally:
        quiet.__exit__(None, None, None)
