"""`${{ name }}` in `env`, `before_build` and `test_command`."""

import re
import shlex

from extmatrix import compat
from extmatrix.model import ArchList, Cell

NAMES = ("torch", "cuda", "python", "arch", "sm", "cuda_home", "conda_prefix")
# torch needs some list to build with no GPU, even for a project that has its own.
ARCH_FOR_PROJECT = "8.0"

_PLACEHOLDER = re.compile(r"\$\{\{([^{}]*)\}\}")
_CLOSED_QUOTES = re.compile(r"""(?:\\.|[^'"\\]|'[^']*'|"(?:\\.|[^"\\])*+")*+""", re.DOTALL)


def _name(match: re.Match[str]) -> str:
    return match[1].strip().lower().replace("-", "_")


def unknown(text: str) -> list[str]:
    return [name for name in map(_name, _PLACEHOLDER.finditer(text)) if name not in NAMES]


def values(cell: Cell, cuda_home: str | None, conda_prefix: str | None = None) -> dict[str, str]:
    """What each placeholder stands for. One that the cell has no value for is empty."""
    listed = ARCH_FOR_PROJECT if cell.arch == "project" else cell.arch
    code = ArchList.parse(compat.expand_archs(listed, cell.torch))
    return {
        "torch": cell.torch,
        "cuda": cell.cuda if cell.uses_cuda else "",
        "python": cell.python,
        "arch": str(code),
        "sm": ";".join(str(arch).replace(".", "") for arch in code.cubins),
        "cuda_home": cuda_home or "",
        "conda_prefix": conda_prefix or "",
    }


def fill(text: str, known: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: known.get(_name(match), match[0]), text)


def fill_command(command: str, known: dict[str, str]) -> str:
    """For a shell, where the `;` of a list would end the command unless it is inside quotes."""

    def value(match: re.Match[str]) -> str:
        text = known.get(_name(match), match[0])
        before = re.sub(r"(?m)^\s*#.*", "", command[: match.start()])
        return shlex.quote(text) if _CLOSED_QUOTES.fullmatch(before) else text

    return _PLACEHOLDER.sub(value, command)
