"""Gathering an extension's tests and benchmark, away from the code that they must not import."""

import os
from collections.abc import Iterator
from pathlib import Path

from extmatrix.environments.sources.fetch import Tree
from extmatrix.environments.sources.snapshot import copy_file, snapshot
from extmatrix.model import Checks, Extension
from extmatrix.model.errors import InputError

# Tests often read data or helpers from elsewhere in the project. Up to this much goes with them.
CONTEXT_BYTES = 5 << 20
_TOPS = (".", "src", "python")  # where a project keeps what it installs
CONFIG_FILES = ("pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_TEST_FOLDERS = ("tests", "test", "testing", "benchmarks")
_NATIVE = {".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".so", ".whl"}


def _context(project: Path) -> Iterator[Path]:
    """Files that cannot stand in for a module that the wheel should hold."""
    for parent, folders, names in os.walk(project):
        here = Path(parent)
        folders[:] = sorted(
            name
            for name in folders
            if not (name.endswith(".egg-info") or (here / name / "__init__.py").exists())
        )
        importable = any(here == project / top for top in _TOPS)
        for path in (here / name for name in sorted(names)):
            if path.suffix not in _NATIVE and not (importable and path.suffix == ".py"):
                yield path


def _locate(written: str, tree: Tree, origin: Path | None, root: Path) -> list[tuple[Path, Path]]:
    """Each match, with the folder that it is to stay relative to."""
    beside = Path(os.path.normpath(root / written))
    if origin and beside.is_relative_to(origin):  # take it from the copy, which cannot change
        relative = str(beside.relative_to(origin))
        if found := _matches(tree.project, relative):
            return [(path, tree.project) for path in found]
    if found := _matches(Path(beside.anchor), str(beside.relative_to(beside.anchor))):
        return [(path, root if path.is_relative_to(root) else path.parent) for path in found]
    return [(path, tree.project) for path in _matches(tree.project, written.lstrip("/"))]


def _matches(base: Path, pattern: str) -> list[Path]:
    return [base / pattern] if (base / pattern).exists() else sorted(base.glob(pattern))


def _copy(path: Path, base: Path, target: Path, own_project: bool) -> str:
    relative = path.relative_to(base)
    if path.is_dir() and path != base:
        snapshot(path, target / relative)
    elif path.is_dir():  # the whole project: its tests, but still not its modules
        for file in (*path.rglob("test_*.py"), *path.rglob("*_test.py")):
            copy_file(file, target / file.relative_to(base))
    else:
        copy_file(path, target / relative)
        # A file's neighbours are its helpers, unless they are the project's own modules.
        if path.parent != base and (path.parent.name in _TEST_FOLDERS or not own_project):
            snapshot(path.parent, target / relative.parent)
    for parent in relative.parents:
        if (conftest := base / parent / "conftest.py").is_file():
            copy_file(conftest, target / parent / "conftest.py")
    return relative.as_posix()


def stage_checks(extension: Extension, tree: Tree, root: Path, target: Path) -> Checks:
    """Copy the checks into `target`. `root` is the matrix file's folder."""
    project, source = tree.project, extension.source
    root = Path(os.path.normpath(root))
    origin = Path(os.path.normpath(root / source.location / source.subdirectory))
    context = list(_context(project))
    if sum(path.stat().st_size for path in context) > CONTEXT_BYTES:
        context = [project / name for name in CONFIG_FILES if (project / name).is_file()]
    target.mkdir(parents=True)
    for path in context:
        copy_file(path, target / path.relative_to(project))

    def stage(key: str, written: str) -> list[str]:
        path, mark, test = written.partition("::")
        found = _locate(path, tree, origin if source.kind == "path" else None, root)
        if not found:
            raise InputError(
                f"{extension.name}: `{key}` names {path}, which is neither beside the matrix "
                "file nor in the source.",
                "Correct the path.",
            )
        return [_copy(each, base, target, base == project) + mark + test for each, base in found]

    def default(*names: str) -> list[str]:
        found = [project / name for name in names if (project / name).exists()][:1]
        return [_copy(path, project, target, True) for path in found]

    if extension.test is None:
        tests = default("tests", "test")
    else:
        tests = [path for written in extension.test for path in stage("test", written)]
    if extension.bench is None:
        bench = default("bench.py")
    else:
        bench = stage("bench", extension.bench) if extension.bench else []
    patterns = ("*.py", "*/__init__.py")
    modules = [path for top in _TOPS for each in patterns for path in (project / top).glob(each)]
    own = {path.parent.name if path.stem == "__init__" else path.stem for path in modules}
    return Checks(tuple(tests), next(iter(bench), None), tuple(sorted(own)))
