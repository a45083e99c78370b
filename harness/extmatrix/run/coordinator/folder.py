"""Choosing a result folder, and making it ready."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from extmatrix.environments.store import Store, locked, remove_tree
from extmatrix.model.errors import InputError
from extmatrix.records.results import REPORT_FILES, RESULT_FOLDERS, RUN_FILE
from extmatrix.system.files import sha256_json

RESULTS = Path("results")


def new_folder() -> Path:
    """A name under results/ that no other run has. The folder is made, to claim it."""
    stem = f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
    for number in count(1):
        folder = RESULTS / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def latest_folder() -> Path:
    runs = sorted(RESULTS.glob(f"*/{RUN_FILE}"), key=lambda file: file.stat().st_mtime)
    if not runs:
        raise InputError(f"There is no earlier run under {RESULTS}/.", "Name its folder by --out.")
    return runs[-1].parent


@contextmanager
def claimed(out: Path, store: Store) -> Iterator[None]:
    """Holds `out` for one run, if it is free and holds nothing but results."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, not a folder.", "Give --out a new folder.")
    foreign = [name for name in (*RESULT_FOLDERS, *REPORT_FILES) if (out / name).exists()]
    if foreign and not (out / RUN_FILE).exists():
        message = f"{out} is no result folder, and its {foreign[0]} would be written over."
        raise InputError(message, "Give --out a new folder.")
    name = f"out-{sha256_json(str(out.resolve()))[:16]}"
    with locked(store.lock_file(name), wait=False) as free:
        if not free:
            raise InputError(f"Another run is writing to {out}.", "Give --out another folder.")
        yield


def clear(out: Path, keep_cells: bool) -> None:
    """Remove the last run's reports, which would be taken for this run's if it were killed."""
    for name in REPORT_FILES:
        (out / name).unlink(missing_ok=True)
    for name in () if keep_cells else RESULT_FOLDERS:
        remove_tree(out / name)
