"""Copying a working tree as its author sees it: edits included, build output left out."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from extmatrix.system.files import sha256_file, sha256_json

# Left out unless git tracks them. A stale binary in the copy could stand in for the build.
_OUTPUT = (
    *("/build/", "/dist/", "/_skbuild/", "*.egg-info/", "__pycache__/"),
    *(".*_cache/", ".nox/", ".tox/", ".hypothesis/"),
    *("*.o", "*.pyc", "*.cpython-*.so", "*.abi3.so"),
)
_MARKS_OF_OUTPUT = ("run.json", "pyvenv.cfg", "CMakeCache.txt", "conda-meta")


def git_output(folder: Path, *arguments: str) -> str | None:
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True)
    except FileNotFoundError:
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None


def tracked(folder: Path) -> list[str]:
    return (git_output(folder, "ls-files", "-z") or "").split("\0")[:-1]


def _untracked(folder: Path, in_repository: bool) -> list[str]:
    listing = ["ls-files", "-z", "--others", "--exclude-standard"]
    listing += [f"--exclude={pattern}" for pattern in _OUTPUT if not pattern.startswith("/")]
    if in_repository:
        found = git_output(folder, *listing)
    else:  # an empty repository of our own makes git apply the folder's .gitignore files
        with tempfile.TemporaryDirectory() as empty:
            git_output(Path(empty), "init", "--quiet")
            found = git_output(folder, f"--git-dir={empty}/.git", "--work-tree=.", *listing)
    if found is not None:
        return found.split("\0")[:-1]
    patterns = [pattern.rstrip("/") for pattern in (*_OUTPUT, ".git") if pattern[0] != "/"]
    return [
        path.name for path in folder.iterdir() if not any(path.match(each) for each in patterns)
    ]


def _is_output(folder: Path) -> bool:
    if (folder / "run.json").exists():
        return (folder / "run.json").read_bytes().startswith(b'{"format"')
    return any((folder / mark).exists() for mark in _MARKS_OF_OUTPUT)


def _files(folder: Path, skip: Collection[Path], above: tuple[Path, ...]) -> Iterator[Path]:
    known = tracked(folder)
    top_level = [] if above else [p.strip("/") for p in _OUTPUT if p.startswith("/")]
    others = [Path(name) for name in _untracked(folder, in_repository=bool(known))]
    parents = {parent for name in others for parent in (name, *name.parents[:-1])}
    left_out = {
        parent
        for parent in parents
        if (folder / parent).is_dir()
        and (str(parent) in top_level or folder / parent in skip or _is_output(folder / parent))
    }
    kept = [name for name in others if left_out.isdisjoint((name, *name.parents))]
    for name in sorted({*map(Path, known), *kept}):
        path = folder / name
        if path.is_file() and path not in skip:
            yield name
        elif path.is_dir() and not any(
            up.is_relative_to(path.resolve()) for up in (*above, folder)
        ):
            # A submodule, a nested repository or a link to a folder.
            yield from (name / inner for inner in _files(path.resolve(), skip, (*above, folder)))


def copy_file(source: Path, target: Path) -> None:
    """Copy through links, with a mode that does not depend on the author's umask."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)


def snapshot(folder: Path, target: Path, skip: Collection[Path] = ()) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in _files(folder.resolve(), skip, ()):
        copy_file(folder / name, target / name)


def tree_hash(folder: Path) -> str:
    files = (path for path in folder.rglob("*") if path.is_file())
    return sha256_json({str(path.relative_to(folder)): sha256_file(path) for path in files})
