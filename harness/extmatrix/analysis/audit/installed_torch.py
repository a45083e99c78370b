"""What an installed torch offers to a binary."""

import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from extmatrix import compat
from extmatrix.analysis.audit.binaries import Target
from extmatrix.analysis.audit.reader import machine_of
from extmatrix.analysis.audit.symtab import DamagedError, dynamic_symbols, exported, gnu_hash
from extmatrix.model import Arch, ArchList
from extmatrix.model.errors import InputError, MachineError

TORCH_LIBRARY = re.compile(r"lib(torch|c10|caffe2|shm)(_\w+)?\.so")
# What torch.cuda.get_arch_list() returns is this string.
_ARCH_FLAGS = re.compile(rb"sm_\d{2,3}[af]?(?: (?:sm|compute)_\d{2,3}[af]?)+\0")


@dataclass(frozen=True)
class Installed:
    libraries: frozenset[str]  # file names
    missing: frozenset[str]  # of the symbols asked for
    exports: frozenset[str]  # read only if something is missing, to explain it
    code: ArchList | None


def survey(folders: tuple[Path, ...], symbols: Iterable[str]) -> Installed | None:
    """None if torch is not in these folders, in which case nothing can be called missing."""
    files = {file.name: file for folder in reversed(folders) for file in folder.glob("*.so*")}
    if "libtorch_cpu.so" not in files:
        return None
    own = [file for name, file in sorted(files.items()) if TORCH_LIBRARY.fullmatch(name)]
    missing = {name: gnu_hash(name) for name in symbols}
    for file in own:
        with _opened(file) as stream:
            for name in exported(stream, missing):
                del missing[name]
    exports: set[str] = set()
    for file in own if missing else ():
        with _opened(file) as stream:
            exports |= dynamic_symbols(stream)[0]
    python = files.get("libtorch_python.so")
    code = _code(python) if python else None
    return Installed(frozenset(files), frozenset(missing), frozenset(exports), code)


def library_with(symbol: str, folder: Path) -> str | None:
    """The name of torch's library in this folder that exports the symbol."""
    for file in sorted(folder.glob("*.so")):
        if TORCH_LIBRARY.fullmatch(file.name):
            with _opened(file) as stream:
                if any(exported(stream, {symbol: gnu_hash(symbol)})):
                    return file.name
    return None


@contextmanager
def _opened(library: Path) -> Iterator[IO[bytes]]:
    try:
        with library.open("rb") as stream:
            yield stream
    except (DamagedError, OSError) as error:
        message = f"torch's {library} cannot be read: {error}."
        raise MachineError(message, "Reinstall it.", "environment-mismatch") from error


def _code(library: Path) -> ArchList | None:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at = data.find(b"\0sm_")
        while at >= 0 and not _ARCH_FLAGS.match(data, at + 1):
            at = data.find(b"\0sm_", at + 1)
        if at < 0:
            return None
        names = data[at + 1 : data.find(b"\0", at + 1)].decode().split()
    return ArchList(
        cubins=tuple(Arch.parse(name) for name in names if name.startswith("sm_")),
        ptx=tuple(Arch.parse(name) for name in names if name.startswith("compute_")),
    )


def torch_target(folder: Path) -> Target:
    """The Target for the torch at `folder`: the package, its lib/, site-packages or a prefix."""
    nearby = [
        folder,
        folder / "torch/lib",
        *sorted(folder.glob("lib/python*/*-packages/torch/lib")),
    ]
    nearby.append(folder / "lib")
    lib = next((path for path in nearby if (path / "libtorch_cpu.so").is_file()), None)
    if lib is None:
        fix = "Name the folder that `python -c 'import torch; print(torch.__path__[0])'` prints."
        raise InputError(f"There is no torch in {folder}: libtorch_cpu.so was not found.", fix)
    torch = lib.absolute().parent
    site = torch.parent
    folders = [lib, *sorted(site.glob("nvidia/*/lib")), site / "cusparselt/lib"]
    if site.parent.name.startswith("python"):  # conda keeps CUDA's libraries in the prefix's lib/
        folders.append(site.parent.parent)
    version, build = _version(torch)
    with _opened(lib / "libtorch_cpu.so") as stream:
        machine = machine_of(stream.read(20))
    return Target(torch=version, torch_build=build, machine=machine, library_dirs=tuple(folders))


def _version(torch: Path) -> tuple[str | None, str | None]:
    if (source := torch / "version.py").is_file():
        text = source.read_text(errors="replace")
        version = re.search(r"^__version__ = ['\"](\d+\.\d+[^'\"+]*)", text, re.MULTILINE)
        cuda = re.search(r"^cuda\b.*= ['\"](\d+\.\d+)", text, re.MULTILINE)
        return version[1] if version else None, compat.build_of_cuda(cuda[1] if cuda else "none")
    if (source := torch / "build-version").is_file():  # libtorch
        number, _, build = source.read_text(errors="replace").strip().partition("+")
        return number or None, build or None
    return None, None
