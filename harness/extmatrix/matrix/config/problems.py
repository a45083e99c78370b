"""Collecting what is wrong with a file, so that all of it is reported at once."""

from collections.abc import Iterable
from pathlib import Path

from extmatrix.model.cell import Patch
from extmatrix.model.errors import InputError

MAX_SHOWN = 100


class BadValueError(ValueError):
    """One value is wrong. Whoever catches this knows its line."""


class Problems:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._found: dict[tuple[int, str], None] = {}
        # Kept for problems that show later: a package that is unknown, a patch that does not apply.
        self.places: dict[str, str] = {}
        self.patches: dict[str, Patch] = {}

    def place(self, line: int) -> str:
        return f"{self.path.name}:{line}"

    def add(self, line: int, message: str) -> None:
        self._found[line, message] = None
        if len(self._found) >= MAX_SHOWN:
            raise self.error(f"Reading stopped after {MAX_SHOWN} problems.")

    def fatal(self, line: int, message: str, fix: str = "") -> InputError:
        """The error for a problem past which nothing more can be read."""
        self._found[line, message] = None
        return self.error(fix)

    def error(self, fix: str = "") -> InputError:
        found = sorted(self._found, key=lambda problem: problem[0])
        lines = [f"{self.path}:{line}: {message}" for line, message in found]
        if len(lines) > 1:
            lines.insert(0, f"{len(lines)} problems in {self.path}:")
        return InputError("\n".join(lines), fix)

    def check(self) -> None:
        if self._found:
            raise self.error()


def quoted(text: str) -> str:
    """The user's text, safe and short enough to show in a message."""
    shown = text if len(text) <= 60 else text[:57] + "..."
    return f"`{shown if shown.isprintable() else repr(shown)[1:-1]}`"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice or, failing that, lists them."""
    from difflib import get_close_matches

    known = list(choices)
    close = get_close_matches(word[:60].lower(), known[:500], n=1)
    if close:
        return f"Did you mean `{close[0]}`?"
    more = ", ..." if len(known) > 24 else ""
    return f"Choose from: {', '.join(known[:24])}{more}." if known else "There are none."
