"""A survey's compile commands, as a build on another torch would give them."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

from extmatrix import compat
from extmatrix.model.survey import CompileCommand, Survey

_ABI = "-D_GLIBCXX_USE_CXX11_ABI="
_STANDARD = re.compile(r"--?std[= ](?:c|gnu)\+\+(\d\w)\b")
_OLD_FOLDERS = ("TH", "THC")


@dataclass(frozen=True)
class TorchFlags:
    """What a release's cpp_extension adds to every command."""

    include: str
    standard: int
    cxx11_abi: bool
    old_folders: bool  # whether TH and THC are on the include path


def flags_of(folder: Path, version: str, platform: str) -> TorchFlags:
    """`folder` holds the release's `torch`."""
    script = folder / "torch/utils/cpp_extension.py"
    text = script.read_text(errors="replace") if script.is_file() else ""
    named = re.findall(r"-std=c\+\+(\d\d)", text)  # a few are for other compilers than these
    standard = int(mode(named)) if named else compat.language(version).passed
    abi = compat.cxx11_abi(version, compat.pypi_build(version, platform) or "", platform)
    return TorchFlags(f"{folder}/torch/include", standard, abi, "'THC')" in text)


def expanded(command: CompileCommand) -> list[str]:
    """Its arguments, with the contents of response files, where CMake puts include folders."""
    return list(_expanded(command.argv[1:], Path(command.folder)))


def _expanded(args: Sequence[str], folder: Path) -> Iterator[str]:
    words = iter(args)
    for word in words:
        name = next(words, "") if word in ("--options-file", "-optf") else word.removeprefix("@")
        if name != word and (folder / name).is_file():
            yield from shlex.split((folder / name).read_text(errors="surrogateescape"))
        else:
            yield word


def _torchs_standard(args: list[str], command: CompileCommand, survey: Survey) -> int | None:
    """Where the -std is that torch added. Unlike a project's, it follows the module's name."""
    name = next((at for at, arg in enumerate(args) if "TORCH_EXTENSION_NAME=" in arg), len(args))
    at = next((at for at in range(name, len(args)) if args[at].startswith("-std=")), None)
    own = {flag for each in survey.modules if command.source in each.sources for flag in each.flags}
    # But load() names the module first, and gives nvcc no standard if the project has one.
    by_load = any("torch/include" in arg for arg in args[name:])
    return None if at is None or (by_load and command.is_nvcc and args[at] in own) else at


def for_release(
    args: list[str], command: CompileCommand, survey: Survey, seen: TorchFlags, other: TorchFlags
) -> list[str]:
    """`args` are the command's, from a survey on the torch with the flags `seen`."""
    if not any(seen.include in arg for arg in args):
        return args
    args = list(args)
    at = _torchs_standard(args, command, survey)
    if at is not None and args[at] == f"-std=c++{seen.standard}":
        args[at] = f"-std=c++{other.standard}"
    old = tuple(f"{seen.include}/{name}" for name in _OLD_FOLDERS)
    # One is made harmless and not dropped, since it may be the value of an -isystem.
    args = [f"{arg}/absent" if arg.endswith(old) else arg for arg in args]
    args = [arg.replace(seen.include, other.include) for arg in args]
    args += [f"-I{other.include}/{name}" for name in _OLD_FOLDERS if other.old_folders]
    if seen.cxx11_abi != other.cxx11_abi:
        args = [arg for arg in args if arg != f"{_ABI}{seen.cxx11_abi:d}"]
        args += [] if any(arg.startswith(_ABI) for arg in args) else [f"{_ABI}{other.cxx11_abi:d}"]
    return args


def standard(args: Sequence[str]) -> int:
    """The C++ standard in force, by its year. Without a flag, today's compilers take 17."""
    last = (["17", *_STANDARD.findall(" ".join(args))])[-1]
    year = {"0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}.get(last, last)
    return int(year) if year.isdecimal() and year != "98" else 0
