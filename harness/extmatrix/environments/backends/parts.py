"""Installing the parts of an environment into the store."""

import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from extmatrix.environments.packages import conda, layout, wheels
from extmatrix.environments.packages.failures import Say
from extmatrix.environments.store import Store
from extmatrix.model import Cell, Part, Parts
from extmatrix.model.errors import MachineError
from extmatrix.system.files import sha256_json

LAYOUT = 1  # raise it when an installed part changes shape
UNPACKED_PER_DOWNLOADED = 2.2
WORKING_ROOM = 1 << 30

_NAMED_AFTER = ("torch", "cuda-version", "clangxx", "gxx_impl", "cuda-sanitizer-api", "ccache")


def entry_name(kind: str, part: Part) -> str:
    versions = (
        p.version for start in _NAMED_AFTER for p in part if p.name.split("_linux")[0] == start
    )
    label = re.sub(r"[^\d.]+.*", "", next(versions, "")) or str(len(part))
    return f"{kind}-{label}-{sha256_json([LAYOUT, *(p.sha256 for p in part)])[:12]}"


def installed(
    store: Store, kind: str, parts: Parts, cell: Cell, say: Say, python: str = sys.executable
) -> AbstractContextManager[Path]:
    """The part's folder in the store. For extras, `python` is an interpreter for uv to ask."""
    part = parts.by_kind()[kind]
    origin = next((p.origin for p in parts.runtime if p.name == "torch"), "")

    def install(folder: Path, fresh: bool) -> None:
        megabytes = sum(package.size for package in part) / 1e6
        again = " again, because it was damaged" if fresh else ""
        say(f"Installing {folder.name}{again}: {len(part)} packages, {megabytes:.0f} MB")
        if kind == "extras":
            target = wheels.Target(cell.python, parts.platform, origin, python)
            if any(package.kind == "wheel" for package in part):
                wheels.install(store, target, part, say, fresh, folder)
            _use_any_python(folder / "bin")
            return
        conda.install(store, part, folder, say, fresh)
        if kind == "runtime":
            target = wheels.Target(cell.python, parts.platform, origin, str(folder / "bin/python"))
            wheels.install(store, target, part, say, fresh)
        elif kind in layout.BY_KIND:
            layout.BY_KIND[kind](folder)

    return store.entry(entry_name(kind, part), install)


def _use_any_python(scripts: Path) -> None:
    """Extras are shared between environments, so their scripts take the Python on the PATH."""
    for script in scripts.glob("*"):
        text = script.read_bytes() if script.is_file() else b""
        shebang = re.match(rb"#!.*python.*\n|#!/bin/sh\n'''exec' .*\n' '''\n", text)
        if shebang:
            script.unlink()
            script.write_bytes(b"#!/usr/bin/env python\n" + text[shebang.end() :])
            script.chmod(0o755)


def download_bytes(store: Store, environments: Sequence[Parts]) -> int:
    """The size of the packages that no installed part holds yet."""
    wanted: dict[str, int] = {}
    present: set[str] = set()
    for kind, part in {item for parts in environments for item in parts.by_kind().items()}:
        wanted |= {package.sha256: package.size for package in part}
        if store.has(entry_name(kind, part)):
            present |= {package.sha256 for package in part}
    return sum(size for digest, size in wanted.items() if digest not in present)


def entry_bytes(environments: Sequence[Parts]) -> dict[str, float]:
    """About how much disk each of their parts takes, by its name in the store."""
    every = {item for parts in environments for item in parts.by_kind().items()}
    return {
        entry_name(kind, part): sum(package.size for package in part) * UNPACKED_PER_DOWNLOADED
        for kind, part in every
    }


def check_room(store: Store, environments: Sequence[Parts]) -> None:
    """Each environment must fit by itself, as a run drops the parts that it has finished with."""
    free = shutil.disk_usage(store.root).free
    if download_bytes(store, environments) * UNPACKED_PER_DOWNLOADED + WORKING_ROOM <= free:
        return
    stored = {name: size for name, size in entry_bytes(environments).items() if store.has(name)}
    for parts in environments:
        own, download = entry_bytes([parts]), download_bytes(store, [parts])
        need = download * UNPACKED_PER_DOWNLOADED + WORKING_ROOM
        if download and need > free + sum(stored[name] for name in stored.keys() - own):
            raise MachineError(
                f"One of these cells needs about {need / 1e9:.1f} GB in {store.root}, "
                f"and {free / 1e9:.1f} GB is free. Nothing was downloaded.",
                "Prune with `extmatrix cache`, or move the store with EXTMATRIX_CACHE.",
                "disk-full",
            )
