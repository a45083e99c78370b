"""Finding and reading the result folders of earlier runs."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from extmatrix.model import Run
from extmatrix.model.errors import InputError
from extmatrix.records.results import RUN_FILE, read_run
from extmatrix.reports.dates import moment
from extmatrix.reports.history.cells import SavedRun

MOST_RUNS = 20  # for each cell, so that shards and reruns of other cells crowd nothing out
_MOST_FOLDERS = 500
_MOST_BYTES = 64 << 20  # of run.json, beyond the latest: history must not make a run's end slow
_STARTED = re.compile(rb'"started":\s*"([^"]+)"')


def _started(folder: Path) -> datetime | None:
    try:
        with (folder / RUN_FILE).open("rb") as file:
            match = _STARTED.search(file.read(512))
        return moment(match[1].decode("latin-1") if match else read_run(folder).started)
    except (OSError, InputError):
        return None


def folders_beside(folder: Path) -> list[Path]:
    folder = folder.resolve()
    try:
        return sorted({path.resolve() for path in folder.parent.iterdir()} - {folder})
    except (OSError, RuntimeError):
        return []


def earlier_runs(folder: Path) -> list[Path]:
    """The latest result folders beside this one that started before it, oldest first."""
    now = _started(folder)
    beside = folders_beside(folder) if now else []
    dated = [(time, path) for path in beside if now and (time := _started(path)) and time < now]
    return [path for _, path in sorted(dated)[-_MOST_FOLDERS:]]


def read_history(run: Run, folders: Iterable[Path], before: str = "") -> list[SavedRun]:
    """The readable runs that share a cell with `run`, oldest first.

    They started before it, and before the time given. So a run is never in its own history.
    """
    wanted = {cell.id for cell in (*run.planned, *run.cells)}
    limits = [moment(time) for time in (before, run.started) if time]
    seen: Counter[str] = Counter()
    dated = {(time, path.resolve()) for path in folders if (time := _started(path))}
    runs: list[SavedRun] = []
    size = 0
    for time, folder in sorted(dated, reverse=True):
        if not wanted or len(runs) == _MOST_FOLDERS or size > _MOST_BYTES:
            break
        if any(time >= limit for limit in limits):
            continue
        try:
            earlier = read_run(folder)
            size += (folder / RUN_FILE).stat().st_size
        except (OSError, InputError):
            continue
        cells = tuple(cell for cell in earlier.cells if cell.id in wanted)
        # A cell that awaits its test has not dropped to `built`.
        if cells and (earlier.phase == "build") == (run.phase == "build"):
            runs.append(SavedRun(folder, replace(earlier, planned=(), cells=cells)))
            seen.update(cell.id for cell in cells)
            wanted -= {cell.id for cell in cells if seen[cell.id] >= MOST_RUNS}
    return runs[::-1]
