"""Finding result folders, and gathering their files into one."""

import filecmp
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path, PurePosixPath, PureWindowsPath

from extmatrix.model import CellResult, Run
from extmatrix.model.errors import InputError
from extmatrix.records.results import RUN_FILE, read_run
from extmatrix.reports.merge import Merged, Part, merge
from extmatrix.system.files import inside, write_atomically

MERGE_FILE = "merged.json"  # marks a folder that a later merge may write over
_DEPTH = 4


def _search(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / RUN_FILE).is_file():
        yield folder
    elif depth:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith("."):
                yield from _search(child, depth - 1)


def find_folders(paths: Sequence[Path], skip: Path | None = None) -> list[Path]:
    """The result folders that `paths` name or hold, each once. A search leaves out `skip`."""
    found: dict[Path, Path] = {}
    for path in paths:
        folder = path.parent if path.name == RUN_FILE and path.is_file() else path
        if not folder.is_dir():
            problem = "is not a folder" if folder.exists() else "does not exist"
            raise InputError(f"{path} {problem}.", "Name a result folder; unpack an archive first.")
        inner = [
            each
            for each in _search(folder, _DEPTH)
            if each == folder or skip is None or each.resolve() != skip.resolve()
        ]
        if not inner:
            raise InputError(
                f"{path} is not a result folder and holds none: there is no {RUN_FILE}.",
                "Name a folder that `extmatrix run`, `build` or `test` wrote.",
            )
        for each in inner:
            found.setdefault(each.resolve(), each)
    return list(found.values())


def _paths(cell: CellResult) -> Iterator[str]:
    return filter(None, (*(step.log for step in cell.steps), cell.wheel, cell.bundle))


def _files(folder: Path, relative: str) -> dict[str, Path]:
    """The file or tree at `relative`, by each file's path under it. It must stay in `folder`."""
    # By both systems' rules, since the folder may be read on either.
    spelled = PureWindowsPath(relative)
    path = None if spelled.anchor or ".." in spelled.parts else inside(folder, relative)
    found = {}
    if path and spelled.parts:
        try:
            every = [path, *path.rglob("*")] if path.is_dir() else [path]
            found = {each.relative_to(path).as_posix(): each for each in every if each.is_file()}
        except OSError as error:
            raise InputError(f"{folder}: cannot read {relative!r}: {error.strerror}.") from error
        if all(not each.is_symlink() or inside(folder, str(each)) for each in every):
            return found
    raise InputError(
        f"{folder / RUN_FILE} names {relative!r}, which leads outside its folder.",
        "Copy the result folder again, whole and with no links to other places.",
    )


def read_parts(folders: Sequence[Path]) -> list[Part]:
    parts = [Part(folder, read_run(folder)) for folder in folders]
    for part in parts:
        for relative in {path for cell in part.run.cells for path in _paths(cell)}:
            _files(part.folder, relative)
    return parts


class _Gatherer:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._placed: dict[tuple[Path, str], str] = {}
        self._written: dict[Path, Path] = {}

    def place(self, origins: Sequence[Path], relative: str | None) -> str | None:
        """Copy from the first origin that has it. Returns its path in the merged folder."""
        for folder in origins if relative else ():
            key = (folder, str(relative))
            if key not in self._placed and (files := _files(*key)):
                self._placed[key] = self._copy(files, key[1])
            if key in self._placed:
                return self._placed[key]
        return relative

    def _copy(self, files: dict[str, Path], relative: str) -> str:
        # Two shards may each have made the build that their cells share, with different bytes.
        names = (
            relative if n == 1 else str(PurePosixPath(f"copy-{n}", relative)) for n in count(1)
        )
        name = next(name for name in names if self._is_free(files, name))
        for within, source in files.items():
            target = self._out / name / within
            if inside(self._out, f"{name}/{within}") is None:
                raise InputError(f"{target} leads outside {self._out}.", "Name a new folder.")
            if target not in self._written:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)  # it may be read-only
                shutil.copy(source, target)
                self._written[target] = source
        return name

    def _is_free(self, files: dict[str, Path], name: str) -> bool:
        held = ((self._written.get(self._out / name / at), new) for at, new in files.items())
        return all(old is None or filecmp.cmp(old, new, shallow=False) for old, new in held)


def _check_out(out: Path, parts: Sequence[Part]) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder.", "Give --out a new folder.")
    is_input = any(out.resolve() == part.folder.resolve() for part in parts)
    if is_input or ((out / RUN_FILE).exists() and not (out / MERGE_FILE).exists()):
        raise InputError(
            f"{out} holds results that the merge would write over.", "Give --out a new folder."
        )


def gather(merged: Merged, parts: Sequence[Part], out: Path) -> Run:
    """Copy the cells' logs, wheels and bundles to `out`. Returns the run as it lies there."""
    _check_out(out, parts)
    inputs = [{"folder": p.folder.resolve().name, "started": p.run.started} for p in parts]
    write_atomically(out / MERGE_FILE, json.dumps({"inputs": inputs}, indent=2) + "\n")
    gatherer, cells = _Gatherer(out), []
    for cell in merged.run.cells:
        origins = merged.origins.get(cell.id, ())
        steps = tuple(replace(step, log=gatherer.place(origins, step.log)) for step in cell.steps)
        wheel, bundle = (gatherer.place(origins, path) for path in (cell.wheel, cell.bundle))
        cells.append(replace(cell, steps=steps, wheel=wheel, bundle=bundle))
    return replace(merged.run, cells=tuple(cells))


def read_as_one(path: Path) -> Run:
    """The run at `path`, or the merge of the result folders that it holds."""
    folders = find_folders([path])
    if len(folders) == 1:
        return read_run(folders[0])
    return merge([Part(folder, read_run(folder)) for folder in folders]).run
