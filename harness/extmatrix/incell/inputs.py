"""What a compile reads, as the compiler's own preprocessor tells it. The cache is keyed on this.

So a new header that hides another is seen, and so is one that only some architectures include,
while a header that the file never reaches changes nothing.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from . import arguments, line_info

_MARKER = re.compile(rb'\n(# \d+ )"([^<"\n][^"\n]*)"')
_NVCC_PASS = re.compile(r'(?m)^#\$ (.* -E .*) -o "[^"]*"\s*$')


class Inputs(NamedTuple):
    digest: str  # the same on any machine, in any folder
    files: list[str]
    size: int  # of the preprocessed text


def _passes(argv: list[str], is_nvcc: bool) -> list[list[str]]:
    """nvcc preprocesses once for the host and once for each architecture."""
    if not is_nvcc:
        return [[*(arg for arg in arguments.without(argv, "-o") if arg != "-c"), "-E"]]
    steps = subprocess.run([*argv, "--dryrun"], capture_output=True).stderr
    return [["/bin/sh", "-c", command] for command in _NVCC_PASS.findall(os.fsdecode(steps))]


def _read(command: list[str], aliases: dict[str, str]) -> Inputs | None:
    done = subprocess.run(command, capture_output=True)
    if done.returncode or b".incbin" in done.stdout:  # the assembler reads that file, unseen
        return None
    pieces = _MARKER.split(b"\n" + done.stdout)
    files = {name: os.fsdecode(name) for name in dict.fromkeys(pieces[2::3])}
    # With -g, one marker names the working folder, which is not linked into the binary.
    names = {
        name: b"" if file.endswith("//") else os.fsencode(_neutral(file, aliases))
        for name, file in files.items()
    }
    pieces[2::3] = map(names.__getitem__, pieces[2::3])
    digest = hashlib.sha256(b"\0".join(pieces)).hexdigest()
    return Inputs(digest, list(files.values()), len(done.stdout))


def _neutral(file: str, aliases: dict[str, str]) -> str:
    """Both names by which a file can end up in a binary: as spelt, and as in line tables."""
    return f"{'' if file.startswith('/') else file} {line_info.alias(file, aliases)}"


def read(argv: list[str], is_nvcc: bool, aliases: dict[str, str], threads: int) -> Inputs | None:
    """None if it cannot be known, as when a header is missing."""
    with ThreadPoolExecutor(threads) as pool:
        answers = list(pool.map(lambda command: _read(command, aliases), _passes(argv, is_nvcc)))
    passes = [answer for answer in answers if answer]
    if not passes or len(passes) < len(answers):
        return None
    files = sorted({file for each in passes for file in each.files if Path(file).is_file()})
    digest = hashlib.sha256("".join(each.digest for each in passes).encode())
    for file in files:
        if not file.startswith("/"):  # the project's own: warnings quote them, columns and all
            digest.update(Path(file).read_bytes())
    return Inputs(digest.hexdigest(), files, max(each.size for each in passes))


def write_header_list(inputs: Inputs, file: str, target: str) -> None:
    """As the compiler's -MD would. A list from the cache would name another cell's folders."""
    names = [re.sub(r"([ #])", r"\\\1", n).replace("$", "$$") for n in (target, *inputs.files)]
    Path(file).write_bytes(os.fsencode(f"{names[0]}: {' '.join(names[1:])}\n"))
