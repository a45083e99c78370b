"""Build contexts on disk: a folder for each, and nothing of anyone else's is touched."""

from collections.abc import Mapping
from pathlib import Path

from extmatrix.environments.images.context import CA_BUNDLE, MARKER, Context
from extmatrix.environments.store import remove_tree
from extmatrix.model.errors import InputError
from extmatrix.system.files import decode, write_atomically


def is_ours(folder: Path) -> bool:
    dockerfile = folder / "Dockerfile"
    return (
        not folder.is_symlink()
        and dockerfile.is_file()
        and decode(dockerfile.read_bytes()).startswith(MARKER)
    )


def _read(folder: Path) -> dict[str, str]:
    """A checkout's line ends, hidden files and a CA bundle make no difference."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("[!.]*")}
    return {
        name: decode(path.read_bytes())
        for name, path in paths.items()
        if path.is_file() and name != CA_BUNDLE and "__pycache__" not in name
    }


def leftovers(out: Path, contexts: Mapping[str, Context]) -> list[Path]:
    """Contexts that no cell needs. An exported cell is never one."""
    others = (path for path in sorted(out.glob("*")) if path.name not in contexts)
    return [path for path in others if is_ours(path) and not (path / "cell").exists()]


def differences(out: Path, contexts: Mapping[str, Context]) -> list[str]:
    problems = []
    for name, context in contexts.items():
        found = _read(out / name)
        changed = sorted({file for file, _ in found.items() ^ context.files.items()})
        if changed:
            problems.append(
                f"{name} differs in {', '.join(changed)}" if found else f"{name} is missing"
            )
    return problems


def check_writable(folder: Path) -> None:
    blocked = any(path.is_file() for path in (folder, *folder.parents))
    if blocked or (folder.is_dir() and not is_ours(folder) and _read(folder)):
        what = "is not a folder" if blocked else "holds files that `extmatrix images` did not write"
        raise InputError(f"{folder} {what}.", "Move them, or name another folder with --out.")


def write(folder: Path, context: Context) -> None:
    check_writable(folder)
    for path in folder.glob("[!.]*"):
        if path.is_dir() and not path.is_symlink():
            remove_tree(path)
        elif path.name not in (CA_BUNDLE, "Dockerfile"):
            path.unlink()
    # The Dockerfile first: it marks a half-written folder as ours.
    for name in sorted(context.files, key=lambda name: name != "Dockerfile"):
        write_atomically(folder / name, context.files[name])
