"""Output that may stop being read, as in `extmatrix run | head`, while the run goes on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from rich.console import Console


def _discard(stream: IO[str]) -> None:
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def unless_closed(stream: IO[str]) -> Iterator[None]:
    """For a closed pipe or a terminal that has gone. The result folder still gets everything."""
    try:
        yield
        stream.flush()
    except (OSError, SystemExit):  # a plain rich console exits
        _discard(stream)


class RunConsole(Console):
    def on_broken_pipe(self) -> None:
        _discard(self.file)  # rich would exit with 1, which means that a cell failed
